"""Routing the hosts' own `create_index` through aliquot."""

import functools
import importlib.util
import inspect
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Unpack

import lance

import aliquot
from aliquot_lance import _host
from aliquot_lance._create_index import Build
from aliquot_lance._options import Defaults, Training

_SUPPLIED = ("ivf_centroids", "pq_codebook", *_host.NOT_A_WHOLE_BUILD)
_REQUEST = ("column", "index_type", "name", "replace", "storage_options")
_OURS_ALONE = ("filter", "memory_limit", "model", "start")  # the host would ignore them
_KNOWN = {*Training.__annotations__, *_host.PASSED_THROUGH}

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
    signatures and return values. A scalar index, supplied centroids and a partial build go to the
    host untouched. So does a request that aliquot refuses before reading a row, with a warning,
    unless it has an option that the host would ignore, such as `memory_limit`.

    Keyword Args:
        sampler, seed, memory_limit, device, registry: As in `create_index`, for every build.
    """
    _check(defaults)
    if not _stock:
        _patch(lance.LanceDataset, _route_dataset)
        if importlib.util.find_spec("lancedb"):
            from aliquot_lance import _lancedb

            _patch(_lancedb.TABLE, functools.partial(_lancedb.route, in_force=_in_force))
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
    aliquot.sample(
        1,
        1,
        sampler,
        defaults.get("seed", 0),
        device=defaults.get("device", "cpu"),
        registry=registry,
    )
    if (limit := defaults.get("memory_limit")) is not None:
        aliquot.sources.as_bytes(limit)


def _in_force() -> dict[str, Any] | None:
    return dict(_routings[-1].defaults) if _routings else None


def _patch(owner: Any, route: Callable[[Any], Callable[..., Any]]) -> None:
    _stock[owner] = owner.create_index
    owner.create_index = functools.wraps(owner.create_index)(route(owner.create_index))


def _route_dataset(stock: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    def create_index(self: lance.LanceDataset, *arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(self, *arguments, **keywords).arguments
        given |= given.pop("kwargs", {})
        if (defaults := _in_force()) is None or not _is_ours(given):
            return stock(self, *arguments, **keywords)
        if isinstance(given.get("num_partitions"), float):  # as in Lance
            given["num_partitions"] = int(given["num_partitions"])
        if given.get("accelerator") is not None:
            defaults.pop("device", None)
        request = {name: given.pop(name, None) for name in _REQUEST}
        options = defaults | {name: given[name] for name in given.keys() & _KNOWN}
        try:
            build = Build.prepare(given.pop("self"), **request, keywords=options)
        except aliquot.AliquotError as refusal:
            if any(options.get(name) is not None for name in _OURS_ALONE):
                raise
            message = f"Lance built this index without aliquot: {refusal}"
        else:
            build.passed.update({k: given[k] for k in given.keys() - _KNOWN - {"train"}})
            build.run()
            return self
        result = stock(self, *arguments, **keywords)
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
        return result

    return create_index


def _is_ours(given: dict[str, Any]) -> bool:
    return (
        str(given["index_type"]).upper() in _host.INDEX_TYPES
        and given.get("train", True)
        and all(given.get(name) is None for name in _SUPPLIED)
    )
