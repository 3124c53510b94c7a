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

# `benchmarks/default_search.py --ablate` shows what the steps that these set are worth.

# The effort. With fewer centroids than `_FULL_EFFORT`, the three after it shrink in proportion.
_FEWEST_ROWS = 2048
_FULL_EFFORT = 128
_QUERIES = 4096
_STEPS = 96
_POOL_ROWS = 16_384  # Each block of queries finds its neighbours among so many rows.
_BLOCKS = 8

# The examples. Queries lie in this order: filtered, plain, recentred, blended, held out.
_FILTERED = 0.3  # The fraction of the queries that have a filter.
_FILTER_QUERIES = 64  # So many queries share one filter.
_PASSING = 0.1  # The fraction of the rows that pass a filter.
_RECENTRED = 0.1  # The fraction of the queries made from rows that lack the rows' mean.
_BLENDED = 0.2  # The fraction of them that are a blend of three rows.

# The check that decides whether the trained centroids are kept.
_HELD_OUT = 512  # queries
_LEAST_GAIN = 0.001  # in their recall
_LOSS_WEIGHT = 20  # A loss of recall on either half of them counts so many times.
_OWN_PULL = 3  # A row is nearer the mean of its own cluster of n rows, by about this over n.

# The controller that holds the rows scanned to a budget, by the weight of rows in a probe's cost.
_BUDGET = 1.1  # times the rows that are scanned with the first centroids
_FIRST_WEIGHT = 0.4
_LEAST_WEIGHT = 0.02
_WEIGHT_EXPONENT = 0.6
_MEASURED = 1024  # So many queries measure the rows scanned, a part of them in each adjustment.
_MEASURED_PARTS = 4
_ADJUSTMENT_STEPS = 4
_SCALES = 0.95, 0.9  # Centroids are shrunk by these towards the middle, while the budget lasts.
_LEAST_MORE_PROBES = 1.02  # Shrinking must multiply the probes by this.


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
    """Return centroids with which held-out queries find more than with these, or else these.

    `queries` may be `None`, and rows then stand in for them.
    """
    if len(rows) < _FEWEST_ROWS or len(centroids) <= probing.fewest:
        return centroids  # there is too little to learn from, or every partition is probed anyway
    xp = backend.xp
    effort = min(len(centroids) / _FULL_EFFORT, 1) if queries is None else 1
    order = random_rows(len(rows), len(rows), seed, 0, backend)
    middle = xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    others = order
    pull = 1.0
    if queries is None:
        n_queries = min(int(effort * _QUERIES), len(rows) // 3) + _HELD_OUT
        queries = _queries_from(backend, rows[order[:n_queries]], middle)
        others = order[n_queries:]
        pull += _OWN_PULL * len(centroids) / len(rows)
    else:
        queries = queries[random_rows(len(queries), _QUERIES + _HELD_OUT, seed, 1, backend)]
    pool = min(int(effort * _POOL_ROWS), len(others))
    space = Space(backend, rows, queries, middle, dot, order[-pool:])
    neighbours = _neighbours(space, others, pool)
    examples = Examples(xp.arange(len(queries) - _HELD_OUT), neighbours, others)

    points = centroids - middle
    # k-means has seen the rows that stand in for queries, so they probe less than new ones would.
    at_first = _Search(space, probing._replace(margin=(1 + probing.margin) * pull - 1))
    search = _Search(space, probing)
    cost_model = _WithinBudget(search, _BUDGET * at_first.scanned(points))
    stream = Stream(seed, "cluster/probing")
    trained = descend(space, points, examples, cost_model, int(effort * _STEPS), stream)
    trained = cost_model.shrunk(trained)

    gains = search.recalls(trained, neighbours) - at_first.recalls(points, neighbours)
    worth = float(xp.where(gains < 0, _LOSS_WEIGHT * gains, gains).mean())
    return trained + middle if worth >= _LEAST_GAIN else centroids


def _queries_from(backend: Backend, rows: Array, middle: Array) -> Array:
    """Turn some rows, and half of the held-out ones, in place into out-of-distribution queries."""
    trained, held_out = backend.xp.split(rows, [-_HELD_OUT])
    n_blended = int(_BLENDED * len(trained))
    n_recentred = int(_RECENTRED * len(trained))
    blends = (trained[: 3 * n_blended] - middle).reshape(3, n_blended, rows.shape[1]).sum(axis=0)
    plain, recentred, blended = backend.xp.split(
        trained, [len(trained) - n_blended - n_recentred, len(trained) - n_blended]
    )
    blended[:] = middle + blends / 2
    for part in recentred, held_out[: _HELD_OUT // 2]:
        part[:] = _recentred(backend, part, plain.mean(axis=0))
    return rows


def _recentred(backend: Backend, rows: Array, mean: Array) -> Array:
    """Return queries as long as the rows, which lack the mean that the rows share.

    Every other one also has its values rotated among the columns, and points against that mean.
    """
    xp = backend.xp
    queries = rows - mean
    contrary = queries[::2]
    columns = (xp.arange(len(contrary))[:, None] + xp.arange(len(mean))) % len(mean)
    contrary[:] = xp.take_along_axis(contrary, columns, axis=1) - mean
    found = float(backend.squared_lengths(queries).sum())
    wanted = float(backend.squared_lengths(rows).sum())
    return queries * np.float32(np.sqrt(wanted / found)) if found else rows


def _neighbours(space: Space, others: Array, pool: int) -> Array:
    """Return each query's neighbours: for the first of them, among the rows that pass a filter."""
    xp = space.backend.xp
    n_trained = len(space.queries) - _HELD_OUT
    n_filters = max(int(_FILTERED * n_trained) // _FILTER_QUERIES, 1)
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
    ranked = space.backend.xp.argsort(along, axis=1, kind="stable")
    return pool[ranked[:, : int(_PASSING * len(pool))]]


def _nearest_in(space: Space, queries: Array, pools: Array) -> Array:
    """Return the neighbours of equal blocks of queries, each in its own pool."""
    xp = space.backend.xp
    blocks = xp.arange(len(queries)) * len(pools) // len(queries)
    among = blocks.astype(np.int32), xp.sort(pools, axis=1).astype(np.int32)
    return space.backend.nearest(queries, space.rows, NEIGHBOURS, dot=space.dot, among=among)


class _Search(NamedTuple):
    """The search that is trained for, worked out from the centroids."""

    space: Space
    probing: Probing

    def probes(self, queries: Array, points: Array) -> Array:
        """Return whether each query probes each partition."""
        backend = self.space.backend
        xp = backend.xp
        distances = 2 * (self.space.bias(points) - backend.matmul(queries, points.T))
        distances += backend.squared_lengths(queries).astype(np.float32)[:, None]
        margin, fewest, most = self.probing
        ranked = xp.sort(distances, axis=1)[:, :most]
        limits = xp.clip(ranked[:, 0] * (1 + margin), ranked[:, :fewest][:, -1], ranked[:, -1])
        return distances <= limits[:, None]

    def probed(self, queries: Array, points: Array) -> Array:
        """Return, for each partition, the fraction of the queries that probe it."""
        return self.probes(queries, points).mean(axis=0)

    def measured_queries(self) -> Array:
        """Return some of the queries that are trained on, but none that were changed."""
        space = self.space
        n_plain = int((1 - _BLENDED - _RECENTRED) * (len(space.queries) - _HELD_OUT))
        return space.vectors(space.queries, space.backend.xp.arange(min(_MEASURED, n_plain)))

    def scanned(self, points: Array) -> float:
        """Return the fraction of the rows that a query scans, on average."""
        return float(self.probed(self.measured_queries(), points) @ self.space.shares(points))

    def recalls(self, points: Array, neighbours: Array) -> Array:
        """Return the recall of each half of the held-out queries."""
        space = self.space
        xp = space.backend.xp
        held_out = xp.arange(len(space.queries))[-_HELD_OUT:]
        homes = space.labels(neighbours[held_out].reshape(-1), points).reshape(-1, NEIGHBOURS)
        probes = self.probes(space.vectors(space.queries, held_out), points)
        return xp.take_along_axis(probes, homes, axis=1).reshape(2, -1).mean(axis=1)


class _WithinBudget:
    """A `CostModel` under which a partition costs one probe, and its rows.

    The weight of the rows follows how many are scanned, so that this number meets the budget.
    """

    def __init__(self, search: _Search, budget: float) -> None:
        self._search = search
        self._budget = budget
        self._measured = search.measured_queries()
        self._weight = _FIRST_WEIGHT
        self._steps = 0

    def costs(self, shares: Array) -> Array:
        return self._weight * shares + (1 - self._weight) / len(shares)

    def share_gradient(self, cost_gradient: Array, shares: Array) -> Array:
        return self._weight * cost_gradient

    def after_step(self, points: Array, shares: Array) -> None:
        self._steps += 1
        if self._steps % _ADJUSTMENT_STEPS == 0:
            part = self._steps // _ADJUSTMENT_STEPS % _MEASURED_PARTS
            queries = self._measured[part::_MEASURED_PARTS]
            spent = float(self._search.probed(queries, points) @ shares) / self._budget
            self._weight = float(np.clip(self._weight * spent**_WEIGHT_EXPONENT, _LEAST_WEIGHT, 1))

    def shrunk(self, points: Array) -> Array:
        """Spend what is left on probes: a margin takes in more centroids as they draw together."""
        space = self._search.space
        best = points
        probes = self._search.probed(self._measured, points).sum()
        for scale in () if space.dot else _SCALES:
            nearer = points * np.float32(scale)
            probed = self._search.probed(self._measured, nearer)
            probes_more = probed.sum() >= _LEAST_MORE_PROBES * probes
            if not probes_more or probed @ space.shares(nearer) > self._budget:
                break
            best = nearer
            probes = probed.sum()
        return best
