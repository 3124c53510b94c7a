# `__init__.py` imports each of these names at its first use.

from . import (
    backends,
    candidates,
    cluster,
    codes,
    graphs,
    hosts,
    quantiles,
    rows,
    sources,
)
from . import hookspecs as hookspecs
from ._errors import (
    AliquotError,
    AliquotWarning,
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    StorageError,
    UnavailableError,
)
from ._plugins.events import Event
from ._plugins.registry import Registry
from ._routing.summary import summary
from ._routing.switch import disable, enable
from ._routing.switch import load_ipython_extension as load_ipython_extension
from ._routing.switch import unload_ipython_extension as unload_ipython_extension
from .hookspecs import hookimpl
from .quantiles._api import sketch
from .quantiles._sketch import QuantileSketch
from .rows._api import partition, sample

__all__ = [
    "AliquotError",
    "AliquotWarning",
    "Event",
    "InvalidTypeError",
    "InvalidValueError",
    "PluginError",
    "QuantileSketch",
    "Registry",
    "StorageError",
    "UnavailableError",
    "backends",
    "candidates",
    "cluster",
    "codes",
    "disable",
    "enable",
    "graphs",
    "hookimpl",
    "hosts",
    "partition",
    "quantiles",
    "rows",
    "sample",
    "sketch",
    "sources",
    "summary",
]
