"""The gradient of the ranking loss. It is zero for most of a vector's partitions, so sparse.

`backends/_ranking.py` explains the loss, and has the same steps as array operations.
"""

import math

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    fma,
    item,
    load,
    lowest_bit,
    minimum,
    put,
    splat,
    store,
    total,
    view,
)
from aliquot.backends._cpu.kernels.top import insert
from aliquot.backends._kernels import Array
from aliquot.backends._ranking import ERROR_WEIGHT, MIN_SHARE, RAMP, TEMPERATURE


@kernel
def by_scores(
    scores: Array,
    squares: Array,
    bias: Array,
    shares: Array,
    prices: Array,
    n_neighbours: int,
    first_member: int,
    n_top: int,
    labels: Array,
    query_prices: Array,
    first: int,
    last: int,
) -> None:
    """Replace the scores of queries `[first, last)`, and of their groups, with the gradient.

    `scores` is `(groups, n, k)`, without the bias. The groups from `first_member` on are members of
    their `n_top` best partitions. `labels` gets each vector's best partition, and `query_prices`,
    `(n, k)`, each query's part in the new prices. It is padded from `k` to whole vectors, as are
    `bias`, `shares` and `prices`.
    """
    n_groups, n, k = scores.shape
    padded_k = len(shares)
    biased = np.zeros((n_groups, padded_k), np.float32)  # row 0 has the query's scores
    negated = np.empty((n_groups, n_top + 1), np.float32)  # the best scores, negated
    top = np.empty((n_groups, n_top + 1), np.int32)
    units = np.empty(n_groups)
    membership = np.empty(n_top)
    costs = np.empty(n_top)
    pushes = np.empty(padded_k, np.float32)
    for i in range(first, last):
        for group in range(n_groups):
            at = (group * n + i) * k
            for j in range(k):
                put(biased, group * padded_k + j, item(scores, at + j) - item(bias, j))
            for j in range(k):
                put(scores, at + j, 0)
            _find_top(biased, group * padded_k, k, negated, top, group * (n_top + 1), n_top)
            unit = np.float64(negated[group, n_top - 1]) - negated[group, 0]
            units[group] = unit if unit > 1e-6 * abs(negated[group, 0]) + 1e-30 else np.inf
            labels[group, i] = top[group, 0]

        for group in range(first_member, n_groups):
            # The costs of the vector's partitions go back through the softmax to its scores.
            is_neighbour = 1 <= group <= n_neighbours
            scale = 1 / (TEMPERATURE * units[group])
            membership_sum = 0.0
            cost_sum = 0.0
            for rank in range(n_top):
                j = top[group, rank]
                if is_neighbour:
                    scanned = _scanned_share(biased, shares, biased[0, j])
                    costs[rank] = math.log(scanned + MIN_SHARE) / n_neighbours
                else:
                    costs[rank] = prices[j] / (n_groups - n_neighbours - first_member)
                membership[rank] = math.exp((negated[group, 0] - negated[group, rank]) * scale)
                membership_sum += membership[rank]
                cost_sum += membership[rank] * costs[rank]
            mean_cost = cost_sum / membership_sum
            for rank in range(n_top):
                weight = membership[rank] / membership_sum * scale
                scores[group, i, top[group, rank]] += (costs[rank] - mean_cost) * weight
            home = top[group, 0]
            error = max(squares[group, i] + 2 * negated[group, 0], 0) + units[group]
            scores[group, i, home] -= ERROR_WEIGHT / error

            if is_neighbour:
                slope = np.float32(1 / (2 * RAMP * units[0]))
                _push_query(biased, shares, home, slope, n_neighbours, pushes, query_prices, i)
                for j in range(k):
                    put(scores, i * k + j, item(scores, i * k + j) + item(pushes, j))


