"""k-means in two levels, for very many centroids or more rows than memory holds.

A coarse clustering deals the rows into groups, and each group is clustered alone. That leaves
seams, which a few passes mend by letting a row join any centroid near its own.
"""

import functools
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.cluster._flat import NEIGHBOURS, STRIDE, Job, flat_kmeans
from aliquot.cluster._inputs import unit_length
from aliquot.cluster._piles import Piles, Reader, RowNumbers

_GROUP_CENTROIDS = 512  # with fewer there are more seams, and little time is saved
_COARSE_ROWS = 1024  # for each group
_NEAR_GROUPS = 24
_MENDING_PASSES = 3
_DEALT, _CLUSTERED = 0.1, 0.65  # of the work


def grouped_kmeans(
    reader: Reader, k: int, job: Job, start: Array, progress: Callable[[float], None]
) -> tuple[Array, Array]:
    """Return `k` centroids and their counts."""
    backend, xp = job.backend, job.backend.xp
    by_time = k / max(_GROUP_CENTROIDS, math.sqrt(k))
    by_memory = 2 * reader.n_rows / reader.most_rows
    n_groups = min(math.ceil(max(by_time, by_memory)), k)
    coarse, _ = flat_kmeans(reader.some(_COARSE_ROWS * n_groups, job.seed), n_groups, job)

    # Rows that do not all fit go to disk, and leave the room to the group at hand.
    room = reader.room if reader.n_rows <= reader.most_rows else 0
    piles = Piles(backend, room) if reader.take is None else RowNumbers(reader.take)
    with closing(piles):
        for chunk in reader.chunks():
            numbers = xp.arange(len(chunk)) + sum(piles.counts.values()) if reader.take else None
            for number, rows in enumerate(_by_nearest(chunk, coarse, job, numbers)):
                if len(rows):
                    piles.add(number, rows)
        reader.close()
        progress(_DEALT)

        sizes = np.array([piles.counts[number] for number in range(n_groups)])
        starts = [None] * n_groups if start is None else _by_nearest(start, coarse, job)
        shares = _allot(k, sizes, [0 if first is None else len(first) for first in starts])
        groups, found = [], []
        for number in np.flatnonzero(sizes).tolist():
            parts = functools.partial(piles.parts, number)
            groups.append(replace(reader, n_rows=piles.counts[number], parts=parts))
            share, first = int(shares[number]), starts[number]
            first = first[:share] if first is not None and len(first) else None
            rows = groups[-1].some(reader.most_rows, job.seed)
            found.append(flat_kmeans(rows, share, job, first)[0])
            progress(_DEALT + (_CLUSTERED - _DEALT) * shares[: number + 1].sum() / k)

        edges = np.cumsum([0, *map(len, found)])
        centroids, middles = xp.concatenate(found), coarse[backend.to_device(np.flatnonzero(sizes))]
        del found, rows
        near = backend.to_host(backend.nearest(middles, middles, min(_NEAR_GROUPS, len(groups))))
        for done in range(1, _MENDING_PASSES + 1):
            stride = STRIDE if done < _MENDING_PASSES else 1.0
            centroids, counts = _mend(groups, centroids, edges, near, stride, job)
            progress(_CLUSTERED + (1 - _CLUSTERED) * done / _MENDING_PASSES)
    return centroids, counts


def _by_nearest(rows: Array, points: Array, job: Job, numbers: Array = None) -> list[Array]:
    """Return the rows that are nearest to each point, or else their `numbers`."""
    backend = job.backend
    labels = backend.nearest(rows, points)[:, 0]
    order, edges = backend.partition(backend.xp.arange(len(rows)), labels, len(points))
    rows = (rows if numbers is None else numbers)[order]
    return [rows[low:high] for low, high in pairwise(backend.to_host(edges).tolist())]


def _allot(k: int, sizes: NDArray[np.int64], held: list[int]) -> NDArray[np.int64]:
    """Share `k` centroids out: what each group has `held`, or one, and the rest by their sizes."""
    if (first := np.minimum(sizes, np.maximum(held, 1))).sum() > k:
        first = np.minimum(sizes, 1)
    rest = np.cumsum(sizes - first)
    return np.asarray(first + np.diff(rest * (k - first.sum()) // max(rest[-1], 1), prepend=0))


def _mend(
    groups: list[Reader],
    centroids: Array,
    edges: NDArray[np.int64],
    near: NDArray[np.int32],
    stride: float,
    job: Job,
) -> tuple[Array, Array]:
    """Make one pass of Lloyd's algorithm over all the groups, each against those `near` it."""
    backend, xp = job.backend, job.backend.xp
    offset, count = xp.zeros_like(centroids), xp.zeros(len(centroids), np.int64)
    for number, group in enumerate(groups):
        spans = [np.arange(edges[g], edges[g + 1]) for g in np.union1d(near[number], number)]
        ids, own = backend.to_device(np.concatenate(spans)), centroids[slice(*edges[number:][:2])]
        lists = backend.nearest(own, centroids[ids], min(NEIGHBOURS, len(ids)))
        used, places = xp.unique(lists.reshape(-1), return_inverse=True)
        ids, lists = ids[used], xp.sort(places.reshape(lists.shape), axis=1).astype(np.int32)
        points = centroids[ids]
        for rows in group.chunks():
            labels = backend.nearest(rows, points, among=(backend.nearest(rows, own)[:, 0], lists))
            sums = backend.cluster_sums(rows, labels, points[None])
            offset[ids] += sums.offset[0]
            count[ids] += sums.count[0]
    offset *= (stride / xp.maximum(count, 1)).astype(np.float32)[:, None]
    offset += centroids
    return unit_length(offset, backend) if job.spherical else offset, count
