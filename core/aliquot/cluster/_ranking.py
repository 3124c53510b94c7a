"""Training centroids to rank partitions well, by gradient descent on the rows that a search scans.

k-means knows where rows are, but not which of them queries want. In most embeddings a few rows are
the neighbours of many (hubs: Radovanović, Nanopoulos and Ivanović, 2010), and they are best put in
small partitions that are probed early. So rows stand in for queries, and their neighbours are found
by exact search of a pool of other rows. `backends/_ranking.py` has the loss.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aliquot.backends import Array, Backend, Stream
from aliquot.backends._ranking import Partitions
from aliquot.cluster._inputs import random_rows, unit_length

_TRIAL, _TRAINING = (1024, 20), (4096, 160)  # queries, and steps
_LEAST_GAIN = 0.003  # in recall, for training to follow the trial
_FEW_CENTROIDS = 128  # these gain from training even where a trial shows nothing, so have none
_POOL_RATE, _POOL_ROWS = 32, (16_384, 65_536)  # rows for each centroid, and their bounds in all
_POOL_QUERIES = 512
_NEIGHBOURS, _DRAWN = 10, 2  # that a query has, and that a step uses
_BATCH = 256  # queries of a step
_STEP = 0.1  # of the gap to the nearest centroid
_BALANCE = 0.5  # the weight of a penalty on squared sizes, which keeps down the largest
_MEMORY = 10  # steps that running means last for
_VALIDATION = 512  # queries
_COUNTED = 16_384  # rows that the partitions' sizes are estimated from
_PART_VALUES = 1 << 21
BYTES_PER_CENTROID = 6 << 10  # a step's scores


def learn_ranking(
    backend: Backend,
    rows: Array,
    asked: Array,
    centroids: Array,
    dot: bool,
    seed: int,
    progress: Callable[[float], None],
) -> Array:
    """Return centroids that are better for held-out queries than those given, or else those.

    `asked` has the queries, and may be `rows` itself. Where there are no hubs little is gained, so
    a short trial decides whether training follows.
    """
    xp, n = backend.xp, len(rows) - _VALIDATION
    if len(centroids) == 1 or n < 2 * _TRIAL[0]:
        return centroids
    order, ids = (random_rows(len(each), len(each), seed, 0, backend) for each in (rows, asked))
    known, middle = order[:n], xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    pool = int(np.clip(_POOL_RATE * len(centroids), *_POOL_ROWS))
    sample = _TrainingSet(backend, rows, asked, middle, dot, order[-_COUNTED:], pool)
    validation = ids[-_VALIDATION:], sample.neighbours(ids[-_VALIDATION:], known)
    best = sample.recall(points := centroids - middle, *validation)
    neighbours = validation[1][:0]
    for size, steps in [_TRAINING] if len(centroids) <= _FEW_CENTROIDS else [_TRIAL, _TRAINING]:
        queries, stream = ids[:-_VALIDATION][::-1][:size], Stream(seed, "cluster/ranking", size)
        found = sample.neighbours(queries[len(neighbours) :], known[::-1])
        neighbours = xp.concatenate([neighbours, found])
        trained = _descend(sample, points, queries, neighbours, known, steps, stream)
        if (gain := sample.recall(trained, *validation) - best) > 0:
            points, best, centroids = trained, best + gain, trained + middle
        progress(size / _TRAINING[0])
        if gain < _LEAST_GAIN:
            break
    return centroids


@dataclass(frozen=True)
class _TrainingSet:
    """Rows and queries, which are given by number and measured from `middle`, as `points` are."""

    backend: Backend
    rows: Array
    asked: Array
    middle: Array
    dot: bool
    counted: Array
    pool: int

    def vectors(self, matrix: Array, picks: Array) -> Array:
        zeros = self.backend.xp.zeros((picks.size, 1), np.int32)
        return self.backend.residuals(matrix, picks.reshape(-1), zeros, self.middle[None, None])

    def neighbours(self, queries: Array, among: Array) -> Array:
        """Return each query's neighbours but itself. Each block of them has a fresh pool."""
        xp, pool = self.backend.xp, min(len(among), self.pool)
        groups = xp.arange(len(queries), dtype=np.int32) // _POOL_QUERIES
        turns = xp.arange(-(-len(queries) // _POOL_QUERIES))
        pools = xp.sort(among[(turns[:, None] * pool + xp.arange(pool)) % len(among)], axis=1)
        lists, asked = (groups, pools.astype(np.int32)), self.asked[queries]
        near = self.backend.nearest(asked, self.rows, _NEIGHBOURS + 1, dot=self.dot, among=lists)
        passed = xp.cumsum(near[:, :-1] == queries[:, None], axis=1) * (self.asked is self.rows) > 0
        return xp.where(passed, near[:, 1:], near[:, :-1]).astype(np.int64)

    def bias(self, points: Array) -> Array:
        """Return what is taken from an inner product to give the score of a partition."""
        return (self.backend.squared_lengths(points) * (0 if self.dot else 0.5)).astype(np.float32)

    def labels(self, picks: Array, points: Array) -> Array:
        step = max(_PART_VALUES // self.rows.shape[1], 256)
        parts = (self.vectors(self.rows, picks[i : i + step]) for i in range(0, len(picks), step))
        found = [self.backend.nearest(part, points, dot=self.dot)[:, 0] for part in parts]
        return self.backend.xp.concatenate(found)

    def shares(self, points: Array) -> Array:
        labels = self.labels(self.counted, points)
        return self.backend.xp.bincount(labels, minlength=len(points)) / len(labels)

    def recall(self, points: Array, queries: Array, neighbours: Array) -> float:
        """Return the mean recall over shares scanned, spaced evenly on a logarithmic scale."""
        backend, xp, k = self.backend, self.backend.xp, len(points)
        shares, bias = self.shares(points), self.bias(points)
        homes = self.labels(neighbours.reshape(-1), points).reshape(neighbours.shape)
        found, scanned = xp.zeros(k), xp.zeros(k)
        for block in (slice(low, low + 128) for low in range(0, len(queries), 128)):
            asked = self.vectors(self.asked, queries[block])
            order = xp.argsort(bias - backend.matmul(asked, points.T), axis=1)
            each, ranks = xp.arange(len(order))[:, None], xp.empty_like(order)
            ranks[each, order] = xp.arange(k)
            found += xp.bincount(ranks[each, homes[block]].reshape(-1), minlength=k) / homes.size
            scanned += shares[order].sum(axis=0) / len(queries)
        scanned, found = (np.append(0, backend.to_host(each).cumsum()) for each in (scanned, found))
        return float(np.interp(np.geomspace(1 / k, 1), scanned, found).mean())


def _descend(
    sample: _TrainingSet,
    points: Array,
    queries: Array,
    neighbours: Array,
    others: Array,
    steps: int,
    stream: Stream,
) -> Array:
    """Take steps of RMSProp, with one scale for each centroid, that shrink to nothing."""
    backend, xp, k = sample.backend, sample.backend.xp, len(points)
    gaps = backend.squared_lengths(points - points[backend.nearest(points, points, 2)[:, 1]])
    shares, prices, squares = sample.shares(points), xp.zeros(k), xp.zeros(k)
    bounds = np.repeat([len(queries), *[_NEIGHBOURS] * _DRAWN, len(others)], _BATCH)
    bounds = backend.to_device(bounds)
    for step in range(steps):
        positions = step * len(bounds) + xp.arange(len(bounds))
        drawn = backend.random_integers(stream, positions, bounds).reshape(-1, _BATCH)
        picks = queries[drawn[:1]], neighbours[drawn[:1], drawn[1:-1]], others[drawn[-1:]]
        parts = map(sample.vectors, (sample.asked, sample.rows, sample.rows), picks)
        vectors, are_rows = xp.concatenate(list(parts)), sample.asked is sample.rows
        # Under dot a centroid is a direction, and its distance from a row does not count.
        lengths = backend.squared_lengths(vectors) + (np.inf if sample.dot else 0)
        state = Partitions(points, sample.bias(points), shares.astype("f4"), prices.astype("f4"))
        gradient, by_bias, *seen = backend._ranking_gradient(
            vectors.reshape(*drawn.shape, -1), lengths.reshape(drawn.shape), state, _DRAWN, are_rows
        )
        along = -xp.einsum("kd,kd->k", gradient, points) if sample.dot else by_bias
        gradient += along[:, None] * points
        shares += (seen[0] - shares) / _MEMORY
        prices += (seen[1] + _BALANCE * k * shares - prices) / min(step + 1, _MEMORY)
        squares += (backend.squared_lengths(gradient) - squares) / min(step + 1, _MEMORY)
        rates = _STEP * (1 - step / steps) * xp.sqrt(gaps / xp.where(squares > 0, squares, np.inf))
        gradient *= -rates.astype(np.float32)[:, None]
        gradient += points
        points = unit_length(gradient, backend) if sample.dot else gradient
    return points
