"""The GPU's kernels of the quantile sketch. One block of threads works on each column."""

from typing import NamedTuple

import numpy as np

from aliquot.backends._cuda._device import Device
from aliquot.backends._kernels import Array
from aliquot.backends._reference.sketch import SketchKernels
from aliquot.backends._summary import Segments, Summary


class _Scratch(NamedTuple):
    """A kernel's working memory: several planes, each with a part for every column."""

    memory: Array
    plane_size: int
    starts: Array
    """Where each column's part begins in a plane."""


class _Entries(NamedTuple):
    """The fields of a `Summary` that hold its step functions."""

    values: Array
    ranks: Array
    starts: Array
    stops: Array


class CudaSketchKernels(SketchKernels):
    _device: Device

    def summarize(self, segments: Segments, size: int) -> Summary:
        xp = self.xp
        device = self._device
        values, starts, stops, weights, weight_starts = segments
        if weights is None:
            weight_starts = None
        else:
            weights = device.packed(weights, np.float64)
            weight_starts = device.packed(weight_starts, np.int64)
        n_planes = 4 if weights is None else 6
        scratch, entries = _allocate(device, stops - starts, size, n_planes)
        n_columns = len(starts)
        summary = Summary(
            *entries,
            error=xp.empty(n_columns),
            count=xp.empty(n_columns, np.int64),
            minimum=xp.empty(n_columns),
            maximum=xp.empty(n_columns),
        )
        device.run(
            "summaries.summarize",
            device.packed(values, values.dtype),
            values.itemsize == 8,
            device.packed(starts, np.int64),
            device.packed(stops, np.int64),
            weights,
            weight_starts,
            size,
            *scratch,
            *summary,
            blocks=n_columns,
        )
        return summary

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        device = self._device
        lengths = a.stops - a.starts + b.stops - b.starts
        scratch, entries = _allocate(device, lengths, size, n_planes=2)
        error = a.error + b.error
        device.run(
            "summaries.merge",
            *_packed_entries(device, a),
            *_packed_entries(device, b),
            size,
            *scratch,
            *entries,
            error,
            blocks=len(lengths),
        )
        return Summary(
            *entries,
            error=error,
            count=a.count + b.count,
            minimum=self.xp.minimum(a.minimum, b.minimum),
            maximum=self.xp.maximum(a.maximum, b.maximum),
        )


def _allocate(
    device: Device, lengths: Array, size: int, n_planes: int
) -> tuple[_Scratch, _Entries]:
    """Return room to work on columns of these lengths, and room for them once compacted."""
    xp = device.xp
    lengths = lengths.get()
    sizes = np.stack([lengths, np.minimum(lengths, size + 2)])
    starts = xp.asarray(np.cumsum(sizes, axis=1) - sizes)  # both rows in one upload
    plane_size, n_entries = sizes.sum(axis=1).tolist()
    stops = xp.empty(len(lengths), np.int64)
    entries = _Entries(xp.empty(n_entries), xp.empty(n_entries), starts[1], stops)
    return _Scratch(xp.empty(n_planes * plane_size), plane_size, starts[0]), entries


def _packed_entries(device: Device, summary: Summary) -> _Entries:
    return _Entries(
        device.packed(summary.values, np.float64),
        device.packed(summary.ranks, np.float64),
        device.packed(summary.starts, np.int64),
        device.packed(summary.stops, np.int64),
    )
