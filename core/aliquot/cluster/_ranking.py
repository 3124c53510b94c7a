"""Training centroids for the fewest rows scanned, whatever the number of probes.

k-means knows where rows are, but not which of them queries want. In most embeddings a few rows are
the neighbours of many (hubs: Radovanović, Nanopoulos and Ivanović, 2010), and they are best put in
small partitions that are probed early. So rows stand in for queries, and their neighbours are found
by exact search of a pool of other rows.
"""

import math
from collections.abc import Callable

import numpy as np

from aliquot.backends import Array, Backend, Stream
from aliquot.cluster._descent import NEIGHBOURS, Examples, Space, descend
from aliquot.cluster._inputs import random_rows

# Each stage of training has a number of queries, and a number of steps.
_TRIAL = 1024, 20
_TRAINING = 4096, 160
_LEAST_GAIN = 0.003  # Training follows the trial only if the trial gains this much recall.
# Up to this many centroids skip the trial: they gain from training even where it shows nothing.
_FEW_CENTROIDS = 128
_POOL_ROWS_PER_CENTROID = 32
_POOL_ROWS = 16_384, 65_536  # The fewest and the most rows in a pool.
_POOL_QUERIES = 512  # This many queries share a pool.
_BALANCE = 0.5  # The weight of a penalty on squared sizes, which keeps down the largest partition.
_VALIDATION = 512  # This many queries are held out.
_COUNTED_ROWS = 16_384  # The partitions' sizes are estimated from this many rows.
_RECALL_BLOCK = 128  # Recall is measured for this many queries at a time.


def learn_ranking(
    backend: Backend,
    rows: Array,
    queries: Array,
    centroids: Array,
    dot: bool,
    seed: int,
    progress: Callable[[float], None],
) -> Array:
    """Return centroids that are better for held-out queries, or else the centroids given.

    `queries` may be `rows` itself. Where there are no hubs little is gained, so a short trial
    decides whether training follows.
    """
    xp = backend.xp
    trial_queries, _ = _TRIAL
    training_queries, _ = _TRAINING
    if len(centroids) == 1 or len(rows) - _VALIDATION < 2 * trial_queries:
        return centroids
    row_order = random_rows(len(rows), len(rows), seed, 0, backend)
    query_order = random_rows(len(queries), len(queries), seed, 0, backend)
    searched = row_order[:-_VALIDATION]
    middle = xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    space = Space(backend, rows, queries, middle, dot, row_order[-_COUNTED_ROWS:])
    pool_size = int(np.clip(_POOL_ROWS_PER_CENTROID * len(centroids), *_POOL_ROWS))
    held_out = query_order[-_VALIDATION:]
    validation = Examples(held_out, _neighbours(space, held_out, searched, pool_size), searched)

    points = centroids - middle
    best_recall = _mean_recall(space, points, validation)
    neighbours = validation.neighbours[:0]
    stages = [_TRAINING] if len(centroids) <= _FEW_CENTROIDS else [_TRIAL, _TRAINING]
    for n_queries, n_steps in stages:
        # The queries of the trial come first, and their neighbours are not searched for again.
        query_ids = query_order[:-_VALIDATION][::-1][:n_queries]
        new_neighbours = _neighbours(space, query_ids[len(neighbours) :], searched[::-1], pool_size)
        neighbours = xp.concatenate([neighbours, new_neighbours])
        examples = Examples(query_ids, neighbours, searched)
        stream = Stream(seed, "cluster/ranking", n_queries)
        trained = descend(space, points, examples, _ByRows(), n_steps, stream)
        gain = _mean_recall(space, trained, validation) - best_recall
        if gain > 0:
            points = trained
            centroids = trained + middle
            best_recall += gain
        progress(n_queries / training_queries)
        if gain < _LEAST_GAIN:
            break
    return centroids


class _ByRows:
    """A `CostModel` under which a partition costs its rows."""

    def costs(self, shares: Array) -> Array:
        return shares

    def share_gradient(self, cost_gradient: Array, shares: Array) -> Array:
        return cost_gradient + _BALANCE * len(shares) * shares

    def after_step(self, points: Array, shares: Array) -> None:
        return


def _neighbours(space: Space, query_ids: Array, searched: Array, pool_size: int) -> Array:
    """Return each query's nearest rows, other than itself.

    Each block of queries searches a pool of its own, which is the next run of `searched`.
    """
    xp = space.backend.xp
    pool_size = min(len(searched), pool_size)
    blocks = xp.arange(len(query_ids), dtype=np.int32) // _POOL_QUERIES
    n_blocks = math.ceil(len(query_ids) / _POOL_QUERIES)
    starts = xp.arange(n_blocks) * pool_size
    pools = xp.sort(searched[(starts[:, None] + xp.arange(pool_size)) % len(searched)], axis=1)
    nearest = space.backend.nearest(
        space.queries[query_ids],
        space.rows,
        NEIGHBOURS + 1,
        dot=space.dot,
        among=(blocks, pools.astype(np.int32)),
    )
    # If a query finds itself, each later neighbour moves up by one place.
    is_itself = (nearest[:, :-1] == query_ids[:, None]) & (space.queries is space.rows)
    moves_up = xp.cumsum(is_itself, axis=1) > 0
    return xp.where(moves_up, nearest[:, 1:], nearest[:, :-1]).astype(np.int64)


def _mean_recall(space: Space, points: Array, examples: Examples) -> float:
    """Return the recall, averaged over fractions of the rows scanned on a logarithmic scale."""
    backend = space.backend
    xp = backend.xp
    k = len(points)
    shares = space.shares(points)
    neighbour_labels = space.labels(examples.neighbours.reshape(-1), points).reshape(-1, NEIGHBOURS)
    # These are what a query's first, second, ... probe adds, on average.
    recall_by_rank = xp.zeros(k)
    scanned_by_rank = xp.zeros(k)
    for start in range(0, len(neighbour_labels), _RECALL_BLOCK):
        block = slice(start, start + _RECALL_BLOCK)
        queries = space.vectors(space.queries, examples.queries[block])
        probe_order = xp.argsort(space.bias(points) - backend.matmul(queries, points.T), axis=1)
        each_query = xp.arange(len(probe_order))[:, None]
        ranks = xp.empty_like(probe_order)
        ranks[each_query, probe_order] = xp.arange(k)
        neighbour_ranks = ranks[each_query, neighbour_labels[block]].reshape(-1)
        recall_by_rank += xp.bincount(neighbour_ranks, minlength=k) / neighbour_labels.size
        scanned_by_rank += shares[probe_order].sum(axis=0) / len(neighbour_labels)
    scanned = np.append(0, backend.to_host(scanned_by_rank).cumsum())
    recall = np.append(0, backend.to_host(recall_by_rank).cumsum())
    return float(np.interp(np.geomspace(1 / k, 1), scanned, recall).mean())
