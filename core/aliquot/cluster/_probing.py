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

# `benchmarks/default_search.py --ablate` shows what the steps behind these constants are worth.

_FEWEST_ROWS = 2048  # With fewer rows, there is too little to learn from.

# The effort. With fewer centroids than `_FULL_EFFORT`, the next three shrink in proportion.
_FULL_EFFORT = 128
_QUERIES = 4096
_STEPS = 96
_POOL_ROWS = 16_384  # Each block of queries finds its neighbours among this many rows.
_BLOCKS = 8  # The queries without a filter form this many blocks.

# The examples. Queries lie in this order: filtered, plain, recentred, blended, held out.
_FILTERED = 0.3  # The fraction of the queries that have a filter.
_FILTER_QUERIES = 64  # This many queries share one filter.
_PASSING = 0.1  # The fraction of the rows that pass a filter.
_RECENTRED = 0.1  # The fraction of the queries made from rows that lack the rows' mean.
_BLENDED = 0.2  # The fraction of the queries that are a blend of three rows.

# The check that decides whether the trained centroids are kept.
_HELD_OUT = 512  # This many queries are held out.
_LEAST_GAIN = 0.001  # The recall of the held-out queries must rise by this much.
_LOSS_WEIGHT = 20  # A loss of recall on either half of those queries counts this many times.
_OWN_PULL = 3  # A row is nearer the mean of its own cluster of n rows, by about this over n.

# The controller that holds the rows scanned to a budget, by the weight of rows in a probe's cost.
_BUDGET = 1.1  # A search may scan this many times the rows that it does with the first centroids.
_FIRST_WEIGHT = 0.4
_LEAST_WEIGHT = 0.02
_WEIGHT_EXPONENT = 0.6
_MEASURED = 1024  # This many queries measure the rows scanned, one part in each adjustment.
_MEASURED_PARTS = 4
_ADJUSTMENT_STEPS = 4  # The weight is adjusted once in this many steps.
_SCALES = 0.95, 0.9  # Centroids are shrunk by these towards the middle, while the budget lasts.
_LEAST_MORE_PROBES = 1.02  # Shrinking must multiply the probes by this.


class Probing(NamedTuple):
    """A search probes each centroid within `1 + margin` times the least squared distance."""

    margin: float
    fewest: int
    """The fewest partitions that are probed, whatever the margin."""
    most: int
    """The most partitions that are probed."""


