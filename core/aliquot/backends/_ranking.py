"""The loss that centroids are trained on for search, and its gradient.

A query probes partitions in order of score. The loss is the logarithm of the share of the rows that
it scans before it finds a neighbour. That is made smooth twice over: a row is in its best
partitions by a softmax of its scores, and one partition is probed before another by a ramp.

Codes describe what a centroid leaves of a vector, so the logarithm of that squared error is added.
"""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends._kernels import Array

TOP = 8  # partitions that a row is in; the range of their scores is that vector's unit of score
TEMPERATURE = 0.15  # of the softmax, in units of score
RAMP = 0.4  # two partitions whose scores differ by more units are probed in a sure order
ERROR_WEIGHT = 2.0  # the weight of the squared error in the loss
MIN_SHARE = 0.01  # a share of the rows that is as good as none


class Partitions(NamedTuple):
    """A vector's score for a partition is `vector . point - bias`. All fields are float32."""

    points: Array
    """The centroids, `(k, dim)`. The other fields are `(k,)`."""
    bias: Array
    shares: Array
    """The fraction of the rows in each partition."""
    prices: Array
    """The loss's derivative by `shares`."""


class RankingGradient(NamedTuple):
    """The loss's gradient on one batch, and that batch's own estimates of shares and prices."""

    by_points: Array
    by_bias: Array
    shares: Array
    prices: Array


def gradient_by_scores(
    xp: Any,
    scores: Array,
    squares: Array,
    partitions: Partitions,
    n_neighbours: int,
    queries_are_rows: bool,
) -> tuple[Array, Array, Array]:
    """Return the loss's gradient by `scores`, and the batch's own estimates of shares and prices.

    `scores` is `(groups, n, k)`. The first group is `n` queries, each of the next `n_neighbours`
    groups has a neighbour of each query, and any further groups are random rows. `squares` has the
    vectors' squared lengths, or infinity where the squared error is not to count. Queries are
    members of partitions only if `queries_are_rows`.
    """
    n_groups, n, k = scores.shape
    shares = partitions.shares
    each_query = xp.arange(n)
    random_groups = random_row_groups(n_groups, n_neighbours, queries_are_rows)

    top = xp.argsort(-scores, axis=2, kind="stable")[:, :, :TOP]
    top_scores = xp.take_along_axis(scores, top, axis=2).astype(np.float64)
    unit, membership = _soft_membership(xp, top_scores)

    query_scores = scores[0].astype(np.float64)
    gradient = xp.zeros(scores.shape)
    costs = partitions.prices[top].astype(np.float64) / len(random_groups)
    new_prices = xp.zeros(k)
    for group in range(1, 1 + n_neighbours):
        # A neighbour should be in a partition that its query probes earlier.
        scores_of_homes = xp.take_along_axis(query_scores, top[group], axis=1)
        for rank in range(top.shape[2]):
            scanned = ((query_scores >= scores_of_homes[:, rank, None]) * shares).sum(axis=1)
            costs[group, :, rank] = xp.log(scanned + MIN_SHARE) / n_neighbours

        # The query should rank that partition higher, and those before it should be smaller.
        home = each_query, top[group, :, 0]
        lead = (query_scores - scores_of_homes[:, :1]) / (2 * RAMP * unit[0])
        probed_before = xp.clip(lead + 0.5, 0, 1)
        probed_before[home] = 1
        scanned = (probed_before * shares).sum(axis=1, keepdims=True)
        weight = 1 / ((scanned + MIN_SHARE) * n_neighbours)
        push = (xp.abs(lead) < 0.5) * shares * weight / (2 * RAMP * unit[0])
        push[home] -= push.sum(axis=1)
        gradient[0] += push
        new_prices += (probed_before * weight).mean(axis=0)

    # The costs of a vector's partitions go back through the softmax to its scores.
    costs -= (costs * membership).sum(axis=2, keepdims=True)
    costs *= membership / (TEMPERATURE * unit)
    squared_errors = xp.maximum(squares - 2 * top_scores[:, :, 0], 0)
    costs[:, :, 0] -= ERROR_WEIGHT / (squared_errors + unit[:, :, 0])
    costs[0] *= queries_are_rows
    gradient[xp.arange(n_groups)[:, None, None], each_query[:, None], top] += costs

    labels = top[xp.asarray(random_groups)][:, :, 0].reshape(-1)
    new_shares = xp.bincount(labels, minlength=k) / len(labels)
    return gradient.astype(np.float32), new_shares, new_prices


def random_row_groups(n_groups: int, n_neighbours: int, queries_are_rows: bool) -> list[int]:
    """Return the groups of a batch that are a random sample of the rows, as neighbours are not."""
    others = list(range(1 + n_neighbours, n_groups))
    return [0, *others] if queries_are_rows else others


def _soft_membership(xp: Any, top_scores: Array) -> tuple[Array, Array]:
    """Return each vector's unit of score, and the softmax of its best scores in that unit."""
    best = top_scores[:, :, :1]
    unit = best - top_scores[:, :, -1:]
    unit = xp.where(unit > 1e-6 * xp.abs(best) + 1e-30, unit, np.inf)
    membership = xp.exp((top_scores - best) / (TEMPERATURE * unit))
    membership /= membership.sum(axis=2, keepdims=True)
    return unit, membership
