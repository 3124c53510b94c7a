"""Choosing the rows that a tree's splits are searched on.

Rows are drawn by minimal variance sampling (Ibragimov and Gusev, 2019): a row's probability is its
score over a threshold, and its pair is divided by that probability. The threshold comes from a few
thousand *pilot* rows, so choosing it takes the same time for any table.
"""

import math
from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, local_array
from aliquot._jit.vectors import (
    LANES,
    absolute,
    convert,
    load,
    maximum,
    minimum,
    splat,
    total,
    where,
)
from aliquot._trees.addressing import first_row_of, segments_of
from aliquot._trees.draws import read_pilot
from aliquot._trees.exchange import allreduce
from aliquot._trees.precision import fixed_point_loses_rows, fixed_point_unit
from aliquot._trees.state import Grower
from aliquot._trees.subsample import draw_subsample
from aliquot._trees.tree import Status

_PILOT_ROWS = 2048
_PILOT_VALUES = 2 * _PILOT_ROWS
_MIN_SAMPLE_ROWS = 4096  # a smaller sample saves next to nothing
_MAX_SHARE = 0.6  # a larger sample saves less than sending the other rows down the tree costs
_MIN_PROBABILITY = 1 / 32
_HESSIAN_SCORE = 0.25  # as a multiple of the mean absolute gradient for each unit of hessian
_ROWS_PER_SMALL_LEAF = 300  # with fewer, tables of many classes lost up to 0.4% in test loss
_BISECTIONS = 10


def subsample_and_measure(grower: Grower, block: int, thread: int) -> None:
    """Draw a block's `subsample`, and sum the magnitudes of each segment's pairs."""
    factors = grower.gradients.factors
    one = splat(np.float32(1))
    first, last = segments_of(grower, block)
    for segment in range(first, last):
        start = first_row_of(grower, segment)
        stop = first_row_of(grower, segment + 1)
        if grower.params.subsample < 1:
            draw_subsample(grower, start, stop)
        for output in range(grower.n_outputs):
            grad = grower.grad + output * grower.stride
            hess = grower.hess + output * grower.stride
            grad_sum = hess_sum = splat(0.0)
            for row in range(start, stop, LANES):
                factor = load(factors, row) if address_of(factors) else one
                grad_sum += convert(absolute(load(grad, row) * factor), np.float64)
                hess_sum += convert(absolute(load(hess, row) * factor), np.float64)
            sums = grower.magnitudes + 2 * (segment * grower.n_outputs + output)
            sums[0] = total(grad_sum)
            sums[1] = total(hess_sum)


@helper
def _greatest_magnitudes(grower: Grower) -> tuple[float, float]:
    """Return the sums of all the rows' absolute gradients and hessians, or NaN if any is NaN.

    With several outputs, each result is the greatest of the outputs' sums.
    """
    sums = grower.magnitudes
    count = 2 * grower.n_outputs
    for at in range(count, count * grower.n_segments):
        sums[at % count] += sums[at]
    allreduce(grower.matrix.shard, sums, count, True)
    grad_sum = hess_sum = 0.0
    for at in range(0, count, 2):
        if math.isnan(sums[at] + sums[at + 1]):
            return math.nan, math.nan
        grad_sum = max(grad_sum, sums[at])
        hess_sum = max(hess_sum, sums[at + 1])
    return grad_sum, hess_sum


