"""`enable`, with defaults for the builds that it takes over."""

from contextlib import AbstractContextManager
from typing import Any, Unpack

import aliquot
from aliquot._routing import Target, switch_off, switch_on
from aliquot_lance._build.check import as_clusterer, check_queries
from aliquot_lance._build.options import Defaults

_TARGETS = [Target(host, "aliquot_lance._plugin") for host in ("lance", "lancedb")]


def enable(**defaults: Unpack[Defaults]) -> AbstractContextManager[None]:
    """Have aliquot build the vector indexes of Lance and of local LanceDB tables, and add to them.

    It takes over `create_index`, `create_index_async`, `optimize_indices` and `optimize`. Calls
    keep their signatures, defaults, refusals and return values. The log `aliquot_lance` says once
    what is taken over, and why a call is left alone. This is `aliquot.enable()` for these hosts
    alone, except that with any keyword it does not reach other processes.

    An `optimize` adds the new rows to each index. If the table has grown or shrunk fourfold, so
    that Lance would split or join partitions, it retrains the index instead.

    A scalar index, supplied centroids and a partial build go to the host untouched. So does a
    request that aliquot refuses, with a warning, unless it has an option that the host would
    ignore, such as `memory_limit`.

    Keyword Args:
        sampler, clusterer, seed, memory_limit, device, registry: As in `create_index`.
        queries: As in `create_index`, for each column of their width.
    """
    return switch_on(_TARGETS, _checked(defaults) or None)


def disable() -> None:
    """Undo every `enable`, for Lance and LanceDB."""
    switch_off(_TARGETS)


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
