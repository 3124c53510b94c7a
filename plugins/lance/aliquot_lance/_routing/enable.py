"""Routing the hosts' own `create_index` through aliquot."""

import functools
import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Unpack

import lance

import aliquot
from aliquot_lance._build.check import as_clusterer
from aliquot_lance._build.options import Defaults
from aliquot_lance._routing import pylance
from aliquot_lance._routing.notes import Notes

_stock: dict[type, Callable[..., Any]] = {}  # each patched class's own method
_routings: list["_Routing"] = []  # the last is in force


class _Routing(AbstractContextManager[None]):
    def __init__(self, defaults: Defaults) -> None:
        self.defaults = defaults

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        if self in _routings:
            _routings.remove(self)
        if not _routings:
            disable()


def enable(**defaults: Unpack[Defaults]) -> AbstractContextManager[None]:
    """Have `LanceDataset.create_index`, and that of local LanceDB tables, train with aliquot.

    It holds for the whole process, until `disable()` or the end of a `with` block. Calls keep their
    signatures, defaults, refusals and return values. The log `aliquot_lance` says once what is
    taken over, and why a call is left alone.

    A scalar index, supplied centroids and a partial build go to the
    host untouched. So does a request that aliquot refuses before reading a row, with a warning,
    unless it has an option that the host would ignore, such as `memory_limit`.

    Keyword Args:
        sampler, clusterer, seed, memory_limit, device, registry: As in `create_index`.
    """
    _check(defaults)
    if not _stock:
        _patch(lance.LanceDataset, pylance.route, notes := Notes())
        if importlib.util.find_spec("lancedb"):
            from aliquot_lance._routing import lancedb

            _patch(lancedb.TABLE, lancedb.route, notes)
    _routings.append(_Routing(defaults))
    return _routings[-1]


def disable() -> None:
    """Undo every `enable`."""
    _routings.clear()
    while _stock:
        owner, method = _stock.popitem()
        owner.create_index = method  # type: ignore[attr-defined]


def _check(defaults: Defaults) -> None:
    """Refuse a bad default now, since later it would only send each build to the host."""
    if unknown := defaults.keys() - Defaults.__annotations__.keys():
        choices = ", ".join(Defaults.__annotations__)
        raise aliquot.InvalidTypeError(f"unknown keyword {min(unknown)!r}; choose from {choices}")
    registry = defaults.get("registry") or aliquot.Registry.default()
    sampler = aliquot.rows.as_sampler(defaults.get("sampler", "chunked"), registry)
    seed, device = defaults.get("seed", 0), defaults.get("device", "cpu")
    aliquot.sample(1, 1, sampler, seed, device=device, registry=registry)
    as_clusterer(defaults.get("clusterer", "kmeans"), registry)
    if (limit := defaults.get("memory_limit")) is not None:
        aliquot.sources.as_bytes(limit)


def _in_force() -> dict[str, Any] | None:
    return dict(_routings[-1].defaults) if _routings else None


def _patch(owner: Any, route: Callable[..., Callable[..., Any]], notes: Notes) -> None:
    _stock[owner] = owner.create_index
    owner.create_index = functools.wraps(owner.create_index)(
        route(owner.create_index, _in_force, notes)
    )
