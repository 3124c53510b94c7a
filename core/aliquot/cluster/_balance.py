"""Two cures for uneven clusters that Lloyd's algorithm would undo, and so come after it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot.cluster._lloyd import Clusters

_NEIGHBOURS = 32
_BY_CHANCE = (3, 12)  # times the squared gap that noise alone would put between two centroids
_CARVINGS = 4


def even_out_unseen(
    backend: Backend,
    rows: Array,
    labels: Array,
    unseen: Array,
    clusters: Clusters,
    placed: Callable[[Array], Array],
    by_direction: Callable[[Array, int], Clusters],
) -> Array:
    """Return centroids that share the `unseen` rows out more evenly, or `None` if none are needed.

    Each cure suits one kind of data and harms another, so it is kept only if it helps.
    """
    xp, k = backend.xp, clusters.count.shape[1]
    judges = unseen if len(unseen) else xp.arange(len(rows))
    sizes = backend.to_host(xp.bincount(labels[judges, 0], minlength=k))
    if not _gross(sizes).any():
        return None

    def judged(points: Array) -> _Trial:
        points = placed(points)
        counts = xp.bincount(backend.nearest(rows[judges], points)[:, 0], minlength=k)
        return _Trial(points, backend.to_host(counts))

    first = _Trial(clusters.centroids[0], sizes)
    levelled = [judged(_level_noise(backend, clusters, reach)) for reach in _BY_CHANCE]
    trials = [min([first, *levelled], key=_Trial.cost)]
    while len(trials) <= _CARVINGS and _gross(trials[-1].sizes).any():
        trials.append(judged(_carve(backend, rows, *trials[-1], by_direction)))
    best = min(trials, key=_Trial.cost)
    return best.centroids if best.cost() < 0.9 * first.cost() else None


class _Trial(NamedTuple):
    centroids: Array
    sizes: NDArray[np.int64]

    def cost(self) -> int:
        """Return a measure of the rows that a search expects to scan."""
        return int((self.sizes**2).sum())


def _gross(sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return which clusters are over twice the mean size, by more than a small count varies."""
    mean = sizes.mean()
    return np.asarray(sizes > 2 * mean + 2 * np.sqrt(mean))


def _level_noise(backend: Backend, clusters: Clusters, reach: float) -> Array:
    """Return the centroids, with those that differ mostly by chance put on a common sphere.

    The mean of `n` rows is off by noise whose square is `variance / n`, and that adds to every new
    row's distance from it. In many dimensions it can decide where new rows go, so that the largest
    clusters take most of them. Centroids that stand clear of their neighbours are left alone.
    """
    xp, points, count = backend.xp, clusters.centroids[0], clusters.count[0]
    noise = clusters.error[0] / xp.maximum(count * (count - 1), 1)
    near = backend.nearest(points, points, min(_NEIGHBOURS, len(points)))
    alike = xp.zeros(near.shape, np.float32)
    pull = xp.zeros_like(points)
    rows = xp.arange(len(points))
    for i in range(near.shape[1]):  # nearest first, so most rows drop out at once
        others = near[rows, i]
        steps = points[others] - points[rows]
        close = xp.flatnonzero(
            backend.squared_lengths(steps) / reach <= noise[rows] + noise[others]
        )
        rows, others = rows[close], others[close]
        alike[rows, i] = count[others]
        pull[rows] += alike[rows, i, None] * steps[close]
    weight = xp.maximum(alike.sum(axis=1), 1)
    pull /= weight[:, None]
    squares = backend.squared_lengths(pull)
    common = (alike * squares[near]).sum(axis=1) / weight
    factor = xp.where(squares > 0, xp.sqrt(common / xp.maximum(squares, 1e-100)), 1)
    return points + (1 - factor).astype(np.float32)[:, None] * pull


def _carve(
    backend: Backend,
    rows: Array,
    centroids: Array,
    sizes: NDArray[np.int64],
    by_direction: Callable[[Array, int], Clusters],
) -> Array:
    """Return centroids that cut each grossly large cluster into sectors.

    Halving fails where rows thin out from a dense core: the halves drift outwards, and the one
    left nearest the middle takes the core again. Centroids that stand on a small sphere around
    the middle share it out by direction. They are taken from the smallest clusters.
    """
    xp, points, mean = backend.xp, centroids.copy(), sizes.mean()
    labels = backend.nearest(rows, centroids)[:, 0]
    by_size = np.argsort(-sizes, kind="stable")
    spare = [j for j in by_size if sizes[j] < mean / 2]
    for j in by_size[: np.count_nonzero(_gross(sizes))]:
        members = rows[xp.flatnonzero(labels == j)]
        if (pieces := min(int(sizes[j] / mean), len(spare) + 1, len(members))) < 2:
            continue
        middle = xp.median(members[:: len(members) // 1000 + 1], axis=0)
        offsets = members - middle
        sectors = by_direction(offsets, pieces)
        radius = xp.sqrt(xp.median(backend.squared_lengths(offsets)))
        places = middle + sectors.centroids[0] * (radius / 4).astype(np.float32)
        shares = backend.to_host(sectors.count[0] / sectors.count.sum()) * sizes[j]
        largest, *others = np.argsort(-shares, kind="stable")
        for sector in others:
            if shares[sector] > sizes[spare[-1]]:
                points[j], points[spare.pop()] = places[largest], places[sector]
    return points
