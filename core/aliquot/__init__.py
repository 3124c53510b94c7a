"""Measured portions that stand for the whole: fast, repeatable samples on any device."""

import importlib
from typing import TYPE_CHECKING, Any

from aliquot._errors import (
    AliquotError,
    AliquotWarning,
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    StorageError,
    UnavailableError,
)

if TYPE_CHECKING:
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
    from aliquot._plugins.events import Event
    from aliquot._plugins.registry import Registry
    from aliquot._routing.summary import summary
    from aliquot._routing.switch import disable, enable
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

_HOMES = {
    "Event": "_plugins.events",
    "QuantileSketch": "quantiles._sketch",
    "Registry": "_plugins.registry",
    "disable": "_routing.switch",
    "enable": "_routing.switch",
    "hookimpl": "hookspecs",
    "load_ipython_extension": "_routing.switch",
    "partition": "rows._api",
    "sample": "rows._api",
    "sketch": "quantiles._api",
    "summary": "_routing.summary",
    "unload_ipython_extension": "_routing.switch",
}

if not TYPE_CHECKING:  # a type checker would let this answer for every misspelt name

    def __getattr__(name: str) -> Any:
        """Import each part at its first use, so that a short program pays only for its own."""
        if name in _HOMES:
            return getattr(importlib.import_module(f"aliquot.{_HOMES[name]}"), name)
        if name in __all__ or name == "hookspecs":
            return importlib.import_module(f"aliquot.{name}")
        raise AttributeError(f"module 'aliquot' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