def plan_sample(grower: Grower, task: int, thread: int) -> None:
    """Set the sample's probabilities and the pairs' units, or else the tree's status."""
    gradients = grower.gradients
    outcome = grower.forest.outcomes[grower.tree]
    grad_sum, hess_sum = _greatest_magnitudes(grower)
    if not math.isfinite(grad_sum + hess_sum):
        outcome.status = Status.NOT_FINITE.value
        return

    outcome.is_sampled = address_of(gradients.factors) != 0
    has_zeros = gradients.has_zeros or grower.params.subsample < 1
    grower.has_all_rows = not (has_zeros or outcome.is_sampled)
    grower.inverse_threshold = 0
    grower.min_probability = 1
    grower.hess_score = _HESSIAN_SCORE * grad_sum / hess_sum if hess_sum else 0.0
    grower.grad_unit = grower.hess_unit = 1
    if not grower.is_floating_point and fixed_point_loses_rows(grower, grad_sum, hess_sum):
        outcome.status = Status.NEEDS_FLOATING_POINT.value
        return

    may_sample = gradients.rate > 0 or (gradients.noise_budget > 0 and not grower.is_floating_point)
    if may_sample and grower.hess_score > 0:
        threshold = _choose_threshold(grower)
        if threshold:
            outcome.is_sampled = True
            grower.has_all_rows = False
            # A drawn row counts for `threshold` at most. This leaves room for a lucky draw.
            grad_sum += 32 * threshold
            hess_sum += 32 * threshold / grower.hess_score
    if not grower.is_floating_point:
        grower.grad_unit = fixed_point_unit(grad_sum)
        grower.hess_unit = fixed_point_unit(hess_sum)


@helper
def _choose_threshold(grower: Grower) -> float:
    """Set the probabilities, and return their threshold, or 0 if a sample would not pay."""
    rate = grower.gradients.rate
    min_share = rate if rate else _MIN_SAMPLE_ROWS / grower.matrix.shard.n_all_rows
    if not rate and min_share > _MAX_SHARE:
        return 0.0
    scores = local_array(_PILOT_VALUES, np.float32)
    largest = _score_pilot(grower, scores)
    if not largest > 1e-30:
        return 0.0
    budget = np.inf if rate else _variance_budget(grower, scores)
    min_probability = min(_MIN_PROBABILITY, rate / 2) if rate else _MIN_PROBABILITY

    # Bisect for the logarithm of the greatest threshold whose sample is large and exact enough.
    low = math.log2(largest) - 16
    high = math.log2(largest) + 2 - math.log2(min_share)
    if grower.gradients.spares_small_leaves:
        penalty = grower.params.reg_lambda + grower.params.min_child_weight
        high = min(high, math.log2(max(penalty / _ROWS_PER_SMALL_LEAF, 1e-30)))
        low = min(low, high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        share, variance = _predict_sample(scores, math.exp2(middle), min_probability)
        if share >= min_share and variance <= budget:
            low = middle
        else:
            high = middle
    threshold = math.exp2(low)
    share, _ = _predict_sample(scores, threshold, min_probability)
    if not rate and share > _MAX_SHARE * grower.params.subsample:
        return 0.0
    grower.inverse_threshold = 1 / threshold
    grower.min_probability = min_probability
    return threshold


@helper
def _score_pilot(grower: Grower, scores: Any) -> Any:
    """Write the scores of the pilot's rows, and return the largest. It needs twice that room."""
    read_pilot(grower, _PILOT_ROWS, scores)
    largest = np.float32(0)
    for index in range(_PILOT_ROWS):
        scores[index] += grower.hess_score * scores[_PILOT_ROWS + index]
        largest = max(largest, scores[index])
    return largest


@helper
def _variance_budget(grower: Grower, scores: Any) -> float:
    """Return the variance that sampling may add to the pilot's sum."""
    # An outlier would inflate the budget, but it lies in only one half of the pilot.
    first_half = second_half = 0.0
    for index in range(_PILOT_ROWS // 2):
        first_half += np.float64(scores[index]) ** 2
        second_half += np.float64(scores[_PILOT_ROWS // 2 + index]) ** 2
    return grower.gradients.noise_budget * 2 * min(first_half, second_half)


@helper
def _predict_sample(scores: Any, threshold: float, min_probability: float) -> tuple[float, float]:
    """Return the fraction of the pilot that would be drawn, and the variance that this adds."""
    one = splat(np.float32(1))
    zero = splat(np.float32(0))
    drawn = variance = zero
    for index in range(0, _PILOT_ROWS, LANES):
        relative = minimum(load(scores, index) * splat(np.float32(1 / threshold)), one)
        probability = maximum(relative, splat(np.float32(min_probability)))
        drawn += where(relative <= zero, zero, probability)
        variance += relative * relative * (one / probability - one)
    return total(drawn) / _PILOT_ROWS, total(variance) * threshold**2
