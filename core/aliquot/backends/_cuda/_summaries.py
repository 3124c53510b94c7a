"""The kernels that the quantile sketch uses."""

from typing import Any

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cuda._card import Card
from aliquot.backends._summary import Segments, Summary

_KINDS = np.float64, np.float64, np.int64, np.int64  # of a summary's first four fields


def summarize(card: Card, segments: Segments, size: int) -> Summary:
    xp, (values, starts, stops, weights, weight_starts) = card.xp, segments
    weighing = [None, None]
    if weights is not None:
        weighing = [card.packed(weights, np.float64), card.packed(weight_starts, np.int64)]
    scratch, out = _room(card, stops - starts, size, planes=4 if weights is None else 6)
    n = len(starts)
    summary = Summary(*out, xp.empty(n), xp.empty(n, np.int64), xp.empty(n), xp.empty(n))
    edges = card.packed(starts, np.int64), card.packed(stops, np.int64)
    given = card.packed(values, values.dtype), values.itemsize == 8, *edges, *weighing
    card.run("summaries.summarize", *given, size, *scratch, *summary, blocks=n)
    return summary


def merge(card: Card, a: Summary, b: Summary, size: int) -> Summary:
    xp = card.xp
    scratch, out = _room(card, a.stops - a.starts + b.stops - b.starts, size, planes=2)
    ends = xp.minimum(a.minimum, b.minimum), xp.maximum(a.maximum, b.maximum)
    summary = Summary(*out, a.error + b.error, a.count + b.count, *ends)
    given = *map(card.packed, a, _KINDS), *map(card.packed, b, _KINDS)
    card.run("summaries.merge", *given, size, *scratch, *summary[:5], blocks=len(a.starts))
    return summary


def _room(
    card: Card, lengths: Array, size: int, planes: int
) -> tuple[tuple[Any, ...], tuple[Array, Array, Array, Array]]:
    """Return the kernel's scratch arguments, and the first four fields of its result."""
    xp, whole = card.xp, lengths.get()
    needs = np.stack([whole, np.minimum(whole, size + 2)])
    starts = xp.asarray(np.cumsum(needs, axis=1) - needs)
    plane, entries = needs.sum(axis=1).tolist()
    out = xp.empty(entries), xp.empty(entries), starts[1], xp.empty(len(whole), np.int64)
    return (xp.empty(planes * plane), plane, starts[0]), out
