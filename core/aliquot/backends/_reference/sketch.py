"""The kernels of the quantile sketch: sorting, merging and compacting columns."""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends._kernels import Array, Kernels
from aliquot.backends._summary import Segments, Summary


class SketchKernels(Kernels):
    def transpose(self, rows: Array, out: Array, at: int) -> None:
        """Copy `rows`, `(n, columns)` of any layout and real type, to `out[:, at : at + n]`.

        This is the one kernel that writes to an argument.
        """
        out[:, at : at + len(rows)] = rows.T

    def summarize(self, segments: Segments, size: int) -> Summary:
        """Sort each column, and compact it to at most `size + 2` entries.

        A column of more than `size` distinct values keeps its first, its last, and each at which
        `floor(rank * (size / whole weight))` rises. The weight between two that are kept goes half
        to each, which adds an error of under `whole weight / (2 * size)`. Each value's weights
        are added in row order, and then those sums in sorted order, so every backend gives the
        same bits.
        """
        xp = self.xp
        columns = [_sort_column(xp, segments, column) for column in range(len(segments.starts))]
        return _join(xp, [_compact(xp, column, size) for column in columns])

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        """Add two summaries, and compact the sum as `summarize` does."""
        xp = self.xp
        columns = [_merge_column(xp, a, b, column) for column in range(len(a.starts))]
        return _join(xp, [_compact(xp, column, size) for column in columns])


class _Column(NamedTuple):
    """One column of a `Summary`, which describes the fields."""

    values: Array
    ranks: Array
    error: Any
    n_seen: Any
    minimum: Any
    maximum: Any


def _sort_column(xp: Any, segments: Segments, column: int) -> _Column:
    """Return the exact step function of a column."""
    values = segments.values[int(segments.starts[column]) : int(segments.stops[column])]
    if segments.weights is None:
        weights = xp.ones(len(values))
    else:
        weights = segments.weights[int(segments.weight_starts[column]) :][: len(values)]
    n_seen = int((values == values).sum())  # NaN is sorted last, and so cut off
    order = xp.argsort(values, kind="stable")[:n_seen]
    values = values[order].astype(np.float64) + 0.0  # -0.0 becomes 0.0
    weights = weights[order]
    distinct, runs = xp.unique(values[weights > 0], return_inverse=True)
    ranks = xp.cumsum(xp.bincount(runs, weights[weights > 0]), dtype=np.float64)
    minimum = values[0] if n_seen else np.inf
    maximum = values[-1] if n_seen else -np.inf
    return _Column(distinct, ranks, 0.0, n_seen, minimum, maximum)


def _merge_column(xp: Any, a: Summary, b: Summary, column: int) -> _Column:
    """Return the sum of a column's two step functions."""

    def entries(summary: Summary) -> slice:
        return slice(int(summary.starts[column]), int(summary.stops[column]))

    values = xp.unique(xp.concatenate([a.values[entries(a)], b.values[entries(b)]]))

    def ranks_in(summary: Summary) -> Array:
        span = entries(summary)
        n_at_or_below = xp.searchsorted(summary.values[span], values, side="right")
        return xp.append(0.0, summary.ranks[span])[n_at_or_below]

    return _Column(
        values=values,
        ranks=ranks_in(a) + ranks_in(b),
        error=a.error[column] + b.error[column],
        n_seen=a.count[column] + b.count[column],
        minimum=min(a.minimum[column], b.minimum[column]),
        maximum=max(a.maximum[column], b.maximum[column]),
    )


def _compact(xp: Any, column: _Column, size: int) -> _Column:
    """Thin a column of more than `size` entries, as `SketchKernels.summarize` describes."""
    if len(column.values) <= size:
        return column
    ranks = column.ranks
    steps = xp.floor(ranks * (size / ranks[-1]))
    kept = xp.flatnonzero(xp.concatenate([xp.ones(1), xp.diff(steps)[:-1], xp.ones(1)]))
    before_next = xp.append(kept[1:] - 1, kept[-1])
    half_gaps = (ranks[before_next] - ranks[kept]) / 2
    return column._replace(
        values=column.values[kept],
        ranks=ranks[kept] + half_gaps,
        error=column.error + half_gaps.max(),
    )


def _join(xp: Any, columns: list[_Column]) -> Summary:
    lengths = xp.asarray([len(column.values) for column in columns])
    stops = xp.cumsum(lengths)
    return Summary(
        values=xp.concatenate([column.values for column in columns]),
        ranks=xp.concatenate([column.ranks for column in columns]),
        starts=stops - lengths,
        stops=stops,
        error=xp.asarray([column.error for column in columns]),
        count=xp.asarray([column.n_seen for column in columns]),
        minimum=xp.asarray([column.minimum for column in columns]),
        maximum=xp.asarray([column.maximum for column in columns]),
    )