@helper
def _find_top(
    scores: Array, at: int, k: int, negated: Array, top: Array, slot: int, n_top: int
) -> None:
    """Write the best of `scores[at : at + k]` to `negated`, and their numbers to `top`."""
    for rank in range(n_top):
        put(negated, slot + rank, np.inf)
        put(top, slot + rank, rank)
    limit = splat(np.float32(-np.inf))
    for low in range(0, k, LANES):
        lanes = limit <= load(scores, at + low)
        while lanes:
            j = low + lowest_bit(lanes)
            lanes &= lanes - 1
            if j < k:
                insert(negated, top, slot, n_top, -item(scores, at + j), j)
        limit = splat(-item(negated, slot + n_top - 1))


@helper
def _scanned_share(query_scores: Array, shares: Array, score: float) -> float:
    """Return the share of the rows in partitions of at least this score."""
    zero = splat(np.float32(0))
    sums = zero
    for j in range(0, len(shares), LANES):
        lead = load(query_scores, j) - splat(score) + zero  # adding zero turns -0.0 into 0.0
        is_behind = view(lead, np.int32) >> splat(np.int32(31))
        kept = view(load(shares, j), np.int32) & (is_behind - splat(np.int32(1)))
        sums = sums + view(kept, np.float32)
    share: float = total(sums)
    return share


@helper
def _push_query(
    query_scores: Array,
    shares: Array,
    home: int,
    slope: np.float32,
    n_neighbours: int,
    pushes: Array,
    query_prices: Array,
    query: int,
) -> None:
    """Write to `pushes` the gradient by a query's scores, for a neighbour in partition `home`.

    Also add the neighbour's part to the query's row of `query_prices`.
    """
    padded_k = len(shares)
    zero = splat(np.float32(0))
    half = splat(np.float32(0.5))

    # First `pushes` holds how surely each partition is probed before the home, from 0 to 1.
    scanned = zero
    for j in range(0, padded_k, LANES):
        lead = (load(query_scores, j) - splat(query_scores[0, home])) * splat(slope)
        probed_before = half - minimum(zero - minimum(lead, half), half)
        store(pushes, j, probed_before)
        scanned = fma(probed_before, load(shares, j), scanned)
    pushes[home] = 1  # the sum has counted only half of the home
    weight = np.float32(1 / ((total(scanned) + shares[home] / 2 + MIN_SHARE) * n_neighbours))

    for j in range(padded_k):
        before = item(pushes, j)
        at = query * padded_k + j
        put(query_prices, at, item(query_prices, at) + before * weight)
        is_on_ramp = np.float32((before > 0) & (before < 1))
        put(pushes, j, is_on_ramp * item(shares, j) * weight * slope)
    sums = zero
    for j in range(0, padded_k, LANES):
        sums = sums + load(pushes, j)
    pushes[home] = -total(sums)


@kernel
def by_points(
    weights: Array, vectors: Array, gradient: Array, sums: Array, first: int, last: int
) -> None:
    """Add `weights.T @ vectors` to `gradient[first:last]`, and each column's weights to `sums`.

    `weights` is `(n, k)` and mostly zero, and its zeros are skipped. Sixteen centroids are done at
    a time, so that their gradients stay in the cache.
    """
    n, k = weights.shape
    dim = vectors.shape[1]
    for low in range(first, last, LANES):
        width = min(LANES, last - low)
        for row in range(n):
            lanes = 2**width - 1
            if row * k + low + LANES <= n * k:
                values = load(weights, row * k + low)
                zero = splat(np.float32(0))
                lanes &= ~((values <= zero) & (zero <= values))
            while lanes:
                j = low + lowest_bit(lanes)
                lanes &= lanes - 1
                weight = item(weights, row * k + j)
                sums[j] += weight
                whole = dim - dim % LANES
                for i in range(0, whole, LANES):
                    at = j * dim + i
                    x = load(vectors, row * dim + i)
                    store(gradient, at, fma(x, splat(weight), load(gradient, at)))
                for i in range(whole, dim):
                    gradient[j, i] += weight * vectors[row, i]
