"""The loss that centroids are trained on for search, and its gradient.

A query probes partitions in order of score. The loss is the logarithm of the share of the rows that
it scans before it finds a neighbour. That is made smooth twice over: a row is in its best
partitions by a softmax of its scores, and one partition is probed before another by a ramp.

Codes describe what a centroid leaves of a vector, so the logarithm of that squared error is added.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any

TOP = 8  # partitions that a row is in; the range of their scores is that vector's unit of score
TEMPERATURE = 0.15
RAMP = 0.4  # two partitions whose scores differ by more are probed in a sure order
PULL = 2.0  # the weight of the squared error
FLOOR = 0.01  # a share of the rows that is as good as none


class Partitions(NamedTuple):
    """A vector's score for a partition is `vector . point - bias`. All are float32."""

    points: Array
    """`(k, dim)`; the other fields are `(k,)`."""
    bias: Array
    shares: Array
    """Of the rows."""
    prices: Array
    """The loss's derivative by `shares`."""


def ranking_gradient(
    xp: Any, scores: Array, squares: Array, shares: Array, prices: Array, drawn: int, are_rows: bool
) -> tuple[Array, Array, Array]:
    """Return the loss's gradient by `scores`, and the batch's own estimates of shares and prices.

    `scores` is `(groups, n, k)`: of `n` queries, then `drawn` neighbours of each, then any rows.
    `squares` has their squared lengths, or infinity where the squared error is not to count.
    Unless the queries `are_rows`, they are in no partition.
    """
    groups, n, k = scores.shape
    each, plain = xp.arange(n), xp.asarray([*[0] * are_rows, *range(1 + drawn, groups)])
    top = xp.argsort(-scores, axis=2, kind="stable")[:, :, :TOP]
    best = xp.take_along_axis(scores, top, axis=2).astype(np.float64)
    unit = best[:, :, :1] - best[:, :, -1:]
    unit = xp.where(unit > 1e-6 * xp.abs(best[:, :, :1]) + 1e-30, unit, np.inf)
    member = xp.exp((best - best[:, :, :1]) / (TEMPERATURE * unit))
    member /= member.sum(axis=2, keepdims=True)

    query, gradient = scores[0].astype(np.float64), xp.zeros(scores.shape)
    costs, new_prices = prices[top].astype(np.float64) / len(plain), xp.zeros(k)
    for group in range(1, 1 + drawn):
        # A neighbour should be in a partition that its query probes earlier.
        own = xp.take_along_axis(query, top[group], axis=1)
        for rank in range(top.shape[2]):
            scanned = ((query >= own[:, rank, None]) * shares).sum(axis=1)
            costs[group, :, rank] = xp.log(scanned + FLOOR) / drawn
        # The query should rank that partition higher, and those before it should be smaller.
        lead, home = (query - own[:, :1]) / (2 * RAMP * unit[0]), (each, top[group, :, 0])
        before = xp.clip(lead + 0.5, 0, 1)
        before[home] = 1
        weight = 1 / (((before * shares).sum(axis=1, keepdims=True) + FLOOR) * drawn)
        push = (xp.abs(lead) < 0.5) * shares * weight / (2 * RAMP * unit[0])
        push[home] -= push.sum(axis=1)
        gradient[0] += push
        new_prices += (before * weight).mean(axis=0)

    costs -= (costs * member).sum(axis=2, keepdims=True)
    costs *= member / (TEMPERATURE * unit)
    costs[:, :, 0] -= PULL / (xp.maximum(squares - 2 * best[:, :, 0], 0) + unit[:, :, 0])
    costs[0] *= are_rows
    gradient[xp.arange(groups)[:, None, None], each[:, None], top] += costs
    counts = xp.bincount(top[plain][:, :, 0].reshape(-1), minlength=k)
    return gradient.astype(np.float32), counts / (len(plain) * n), new_prices
