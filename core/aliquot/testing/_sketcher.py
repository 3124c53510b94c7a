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

_ROWS = 100_000
_BINS = 16
_MISSING = 1e9
_FRACTIONS = np.linspace(0, 1, 101)

Floats = NDArray[np.float64]


def check_sketcher(
    sketcher: str | Callable[..., Sketcher], eps: float = 0.01, *, registry: Registry | None = None
) -> None:
    """Check the error bound, the extremes, the cuts and repeatability: with weights and merges too.

    `sketcher` is a registered name, or a factory such as the hook `aliquot_sketchers` gives.
    """
    registry = registry or Registry.default()
    if isinstance(sketcher, str):
        sketcher = partial(registry._make, "sketcher", sketcher)
    make = partial(sketcher, eps=eps, missing=_MISSING, device=registry.backend("cpu"))

    rng = np.random.default_rng(0)
    columns = _hard_columns(rng)
    array = _with_missing_marker(columns)
    table = pa.table(dict(zip(columns, array.T, strict=True)))
    skewed_weights = np.arange(_ROWS) * rng.lognormal(size=_ROWS)

    for data, weights, n_parts in (array, None, 1), (array, None, 5), (table, skewed_weights, 2):
        result = _sketch_in_parts(make, data, weights, n_parts, registry)
        quantiles = result.quantiles(_FRACTIONS)
        require(
            quantiles.shape == (len(_FRACTIONS), len(columns)),
            "quantiles must have the shape (len(q), n_columns)",
        )
        again = _sketch_in_parts(make, data, weights, n_parts, registry).quantiles(_FRACTIONS)
        require(np.array_equal(quantiles, again), "the same rows must give the same quantiles")
        _check_extremes(result, columns)
        for position, (name, values) in enumerate(columns.items()):
            error = _rank_error(values, weights, quantiles[:, position], _FRACTIONS)
            require(error <= eps + 1e-9, f"the {name} column has a rank error of {error:.4f}")
        _check_cuts(result.cuts(_BINS), columns, weights, eps)


def _hard_columns(rng: np.random.Generator) -> dict[str, Floats]:
    """Return the test data, by the names that messages use. The first column has no repeats."""
    ramp = np.arange(_ROWS, dtype=np.float64)
    return {
        "sorted": ramp,
        "reversed": -ramp,
        "constant": np.zeros(_ROWS),
        "two-valued": np.where(ramp % 7 == 0, 1.0, 0.0),
        "heavy-tailed": rng.standard_cauchy(_ROWS),
        "partly missing": np.where(ramp % 3, rng.normal(size=_ROWS), np.nan),
    }


def _with_missing_marker(columns: dict[str, Floats]) -> Floats:
    """Return the columns as one array, in whose even rows `_MISSING` stands for NaN."""
    array = np.column_stack(list(columns.values()))
    even_rows = array[::2]
    even_rows[np.isnan(even_rows)] = _MISSING
    return array


def _sketch_in_parts(
    make: Callable[[], Sketcher],
    data: Any,
    weights: Floats | None,
    n_parts: int,
    registry: Registry,
) -> Sketcher:
    """Sketch each part of the rows, and merge the later parts into the first through a pickle."""
    parts = []
    for rows in np.array_split(np.arange(_ROWS), n_parts):
        part = make()
        part_data = data.take(rows) if isinstance(data, pa.Table) else data[rows]
        part_weights = None if weights is None else weights[rows]
        sketch(part_data, weight=part_weights, sketcher=part, memory_limit="4MB", registry=registry)
        parts.append(part)
    first, *later = parts
    for part in later:
        first.merge(pickle.loads(pickle.dumps(part)))
    return first


def _check_extremes(result: Sketcher, columns: dict[str, Floats]) -> None:
    minima = [np.nanmin(values) for values in columns.values()]
    maxima = [np.nanmax(values) for values in columns.values()]
    are_exact = np.array_equal(result.minimum, minima) and np.array_equal(result.maximum, maxima)
    require(are_exact, "the extremes must be exact")


def _check_cuts(
    cuts: list[Floats], columns: dict[str, Floats], weights: Floats | None, eps: float
) -> None:
    for position in range(len(columns)):
        ascend = (np.diff(cuts[position]) > 0).all()
        require(ascend and len(cuts[position]) < _BINS, "cuts must ascend, and be under max_bin")
    sorted_cuts = cuts[0]
    require(len(sorted_cuts) == _BINS - 1, "a column of distinct values must fill every bin")
    error = _rank_error(columns["sorted"], weights, sorted_cuts, np.arange(1, _BINS) / _BINS)
    require(
        error <= 2 * eps + 1e-3,
        f"cuts must give bins of about equal weight, and one is out by {error:.4f}",
    )


def _rank_error(
    values: Floats, weights: Floats | None, quantiles: Floats, fractions: Floats
) -> float:
    """Return how far, at most, a fraction lies outside the true ranks of its quantile."""
    n_present = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values)[:n_present]  # NaN sorts last
    ascending = values[order]
    ordered_weights = np.ones(n_present) if weights is None else weights[order]
    ranks = np.append(0, np.cumsum(ordered_weights))
    below = ranks[np.searchsorted(ascending, quantiles, "left")] / ranks[-1]
    at_or_below = ranks[np.searchsorted(ascending, quantiles, "right")] / ranks[-1]
    return float(np.maximum(below - fractions, fractions - at_or_below).max())
