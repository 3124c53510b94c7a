"""Summaries of many columns' distributions, and the plain versions of the kernels on them."""

from typing import Any, NamedTuple

import numpy as np


class Segments(NamedTuple):
    """Column `c` is `values[starts[c]:stops[c]]`, float32 or float64. NaN is skipped."""

    values: Any
    starts: Any
    stops: Any
    weights: Any = None
    """float64. The weight of `values[starts[c] + i]` is `weights[weight_starts[c] + i]`."""
    weight_starts: Any = None


class Summary(NamedTuple):
    """A step function for each column, which is within `error` of its cumulative weight.

    Column `c` has the entries `starts[c]:stops[c]` of `values` and `ranks`. The other fields have
    one element for each column.
    """

    values: Any
    """float64, strictly ascending in a column."""
    ranks: Any
    """The weight at or below each value: float64. A column's last is its whole weight."""
    starts: Any
    stops: Any
    error: Any
    """The most that the step function is out by, anywhere, in units of weight."""
    count: Any
    """The values seen, those of weight zero too, as for `minimum` and `maximum`."""
    minimum: Any
    maximum: Any


def sort_column(xp: Any, segments: Segments, column: int) -> tuple[Any, ...]:
    """Return a column's exact values and ranks, then its error, count, minimum and maximum."""
    values = segments.values[int(segments.starts[column]) : int(segments.stops[column])]
    weights = xp.ones(len(values))
    if segments.weights is not None:
        weights = segments.weights[int(segments.weight_starts[column]) :][: len(values)]
    order = xp.argsort(values, kind="stable")[: int((values == values).sum())]
    values, weights = values[order].astype(np.float64) + 0.0, weights[order]  # -0.0 becomes 0.0
    ends = (values[0], values[-1]) if len(values) else (np.inf, -np.inf)
    distinct, runs = xp.unique(values[weights > 0], return_inverse=True)
    ranks = xp.cumsum(xp.bincount(runs, weights[weights > 0]), dtype=np.float64)
    return distinct, ranks, 0.0, len(values), *ends


def merge_column(xp: Any, a: Summary, b: Summary, column: int) -> tuple[Any, ...]:
    """Return the sum of two step functions, in the form that `sort_column` gives."""
    spans = [(s, slice(int(s.starts[column]), int(s.stops[column]))) for s in (a, b)]
    values = xp.unique(xp.concatenate([s.values[span] for s, span in spans]))
    first, second = (
        xp.append(0.0, s.ranks[span])[xp.searchsorted(s.values[span], values, side="right")]
        for s, span in spans
    )
    ends = min(a.minimum[column], b.minimum[column]), max(a.maximum[column], b.maximum[column])
    totals = a.error[column] + b.error[column], a.count[column] + b.count[column]
    return values, first + second, *totals, *ends


def compact(xp: Any, columns: list[tuple[Any, ...]], size: int) -> Summary:
    """Thin each column of more than `size` entries, and join them; see `Backend.summarize`."""
    thinned = []
    for values, ranks, error, *facts in columns:
        if len(values) > size:
            steps = xp.floor(ranks * (size / ranks[-1]))
            kept = xp.flatnonzero(xp.concatenate([xp.ones(1), xp.diff(steps)[:-1], xp.ones(1)]))
            half = (ranks[xp.append(kept[1:] - 1, kept[-1])] - ranks[kept]) / 2
            values, ranks, error = values[kept], ranks[kept] + half, error + half.max()
        thinned.append((values, ranks, len(values), error, *facts))
    values, ranks, *rest = zip(*thinned, strict=True)
    lengths, *facts = (xp.asarray(field) for field in rest)
    stops = xp.cumsum(lengths)
    return Summary(xp.concatenate(values), xp.concatenate(ranks), stops - lengths, stops, *facts)
