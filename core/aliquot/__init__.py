"""Measured portions that stand for the whole: fast, repeatable samples on any device."""

from aliquot import (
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
from aliquot._errors import (
    AliquotError,
    AliquotWarning,
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    StorageError,
    UnavailableError,
)
from aliquot._plugins.events import Event
from aliquot._plugins.registry import Registry
from aliquot.hookspecs import hookimpl
from aliquot.quantiles._api import sketch
from aliquot.quantiles._sketch import QuantileSketch
from aliquot.rows._api import partition, sample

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
    "graphs",
    "hookimpl",
    "hosts",
    "partition",
    "quantiles",
    "rows",
    "sample",
    "sketch",
    "sources",
]