def learn_for_probing(
    backend: Backend,
    rows: Array,
    queries: Array,
    centroids: Array,
    dot: bool,
    probing: Probing,
    seed: int,
) -> Array:
    """Return centroids that give held-out queries more recall, or else the centroids given.

    `queries` may be `None`, and rows then stand in for them.
    """
    probes_everything = len(centroids) <= probing.fewest
    if len(rows) < _FEWEST_ROWS or probes_everything:
        return centroids
    xp = backend.xp
    effort = min(len(centroids) / _FULL_EFFORT, 1) if queries is None else 1
    order = random_rows(len(rows), len(rows), seed, 0, backend)
    middle = xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    searched = order
    pull = 1.0
    if queries is None:
        n_queries = min(int(effort * _QUERIES), len(rows) // 3) + _HELD_OUT
        queries = _queries_from(backend, rows[order[:n_queries]], middle)
        searched = order[n_queries:]
        pull += _OWN_PULL * len(centroids) / len(rows)
    else:
        queries = queries[random_rows(len(queries), _QUERIES + _HELD_OUT, seed, 1, backend)]
    pool_size = min(int(effort * _POOL_ROWS), len(searched))
    space = Space(backend, rows, queries, middle, dot, order[-pool_size:])
    neighbours = _neighbours(space, searched, pool_size)
    examples = Examples(xp.arange(len(queries) - _HELD_OUT), neighbours, searched)

    points = centroids - middle
    # k-means has seen the rows that stand in for queries, so they probe less than new ones would.
    baseline = _Search(space, probing._replace(margin=(1 + probing.margin) * pull - 1))
    search = _Search(space, probing)
    cost_model = _WithinBudget(search, _BUDGET * baseline.fraction_scanned(points))
    stream = Stream(seed, "cluster/probing")
    trained = descend(space, points, examples, cost_model, int(effort * _STEPS), stream)
    trained = cost_model.shrunk(trained)

    gains = search.recalls(trained, neighbours) - baseline.recalls(points, neighbours)
    net_gain = float(xp.where(gains < 0, _LOSS_WEIGHT * gains, gains).mean())
    return trained + middle if net_gain >= _LEAST_GAIN else centroids


def _queries_from(backend: Backend, rows: Array, middle: Array) -> Array:
    """Return the rows as queries, with some changed in place to lie outside their distribution.

    Those are the last of the queries that are trained on, and half of the held-out ones.
    """
    trained, held_out = backend.xp.split(rows, [-_HELD_OUT])
    n_blended = int(_BLENDED * len(trained))
    n_recentred = int(_RECENTRED * len(trained))
    n_plain = len(trained) - n_blended - n_recentred
    blends = (trained[: 3 * n_blended] - middle).reshape(3, n_blended, rows.shape[1]).sum(axis=0)
    plain, recentred, blended = backend.xp.split(trained, [n_plain, n_plain + n_recentred])
    blended[:] = middle + blends / 2
    for part in recentred, held_out[: _HELD_OUT // 2]:
        part[:] = _recentred(backend, part, plain.mean(axis=0))
    return rows


def _recentred(backend: Backend, rows: Array, mean: Array) -> Array:
    """Return queries as long as the rows, which lack the mean that the rows share.

    Every second query also has its values rotated among the columns, and points against that mean.
    """
    xp = backend.xp
    queries = rows - mean
    contrary = queries[::2]
    columns = (xp.arange(len(contrary))[:, None] + xp.arange(len(mean))) % len(mean)
    contrary[:] = xp.take_along_axis(contrary, columns, axis=1) - mean
    query_squares = float(backend.squared_lengths(queries).sum())
    row_squares = float(backend.squared_lengths(rows).sum())
    if not query_squares:
        return rows
    return queries * np.float32(np.sqrt(row_squares / query_squares))


def _neighbours(space: Space, searched: Array, pool_size: int) -> Array:
    """Return each query's neighbours. The first queries find only the rows that pass a filter."""
    xp = space.backend.xp
    n_trained = len(space.queries) - _HELD_OUT
    n_filters = max(int(_FILTERED * n_trained) // _FILTER_QUERIES, 1)
    filtered, unfiltered = xp.split(space.queries, [n_filters * _FILTER_QUERIES])
    positions = xp.arange(_BLOCKS * pool_size).reshape(_BLOCKS, pool_size) % len(searched)
    parts = (
        _nearest_in(space, filtered, _filtered_pools(space, searched[-pool_size:], n_filters)),
        _nearest_in(space, unfiltered, searched[positions]),
    )
    return xp.concatenate(parts).astype(np.int64)


def _filtered_pools(space: Space, pool: Array, count: int) -> Array:
    """Return `count` parts of a pool. Each has the rows that lie furthest in one direction."""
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
        last_required = ranked[:, :fewest][:, -1]
        last_allowed = ranked[:, -1]
        limits = xp.clip(ranked[:, 0] * (1 + margin), last_required, last_allowed)
        return distances <= limits[:, None]

    def probe_rates(self, queries: Array, points: Array) -> Array:
        """Return, for each partition, the fraction of the queries that probe it."""
        return self.probes(queries, points).mean(axis=0)

    def measured_queries(self) -> Array:
        """Return some of the queries that are trained on, but none that were changed."""
        space = self.space
        n_plain = int((1 - _BLENDED - _RECENTRED) * (len(space.queries) - _HELD_OUT))
        return space.vectors(space.queries, space.backend.xp.arange(min(_MEASURED, n_plain)))

    def fraction_scanned(self, points: Array) -> float:
        """Return the fraction of the rows that a query scans, on average."""
        return float(self.probe_rates(self.measured_queries(), points) @ self.space.shares(points))

    def recalls(self, points: Array, neighbours: Array) -> Array:
        """Return the recall of each half of the held-out queries."""
        space = self.space
        xp = space.backend.xp
        held_out = xp.arange(len(space.queries))[-_HELD_OUT:]
        labels = space.labels(neighbours[held_out].reshape(-1), points).reshape(-1, NEIGHBOURS)
        probes = self.probes(space.vectors(space.queries, held_out), points)
        return xp.take_along_axis(probes, labels, axis=1).reshape(2, -1).mean(axis=1)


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
            scanned = float(self._search.probe_rates(queries, points) @ shares)
            weight = self._weight * (scanned / self._budget) ** _WEIGHT_EXPONENT
            self._weight = float(np.clip(weight, _LEAST_WEIGHT, 1))

    def shrunk(self, points: Array) -> Array:
        """Spend the rest of the budget on probes, by drawing the centroids towards the middle.

        A search's margin takes in more of the centroids as they draw together.
        """
        space = self._search.space
        if space.dot:  # the centroids must keep unit length
            return points
        best = points
        n_probes = self._search.probe_rates(self._measured, points).sum()
        for scale in _SCALES:
            nearer = points * np.float32(scale)
            rates = self._search.probe_rates(self._measured, nearer)
            probes_more = rates.sum() >= _LEAST_MORE_PROBES * n_probes
            if not probes_more or rates @ space.shares(nearer) > self._budget:
                break
            best = nearer
            n_probes = rates.sum()
        return best
