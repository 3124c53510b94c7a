"""The gradient of the ranking loss. It is zero for most of a vector's partitions, so sparse."""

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
from aliquot.backends._base import Array
from aliquot.backends._cpu._top import insert


@helper
def _rank(scores: Array, at: int, k: int, costs: Array, top: Array, slot: int, count: int) -> None:
    """Put the `count` best of `k` scores, negated, and their numbers at `slot`."""
    for rank in range(count):
        put(costs, slot + rank, np.inf)
        put(top, slot + rank, rank)
    limit = splat(np.float32(-np.inf))
    for low in range(0, k, LANES):
        bits = limit <= load(scores, at + low)
        while bits:
            j = low + lowest_bit(bits)
            bits &= bits - 1
            if j < k:
                insert(costs, top, slot, count, -item(scores, at + j), j)
        limit = splat(-item(costs, slot + count - 1))


@helper
def _scanned(query: Array, shares: Array, score: float) -> float:
    """Return the share of the rows in partitions of at least this score."""
    sums, sign = splat(np.float32(0)), splat(np.int32(31))
    for j in range(0, len(shares), LANES):
        behind = view(load(query, j) - splat(score) + splat(np.float32(0)), np.int32) >> sign
        kept = view(load(shares, j), np.int32) & (behind - splat(np.int32(1)))
        sums = sums + view(kept, np.float32)
    found: float = total(sums)
    return found


@kernel
def by_scores(
    scores: Array,
    squares: Array,
    state: Array,
    settings: tuple[int, int, int, float, float, float, float],
    labels: Array,
    befores: Array,
    first: int,
    last: int,
) -> None:
    """Replace the scores of queries `[first, last)`, and of their groups, with the gradient.

    `state` has the biases, shares and prices. Its rows, and those of `befores`, are padded to whole
    vectors. `labels` gets each vector's partition, and `befores` each query's part in the prices.
    """
    bias, shares, prices = state[0], state[1], state[2]
    (groups, n, k), size = scores.shape, len(shares)
    drawn, first_member, count, temperature, ramp, floor, pull = settings
    biased = np.zeros((groups, size), np.float32)
    best = np.empty((groups, count + 1), np.float32)
    top = np.empty((groups, count + 1), np.int32)
    units, member, costs = np.empty(groups), np.empty(count), np.empty(count)
    before = np.empty(size, np.float32)
    zero, half = splat(np.float32(0)), splat(np.float32(0.5))
    for i in range(first, last):
        for group in range(groups):
            at = (group * n + i) * k
            for j in range(k):
                put(biased, group * size + j, item(scores, at + j) - item(bias, j))
            for j in range(k):
                put(scores, at + j, 0)
            _rank(biased, group * size, k, best, top, group * (count + 1), count)
            unit = np.float64(best[group, count - 1]) - best[group, 0]
            units[group] = unit if unit > 1e-6 * abs(best[group, 0]) + 1e-30 else np.inf
            labels[group, i] = top[group, 0]

        for group in range(first_member, groups):
            is_neighbour, whole, mean = 1 <= group <= drawn, 0.0, 0.0
            scale = 1 / (temperature * units[group])
            for rank in range(count):
                j = top[group, rank]
                costs[rank] = prices[j] / (groups - drawn - first_member)
                if is_neighbour:
                    costs[rank] = math.log(_scanned(biased, shares, biased[0, j]) + floor) / drawn
                member[rank] = math.exp((best[group, 0] - best[group, rank]) * scale)
                whole += member[rank]
                mean += member[rank] * costs[rank]
            for rank in range(count):
                weight = member[rank] / whole * scale
                scores[group, i, top[group, rank]] += (costs[rank] - mean / whole) * weight
            error = max(squares[group, i] + 2 * best[group, 0], 0) + units[group]
            scores[group, i, top[group, 0]] -= pull / error
            if not is_neighbour:
                continue

            home, slope, sums = top[group, 0], np.float32(1 / (2 * ramp * units[0])), zero
            for j in range(0, size, LANES):
                lead = (load(biased, j) - splat(biased[0, home])) * splat(slope)
                ahead = half - minimum(zero - minimum(lead, half), half)
                store(before, j, ahead)
                sums = fma(ahead, load(shares, j), sums)
            before[home] = 1
            weight = np.float32(1 / ((total(sums) + shares[home] / 2 + floor) * drawn))
            sums = zero
            for j in range(size):
                ahead = item(before, j)
                put(befores, i * size + j, item(befores, i * size + j) + ahead * weight)
                sloped = np.float32((ahead > 0) & (ahead < 1))
                put(before, j, sloped * item(shares, j) * weight * slope)
            for j in range(0, size, LANES):
                sums = sums + load(before, j)
            before[home] = -total(sums)
            for j in range(k):
                put(scores, i * k + j, item(scores, i * k + j) + item(before, j))


@kernel
def by_points(
    weights: Array, vectors: Array, gradient: Array, sums: Array, first: int, last: int
) -> None:
    """Add `weights.T @ vectors` to `gradient[first:last]`, and the weights to `sums`.

    It goes by sixteen centroids, so that their gradients stay in the cache.
    """
    (n, k), dim = weights.shape, vectors.shape[1]
    for low in range(first, last, LANES):
        width = min(LANES, last - low)
        for row in range(n):
            bits = 2**width - 1
            if row * k + low + LANES <= n * k:
                values, zero = load(weights, row * k + low), splat(np.float32(0))
                bits &= ~((values <= zero) & (zero <= values))
            while bits:
                j = low + lowest_bit(bits)
                bits &= bits - 1
                weight = item(weights, row * k + j)
                sums[j] += weight
                whole = dim - dim % LANES
                for i in range(0, whole, LANES):
                    at = j * dim + i
                    x = load(vectors, row * dim + i)
                    store(gradient, at, fma(x, splat(weight), load(gradient, at)))
                for i in range(whole, dim):
                    gradient[j, i] += weight * vectors[row, i]
