"""`enable`, with defaults for the builds that it takes over."""

from contextlib import AbstractContextManager
from typing import Any, Unpack

import aliquot
from aliquot._plumbing import as_bytes
from aliquot._routing import Target, switch_off, switch_on
from aliquot_lance._build.check import as_clusterer, check_queries
from aliquot_lance._build.options import Defaults

_TARGETS = [Target(host, "aliquot_lance._plugin") for host in ("lance", "lancedb")]


def enable(**defaults: Unpack[Defaults]) -> AbstractContextManager[None]:
    """Have aliquot build the vector indexes of Lance and of local LanceDB tables, and add to them.

    It takes over `create_index`, `create_index_async`, `optimize_indices` and `optimize`. Calls
    keep their signatures, defaults, refusals and return values. The log `aliquot_lance` says once
    what is taken over, and why a call is left alone. This is `aliquot.enable()` for these two hosts
    only, except that it does not reach other processes if any keyword is given.

    An `optimize` adds the new rows to each index. If the table has grown or shrunk fourfold, so
    that Lance would split or join partitions, it retrains the index instead.

    A scalar index, supplied centroids and a partial build go to the host untouched. So does a
    request that aliquot refuses, with a warning, unless it has an option that the host would
    ignore, such as `memory_limit`.

    Keyword Args:
        sampler, clusterer, seed, memory_limit, device, registry: As in `create_index`.
        queries: As in `create_index`. They are used for each column of the same dimension.
    """
    return switch_on(_TARGETS, _check_defaults(defaults) or None)


def disable() -> None:
    """Undo every `enable`, for Lance and LanceDB."""
    switch_off(_TARGETS)


def _check_defaults(defaults: Defaults) -> dict[str, Any]:
    """Return the defaults that are not `None`.

    A bad default is refused now, since later it would only send each build to the host.
    """
    unknown = defaults.keys() - Defaults.__annotations__.keys()
    if unknown:
        choices = ", ".join(Defaults.__annotations__)
        raise aliquot.InvalidTypeError(f"unknown keyword {min(unknown)!r}; choose from {choices}")

    registry = defaults.get("registry") or aliquot.Registry.default()
    sampler = aliquot.rows.as_sampler(defaults.get("sampler", "chunked"), registry)
    seed = defaults.get("seed", 0)
    device = defaults.get("device", "cpu")
    # Drawing one row checks the seed and the device, and that the sampler needs no other column.
    aliquot.sample(1, 1, sampler, seed, device=device, registry=registry)
    as_clusterer(defaults.get("clusterer", "kmeans"), registry)
    memory_limit = defaults.get("memory_limit")
    if memory_limit is not None:
        as_bytes(memory_limit)

    checked: dict[str, Any] = {name: value for name, value in defaults.items() if value is not None}
    if "queries" in checked:
        checked["queries"] = check_queries(checked["queries"])
    return checked
