"""Patching the hosts' own methods, and undoing that."""

import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Unpack

import aliquot
from aliquot_lance._build.check import as_clusterer, check_queries
from aliquot_lance._build.options import Defaults
from aliquot_lance._routing import pylance
from aliquot_lance._routing.router import Call, Notes, Router

_stock: dict[tuple[type, str], Callable[..., Any]] = {}  # each patched method, as it was
_routings: list["_Routing"] = []  # the last is in force


class _Routing(AbstractContextManager[None]):
    def __init__(self, router: Router) -> None:
        self.router = router

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        if self in _routings:
            _routings.remove(self)
        if not _routings:
            disable()


def enable(**defaults: Unpack[Defaults]) -> AbstractContextManager[None]:
    """Have aliquot build the vector indexes of Lance and of local LanceDB tables, and add to them.

    It takes over `create_index`, `create_index_async`, `optimize_indices` and `optimize`, for the
    whole process, until `disable()` or the end of a `with` block. Calls keep their signatures,
    defaults, refusals and return values. The log `aliquot_lance` says once what is taken over, and
    why a call is left alone.

    An `optimize` adds the new rows to each index. If the table has grown or shrunk fourfold, so
    that Lance would split or join partitions, it retrains the index instead.

    A scalar index, supplied centroids and a partial build go to the host untouched. So does a
    request that aliquot refuses, with a warning, unless it has an option that the host would
    ignore, such as `memory_limit`.

    Keyword Args:
        sampler, clusterer, seed, memory_limit, device, registry: As in `create_index`.
        queries: As in `create_index`, for each column of their width.
    """
    router = Router(_checked(defaults), _routings[0].router.notes if _routings else Notes())
    if not _stock:
        _patch(pylance.ROUTES)
        if importlib.util.find_spec("lancedb"):
            from aliquot_lance._routing import lancedb

            _patch(lancedb.ROUTES)
    _routings.append(_Routing(router))
    return _routings[-1]


def disable() -> None:
    """Undo every `enable`."""
    _routings.clear()
    while _stock:
        (owner, name), method = _stock.popitem()
        setattr(owner, name, method)


def _checked(defaults: Defaults) -> dict[str, Any]:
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
    checked: dict[str, Any] = {name: value for name, value in defaults.items() if value is not None}
    if "queries" in checked:
        checked["queries"] = check_queries(checked["queries"])
    return checked


def _patch(routes: Mapping[tuple[Any, str], Callable[..., Any]]) -> None:
    """Replace each method with one that calls its route, with the `Router` in force."""
    for (owner, name), route in routes.items():
        if stock := getattr(owner, name, None):  # an older host may lack it
            _stock[owner, name] = stock
            setattr(owner, name, _routed(stock, route))


def _routed(stock: Callable[..., Any], route: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not _routings:
            return stock(*arguments, **keywords)
        return route(_routings[-1].router, Call(stock, arguments, keywords))

    async def await_call(*arguments: Any, **keywords: Any) -> Any:
        return await call(*arguments, **keywords)

    return functools.wraps(stock)(await_call if inspect.iscoroutinefunction(stock) else call)
