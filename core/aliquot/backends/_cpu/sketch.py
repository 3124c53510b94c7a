"""The CPU's kernels of the quantile sketch."""

from functools import partial

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot.backends._cpu.kernels import summaries, transpose
from aliquot.backends._cpu.kernels.summaries import Entries
from aliquot.backends._kernels import Array
from aliquot.backends._reference.sketch import SketchKernels
from aliquot.backends._summary import Segments, Summary


class CpuSketchKernels(SketchKernels):
    def transpose(self, rows: Array, out: Array, at: int) -> None:
        is_packed = rows.flags.c_contiguous and out.flags.carray and rows.dtype.char in "fd"
        if rows.dtype != out.dtype or not is_packed or rows.shape[1] == 1:
            super().transpose(rows, out, at)
            return
        copy = partial(transpose.transpose, frozen(rows, out.dtype), out, at)
        parallel_for(copy, -(-len(rows) // transpose.TILE), 2 * rows.size, shares=1)

    def summarize(self, segments: Segments, size: int) -> Summary:
        lengths = segments.stops - segments.starts
        n_columns = len(lengths)
        summary = Summary(
            *_empty_entries(lengths, size),
            error=np.empty(n_columns),
            count=np.empty(n_columns, np.int64),
            minimum=np.empty(n_columns),
            maximum=np.empty(n_columns),
        )
        values = segments.values
        is_weighted = segments.weights is not None
        bits = Segments(
            values=frozen(values, values.dtype).view(f"i{values.itemsize}"),
            starts=frozen(segments.starts, np.int64),
            stops=frozen(segments.stops, np.int64),
            weights=frozen(segments.weights if is_weighted else [], np.float64),
            weight_starts=frozen(segments.weight_starts if is_weighted else [], np.int64),
        )
        task = partial(summaries.summarize, bits, size, np.empty(0, values.dtype), summary)
        parallel_for(task, n_columns, 16 * lengths.sum())
        return summary

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        lengths = a.stops - a.starts + b.stops - b.starts
        entries = _empty_entries(lengths, size)
        error = a.error + b.error
        task = partial(
            summaries.merge, _frozen_entries(a), _frozen_entries(b), size, entries, error
        )
        parallel_for(task, len(lengths), 12 * lengths.sum(), shares=2)
        return Summary(
            *entries,
            error=error,
            count=a.count + b.count,
            minimum=np.minimum(a.minimum, b.minimum),
            maximum=np.maximum(a.maximum, b.maximum),
        )


def _empty_entries(lengths: Array, size: int) -> Entries:
    """Return room for columns of these lengths, once they are compacted."""
    capacity = np.minimum(lengths, size + 2)
    stops = np.cumsum(capacity)
    return Entries(np.empty(stops[-1]), np.empty(stops[-1]), stops - capacity, stops)


def _frozen_entries(summary: Summary) -> Entries:
    fields = summary.values, summary.ranks, summary.starts, summary.stops
    return Entries(*(frozen(field, field.dtype) for field in fields))
