"""The kernels that the quantile sketch uses."""

from typing import Any

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cuda._device import Device
from aliquot.backends._summary import Segments, Summary

_KINDS = np.float64, np.float64, np.int64, np.int64  # of a summary's first four fields


def summarize(device: Device, segments: Segments, size: int) -> Summary:
    xp, (values, starts, stops, weights, weight_starts) = device.xp, segments
    weighing = [None, None]
    if weights is not None:
        weighing = [device.packed(weights, np.float64), device.packed(weight_starts, np.int64)]
    scratch, out = _room(device, stops - starts, size, planes=4 if weights is None else 6)
    n = len(starts)
    summary = Summary(*out, xp.empty(n), xp.empty(n, np.int64), xp.empty(n), xp.empty(n))
    edges = device.packed(starts, np.int64), device.packed(stops, np.int64)
    given = device.packed(values, values.dtype), values.itemsize == 8, *edges, *weighing
    device.run("summaries.summarize", *given, size, *scratch, *summary, blocks=n)
    return summary


def merge(device: Device, a: Summary, b: Summary, size: int) -> Summary:
    xp = device.xp
    scratch, out = _room(device, a.stops - a.starts + b.stops - b.starts, size, planes=2)
    ends = xp.minimum(a.minimum, b.minimum), xp.maximum(a.maximum, b.maximum)
    summary = Summary(*out, a.error + b.error, a.count + b.count, *ends)
    given = *map(device.packed, a, _KINDS), *map(device.packed, b, _KINDS)
    device.run("summaries.merge", *given, size, *scratch, *summary[:5], blocks=len(a.starts))
    return summary


def _room(
    device: Device, lengths: Array, size: int, planes: int
) -> tuple[tuple[Any, ...], tuple[Array, Array, Array, Array]]:
    """Return the kernel's scratch arguments, and the first four fields of its result."""
    xp, whole = device.xp, lengths.get()
    needs = np.stack([whole, np.minimum(whole, size + 2)])
    starts = xp.asarray(np.cumsum(needs, axis=1) - needs)
    plane, entries = needs.sum(axis=1).tolist()
    out = xp.empty(entries), xp.empty(entries), starts[1], xp.empty(len(whole), np.int64)
    return (xp.empty(planes * plane), plane, starts[0]), out
