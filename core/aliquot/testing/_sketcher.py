"""The contract of a sketcher."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aliquot._plugins.registry import Registry
from aliquot.quantiles import Sketcher
from aliquot.quantiles._api import sketch
from aliquot.testing._assertions import require

_ROWS, _BINS, _MISSING = 100_000, 16, 1e9
_SHARES = np.linspace(0, 1, 101)


def check_sketcher(
    sketcher: str | Callable[..., Sketcher], eps: float = 0.01, *, registry: Registry | None = None
) -> None:
    """Check the error bound, the extremes, the cuts and repeatability: with weights and merges too.

    `sketcher` is a registered name, or a factory as `aliquot_sketchers` gives.
    """
    registry = registry or Registry.default()
    factory = (
        partial(registry._make, "sketcher", sketcher) if isinstance(sketcher, str) else sketcher
    )
    rng, ramp = np.random.default_rng(0), np.arange(_ROWS, dtype=np.float64)
    columns = {
        "sorted": ramp,
        "reversed": -ramp,
        "constant": 0 * ramp,
        "two-valued": 1.0 * (ramp % 7 == 0),
        "heavy-tailed": rng.standard_cauchy(_ROWS),
        "partly missing": np.where(ramp % 3, rng.normal(size=_ROWS), np.nan),
    }
    rows = np.column_stack(list(columns.values()))

    stored = np.where(np.isnan(rows) & (ramp % 2 == 0)[:, None], _MISSING, rows)
    table = pa.table(dict(zip(columns, stored.T, strict=True)))

    def sketched(weights: NDArray[np.float64] | None, n_parts: int) -> Sketcher:
        parts: list[Sketcher] = []
        for some in np.array_split(np.arange(_ROWS), n_parts):
            made = factory(eps=eps, missing=_MISSING, device=registry.backend("cpu"))
            data = table.take(some) if n_parts == 2 else stored[some]
            weight = None if weights is None else weights[some]
            sketch(data, weight=weight, sketcher=made, memory_limit="4MB", registry=registry)
            parts.append(pickle.loads(pickle.dumps(made)) if parts else made)
        for part in parts[1:]:
            parts[0].merge(part)
        return parts[0]

    for weights, n_parts in (None, 1), (None, 5), (ramp * rng.lognormal(size=_ROWS), 2):
        made = sketched(weights, n_parts)
        found, cuts = made.quantiles(_SHARES), made.cuts(_BINS)
        require(found.shape == (len(_SHARES), len(columns)), "quantiles must be (shares, columns)")
        again = sketched(weights, n_parts).quantiles(_SHARES)
        require(np.array_equal(found, again), "the same rows must give the same quantiles")
        ends = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
        require(np.array_equal((made.minimum, made.maximum), ends), "the extremes must be exact")
        for place, (name, values) in enumerate(columns.items()):
            error = _rank_error(values, weights, found[:, place], _SHARES)
            require(error <= eps + 1e-9, f"the {name} column has a rank error of {error:.4f}")
            ascends = (np.diff(cuts[place]) > 0).all()
            require(ascends and len(cuts[place]) < _BINS, "cuts must ascend, and be under max_bin")
        require(len(cuts[0]) == _BINS - 1, "a column of distinct values must fill every bin")
        error = _rank_error(ramp, weights, cuts[0], np.arange(1, _BINS) / _BINS)
        require(error <= 2 * eps + 1e-3, f"cuts must give like bins, and one is out by {error:.4f}")


def _rank_error(
    values: NDArray[Any], weights: NDArray[Any] | None, found: NDArray[Any], shares: NDArray[Any]
) -> float:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ranks = np.append(0, np.cumsum(np.ones(len(order)) if weights is None else weights[order]))
    below = ranks[np.searchsorted(values[order], found, "left")] / ranks[-1]
    through = ranks[np.searchsorted(values[order], found, "right")] / ranks[-1]
    return float(np.maximum(below - shares, shares - through).max())
