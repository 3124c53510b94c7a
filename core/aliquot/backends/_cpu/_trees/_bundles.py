"""A table's codes by row, where columns of few values share one code.

A bundle's code has a digit for each of its columns, so one addition serves them all. Their own
histograms are then sums of the bundle's.
"""

import math
from typing import NamedTuple

import numpy as np

from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import item, put
from aliquot.backends._trees import Array, Bins, padded

_CODES = 256  # of a bundle: they fit a byte
_TILE, _TASK_ROWS = 64, 4096


class Bundled(NamedTuple):
    codes: Array
    """`(rows, bundles)`"""
    wanted: Array
    """The bundles to add up."""
    starts: Array
    """Where each one's sums begin. Those of several columns lie past the columns' own."""
    folds: Array
    """Pairs of places: a bundle's sum, and a column's sum that it is part of."""
    width: int
    """Of all the sums."""
    homes: Array
    """Each column's bundle."""

    def narrow(self, allowed: Array) -> "Bundled":
        kept = np.isin(self.wanted, self.homes[allowed], kind="table")
        return self._replace(wanted=self.wanted[kept], starts=self.starts[kept])


def bundled(columns: Array, bins: Bins) -> Bundled:
    counts = [int(greatest) + 1 for greatest in columns.max(axis=1)]
    bundles: list[list[int]] = []
    for f in sorted(range(len(counts)), key=counts.__getitem__):
        if not bundles or math.prod(counts[each] for each in [*bundles[-1], f]) > _CODES:
            bundles.append([])
        bundles[-1].append(f)

    width, starts, folds = int(bins.starts[-1] + bins.sizes[-1] + 1), [], [np.empty((0, 2), int)]
    strides = np.ones(len(counts), columns.dtype)
    for members in bundles:
        starts.append(bins.starts[members[0]] if len(members) == 1 else width)
        if len(members) > 1:
            codes, stride = np.arange(math.prod(counts[f] for f in members)), 1
            for f in members:
                digits, strides[f] = codes // stride % counts[f], stride
                folds.append(np.stack([width + codes, bins.starts[f] + digits], axis=1))
                stride *= counts[f]
            width += len(codes)

    codes = padded((columns.shape[1], len(bundles)), columns.dtype)
    edges = np.cumsum([0, *map(len, bundles)])
    every, order = np.arange(len(bundles)), np.concatenate(bundles)
    _join(-(-len(codes) // _TASK_ROWS), columns, order, edges, strides, codes)
    homes = every.repeat(np.diff(edges))[order.argsort()]
    return Bundled(codes, every, np.array(starts), np.concatenate(folds), width, homes)


@parallel
def _join(
    columns: Array, members: Array, edges: Array, strides: Array, codes: Array, task: int
) -> None:
    (n, bundles), joined = codes.shape, np.empty(_TILE, codes.dtype)
    for low in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, n), _TILE):
        for bundle in range(bundles):
            for i in range(_TILE):
                put(joined, i, 0)
            for member in range(edges[bundle], edges[bundle + 1]):
                at, stride = members[member] * n + low, strides[members[member]]
                for i in range(_TILE):
                    put(joined, i, item(joined, i) + item(columns, at + i) * stride)
            for i in range(min(_TILE, n - low)):
                put(codes, (low + i) * bundles + bundle, item(joined, i))
