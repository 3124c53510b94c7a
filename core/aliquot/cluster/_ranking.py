"""Training centroids for the fewest rows scanned, whatever the number of probes.

k-means knows where rows are, but not which of them queries want. In most embeddings a few rows are
the neighbours of many (hubs: Radovanović, Nanopoulos and Ivanović, 2010), and they are best put in
small partitions that are probed early. So rows stand in for queries, and their neighbours are found
by exact search of a pool of other rows.
"""

from collections.abc import Callable

import numpy as np

from aliquot.backends import Array, Backend, Stream
from aliquot.cluster._descent import NEIGHBOURS, Examples, Space, descend
from aliquot.cluster._inputs import random_rows

_TRIAL = 1024, 20  # queries, and steps
_TRAINING = 4096, 160
_LEAST_GAIN = 0.003  # in recall, for training to follow the trial
_FEW_CENTROIDS = 128  # these gain from training even where a trial shows nothing, so have none
_POOL_RATE = 32  # rows for each centroid
_POOL_ROWS = 16_384, 65_536  # their bounds in all
_POOL_QUERIES = 512
_BALANCE = 0.5  # the weight of a penalty on squared sizes, which keeps down the largest
_VALIDATION = 512  # queries
_COUNTED = 16_384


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
    xp = backend.xp
    if len(centroids) == 1 or len(rows) - _VALIDATION < 2 * _TRIAL[0]:
        return centroids
    row_order = random_rows(len(rows), len(rows), seed, 0, backend)
    query_order = random_rows(len(asked), len(asked), seed, 0, backend)
    known = row_order[:-_VALIDATION]
    middle = xp.zeros_like(rows[0]) if dot else xp.median(centroids, axis=0)
    space = Space(backend, rows, asked, middle, dot, row_order[-_COUNTED:])
    pool = int(np.clip(_POOL_RATE * len(centroids), *_POOL_ROWS))
    held_out = query_order[-_VALIDATION:]
    validation = Examples(held_out, _neighbours(space, held_out, known, pool), known)

    points = centroids - middle
    best = _mean_recall(space, points, validation)
    neighbours = validation.neighbours[:0]
    for size, steps in [_TRAINING] if len(centroids) <= _FEW_CENTROIDS else [_TRIAL, _TRAINING]:
        queries = query_order[:-_VALIDATION][::-1][:size]
        found = _neighbours(space, queries[len(neighbours) :], known[::-1], pool)
        neighbours = xp.concatenate([neighbours, found])
        examples = Examples(queries, neighbours, known)
        stream = Stream(seed, "cluster/ranking", size)
        trained = descend(space, points, examples, _ByRows(), steps, stream)
        gain = _mean_recall(space, trained, validation) - best
        if gain > 0:
            points = trained
            centroids = trained + middle
            best += gain
        progress(size / _TRAINING[0])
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


def _neighbours(space: Space, queries: Array, among: Array, pool: int) -> Array:
    """Return each query's neighbours but itself. Each block of them has a fresh pool."""
    xp = space.backend.xp
    pool = min(len(among), pool)
    blocks = xp.arange(len(queries), dtype=np.int32) // _POOL_QUERIES
    starts = xp.arange(-(-len(queries) // _POOL_QUERIES)) * pool
    pools = xp.sort(among[(starts[:, None] + xp.arange(pool)) % len(among)], axis=1)
    near = space.backend.nearest(
        space.queries[queries],
        space.rows,
        NEIGHBOURS + 1,
        dot=space.dot,
        among=(blocks, pools.astype(np.int32)),
    )
    is_own = (near[:, :-1] == queries[:, None]) & (space.queries is space.rows)
    return xp.where(xp.cumsum(is_own, axis=1) > 0, near[:, 1:], near[:, :-1]).astype(np.int64)


def _mean_recall(space: Space, points: Array, examples: Examples) -> float:
    """Return the mean recall over shares scanned, spaced evenly on a logarithmic scale."""
    backend = space.backend
    xp = backend.xp
    k = len(points)
    shares = space.shares(points)
    homes = space.labels(examples.neighbours.reshape(-1), points).reshape(-1, NEIGHBOURS)
    found = xp.zeros(k)
    scanned = xp.zeros(k)
    for block in (slice(low, low + 128) for low in range(0, len(homes), 128)):
        asked = space.vectors(space.queries, examples.queries[block])
        order = xp.argsort(space.bias(points) - backend.matmul(asked, points.T), axis=1)
        each = xp.arange(len(order))[:, None]
        ranks = xp.empty_like(order)
        ranks[each, order] = xp.arange(k)
        found += xp.bincount(ranks[each, homes[block]].reshape(-1), minlength=k) / homes.size
        scanned += shares[order].sum(axis=0) / len(homes)
    scanned, found = (np.append(0, backend.to_host(each).cumsum()) for each in (scanned, found))
    return float(np.interp(np.geomspace(1 / k, 1), scanned, found).mean())
