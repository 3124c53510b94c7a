"""Training centroids for a search that chooses its own number of probes.

Such a search gains nothing from small partitions: it scans fewer rows, and finds less. So the aim
is the most recall within those probes, for as many rows as it would scan with plain k-means. Real
queries and filters often put the neighbours far from the query, so some examples do that too.
"""

from typing import NamedTuple

import numpy as np

from aliquot.backends import Array, Backend, Stream
from aliquot.cluster._descent import NEIGHBOURS, Examples, Space, descend
from aliquot.cluster._inputs import random_rows

_FEWEST_ROWS = 2048
_FULL_EFFORT = 128  # centroids; with fewer, the next three shrink in proportion
_QUERIES = 4096
_STEPS = 96
_POOL_ROWS = 16_384  # that a block of queries finds its neighbours among
_BLOCKS = 8
_FILTERED = 0.3  # of the queries
_FILTER_QUERIES = 64  # that share a filter
_PASSING = 0.1  # of the rows
_BLENDED = 0.2  # of the queries, if they are made from rows
_BUDGET = 1.1  # times the rows that are scanned with the first centroids
_FIRST_WEIGHT = 0.4
_LEAST_WEIGHT = 0.02
_CHECK_STEPS = 4
_CHECKS = 4  # that share the measured queries
_GAIN = 0.6
_SCALES = 0.95, 0.9
_MEASURED = 1024  # queries


class Probing(NamedTuple):
    """A search probes each centroid within `1 + margin` times the least squared distance."""

    margin: float
    fewest: int
    most: int


def learn_for_probing(
    backend: Backend,
    rows: Array,
    queries: Array,
    centroids: Array,
    dot: bool,
    probing: Probing,
    seed: int,
) -> Array:
    """Return centroids that were trained on from k-means' own. `queries` may be `None`."""
    if len(rows) < _FEWEST_ROWS or len(centroids) == 1:
        return centroids
    xp = backend.xp
    effort = min(len(centroids) / _FULL_EFFORT, 1) if queries is None else 1
    order = random_rows(len(rows), len(rows), seed, 0, backend)
    middle = xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    others = order
    if queries is None:
        n_queries = min(int(effort * _QUERIES), len(rows) // 3)
        queries = _partly_blended(rows[order[:n_queries]], middle)
        others = order[n_queries:]
    else:
        queries = queries[random_rows(len(queries), _QUERIES, seed, 1, backend)]
    pool = min(int(effort * _POOL_ROWS), len(others))
    space = Space(backend, rows, queries, middle, dot, order[-pool:])
    examples = Examples(xp.arange(len(queries)), _neighbours(space, others, pool), order)

    points = centroids - middle
    tariff = _WithinBudget(space, probing, points)
    stream = Stream(seed, "cluster/probing")
    points = descend(space, points, examples, tariff, int(effort * _STEPS), stream)
    return tariff.drawn_in(points) + middle


def _partly_blended(queries: Array, middle: Array) -> Array:
    """Replace some of the queries with blends of three, which are like no row."""
    count = int(_BLENDED * len(queries))
    blends = (queries[: 3 * count] - middle).reshape(3, count, -1).sum(axis=0)
    queries[-count:] = middle + blends / 2
    return queries


def _neighbours(space: Space, others: Array, pool: int) -> Array:
    """Return each query's neighbours: for the first of them, among the rows that pass a filter."""
    xp = space.backend.xp
    n_filters = max(int(_FILTERED * len(space.queries)) // _FILTER_QUERIES, 1)
    filtered, plain = xp.split(space.queries, [n_filters * _FILTER_QUERIES])
    places = xp.arange(_BLOCKS * pool).reshape(_BLOCKS, pool) % len(others)
    parts = (
        _nearest_in(space, filtered, _filtered_pools(space, others[-pool:], n_filters)),
        _nearest_in(space, plain, others[places]),
    )
    return xp.concatenate(parts).astype(np.int64)


def _filtered_pools(space: Space, pool: Array, count: int) -> Array:
    """Return so many parts of a pool, each the rows that lie furthest in one direction."""
    vectors = space.vectors(space.rows, pool)
    directions = vectors[:count] - vectors[count : 2 * count]
    along = space.backend.matmul(directions, vectors.T)
    return pool[
        space.backend.xp.argsort(along, axis=1, kind="stable")[:, : int(_PASSING * len(pool))]
    ]


def _nearest_in(space: Space, queries: Array, pools: Array) -> Array:
    """Return the neighbours of equal blocks of queries, each in its own pool."""
    xp = space.backend.xp
    blocks = xp.arange(len(queries)) * len(pools) // len(queries)
    among = blocks.astype(np.int32), xp.sort(pools, axis=1).astype(np.int32)
    return space.backend.nearest(queries, space.rows, NEIGHBOURS, dot=space.dot, among=among)


class _WithinBudget:
    """A `Tariff` under which a partition costs one probe, and its rows.

    The weight of the rows follows how many are scanned, so that this number meets the budget.
    """

    def __init__(self, space: Space, probing: Probing, points: Array) -> None:
        self._space = space
        self._probing = probing
        first = space.backend.xp.arange(min(_MEASURED, int((1 - _BLENDED) * len(space.queries))))
        self._measured = space.vectors(space.queries, first)
        self._budget = _BUDGET * float(self._probed(self._measured, points) @ space.shares(points))
        self._weight = _FIRST_WEIGHT
        self._steps = 0

    def costs(self, shares: Array) -> Array:
        return self._weight * shares + (1 - self._weight) / len(shares)

    def prices(self, by_costs: Array, shares: Array) -> Array:
        return self._weight * by_costs

    def follow(self, points: Array, shares: Array) -> None:
        self._steps += 1
        if self._steps % _CHECK_STEPS == 0:
            queries = self._measured[self._steps // _CHECK_STEPS % _CHECKS :: _CHECKS]
            spent = float(self._probed(queries, points) @ shares) / self._budget
            self._weight = float(np.clip(self._weight * spent**_GAIN, _LEAST_WEIGHT, 1))

    def drawn_in(self, points: Array) -> Array:
        """Spend what is left on probes: a margin takes in more centroids as they draw together."""
        best = points
        probes = self._probed(self._measured, points).sum()
        for scale in _SCALES if self._probing.margin else ():
            nearer = points * np.float32(scale)
            probed = self._probed(self._measured, nearer)
            if probed.sum() < 1.02 * probes or probed @ self._space.shares(nearer) > self._budget:
                break
            best = nearer
            probes = probed.sum()
        return best

    def _probed(self, queries: Array, points: Array) -> Array:
        """Return, for each partition, the fraction of the queries that probe it."""
        backend = self._space.backend
        xp = backend.xp
        distances = 2 * (self._space.bias(points) - backend.matmul(queries, points.T))
        distances += backend.squared_lengths(queries).astype(np.float32)[:, None]
        margin, fewest, most = self._probing
        ranked = xp.sort(distances, axis=1)[:, :most]
        limits = xp.clip(ranked[:, 0] * (1 + margin), ranked[:, :fewest][:, -1], ranked[:, -1])
        return (distances <= limits[:, None]).mean(axis=0)
