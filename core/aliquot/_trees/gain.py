"""The gains of a node's candidate splits on one column.

A split is given by the sums of one of its *sides*. The *other* side has the rest of the node's.
"""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, pointer_to, zero_of
from aliquot._jit.vectors import (
    LANES,
    absolute,
    counting,
    fma,
    greatest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from aliquot._trees.addressing import bounds_of, histogram_of
from aliquot._trees.pairs import by_pair_type, load_sides, unpack
from aliquot._trees.params import TreeParams
from aliquot._trees.state import Bounds, Grower
from aliquot._trees.tree import Node
from aliquot._trees.weights import bounded_weight, leaf_score, min_child_cover

NO_MISSING = -1

_LARGEST = np.finfo(np.float32).max
_SMALLEST = np.finfo(np.float32).tiny


class Parent(NamedTuple):
    """The node whose splits are being scored."""

    totals: Any
    """The node's histogram, in which each output's part starts with that output's total."""
    bounds: Any
    is_plain: bool
    """Whether the tree has one output, and `reg_lambda` is the only limit on a weight."""
    gains: Any
    """Room for the gain of each split of one column."""


class Splits(NamedTuple):
    """Some ways to split a node. Each is given by the sum of the pairs on one of its sides."""

    sides: Any
    size: int
    """The number of splits."""
    stride: int
    """The distance in `sides` from one output to the next."""
    all_present: int
    """If missing values join each side, the index in `sides` of the sum of all the other values.

    Otherwise it is `NO_MISSING`.
    """
    direction: int
    """1 if a side must not outweigh the other, -1 for the reverse, and else 0."""


@helper
def parent_of(grower: Any, node_id: int, thread: int) -> Parent:
    params = grower.params
    has_limits = params.reg_alpha or params.max_delta_step or address_of(params.directions)
    gains = pointer_to(grower.scratch + thread * grower.scratch_size, np.float32)
    is_plain = grower.n_outputs == 1 and not has_limits
    return Parent(histogram_of(grower, node_id), bounds_of(grower, node_id), is_plain, gains)


@helper
def unpack_sums(grower: Grower, pair: Any) -> tuple[float, float]:
    """Return the gradient and the hessian that a pair stands for."""
    grad, hess = unpack(pair)
    return grad * grower.grad_unit, hess * grower.hess_unit


@helper
def set_parent_weights(grower: Grower, parent: Parent) -> float:
    """Set the weights that a node's splits are compared with, and return its cover."""
    cover = 0.0
    for output in range(grower.n_outputs):
        bounds = parent.bounds[output]
        grad, hess = unpack_sums(grower, parent.totals[output * grower.layout.size])
        bounds.weight = bounds.pooled = bounded_weight(grower.params, bounds, grad, hess)
        if grower.n_outputs > 1:  # two leaves of one weight pay the penalties twice
            bounds.pooled = bounded_weight(grower.params, bounds, grad / 2, hess / 2)
        cover += hess
    return cover


@helper
def _missing_pair(total: Any, splits: Splits, output: int) -> Any:
    """Return the sum of the missing values that join each side."""
    if splits.all_present == NO_MISSING:
        return zero_of(splits.sides)
    return total - splits.sides[output * splits.stride + splits.all_present]


@helper
def _store_gains(gain: Any, is_heavy: int, at: int, count: int, gains: Any) -> Any:
    """Write sixteen gains, with 0 for those that are not allowed, and return them."""
    zero = splat(np.float32(0))
    gain = where(is_heavy, gain, zero)
    gain = where(gain <= splat(_LARGEST), gain, zero)
    if at + LANES > count:
        gain = where(counting(np.int32(at)) <= splat(np.int32(count - 1)), gain, zero)
    store(gains, at, gain)
    return gain


def _fixed_point_gains(zero_pair: Any, splits: Splits, parent: Parent, grower: Grower) -> Any:
    """Do `score_splits` for fixed-point pairs, sixteen splits at once, in float32.

    A child's score is what it would save if it started from its parent's weight. Two such scores
    exceed their split's gain by the penalty on one leaf of that weight. That takes no difference of
    large scores, which float32 would ruin.
    """
    if not parent.is_plain:
        return _limited_gains(splits, parent, grower)
    params = grower.params
    total = parent.totals[0]
    missing = _missing_pair(total, splits, 0)
    grad_unit = splat(grower.grad_unit)
    hess_unit = splat(grower.hess_unit)
    min_hess = splat(max(params.min_child_weight, _SMALLEST))
    weight = parent.bounds.weight
    cost = splat(params.reg_lambda * weight * weight)
    best = splat(np.float32(0))
    for at in range(0, splits.size, LANES):
        grad, hess, other_grad, other_hess = load_sides(total, splits.sides, at, missing)
        hess *= hess_unit
        other_hess *= hess_unit
        score = _plain_scores(params, weight, grad * grad_unit, hess)
        score += _plain_scores(params, weight, other_grad * grad_unit, other_hess)
        is_heavy = min_hess <= minimum(hess, other_hess)
        best = maximum(best, _store_gains(score - cost, is_heavy, at, splits.size, parent.gains))
    return greatest(best)


@helper
def _plain_scores(params: TreeParams, weight: Any, grad: Any, hess: Any) -> Any:
    """Return the scores of sixteen children that start from their parent's `weight`."""
    curvature = hess + splat(params.reg_lambda)
    residual = fma(splat(weight), curvature, grad)
    return residual * (residual / curvature)


@routine
def _limited_gains(splits: Splits, parent: Parent, grower: Grower) -> Any:
    """Do `_fixed_point_gains` for any limits on the weights, and any number of outputs."""
    params = grower.params
    grad_unit = splat(grower.grad_unit)
    hess_unit = splat(grower.hess_unit)
    min_cover = splat(max(np.float32(min_child_cover(grower)), _SMALLEST))
    best = zero = splat(np.float32(0))
    for at in range(0, splits.size, LANES):
        gain = cover = other_cover = zero
        for output in range(grower.n_outputs):
            bounds = parent.bounds[output]
            total = parent.totals[output * grower.layout.size]
            sides = splits.sides + output * splits.stride
            missing = _missing_pair(total, splits, output)
            grad, hess, other_grad, other_hess = load_sides(total, sides, at, missing)
            grad *= grad_unit
            hess *= hess_unit
            other_grad *= grad_unit
            other_hess *= hess_unit
            side_weight = _bounded_weights(params, bounds, grad, hess)
            other_weight = _bounded_weights(params, bounds, other_grad, other_hess)
            if splits.direction:
                direction = splat(np.float32(splits.direction))
                is_ordered = (side_weight - other_weight) * direction <= zero
                side_weight = where(is_ordered, side_weight, splat(bounds.pooled))
                other_weight = where(is_ordered, other_weight, splat(bounds.pooled))
            size = abs(bounds.weight)
            gain += _scores(params, bounds.weight, side_weight, grad, hess)
            gain += _scores(params, bounds.weight, other_weight, other_grad, other_hess)
            penalty = (params.reg_lambda * size + 2 * params.gain_alpha) * size
            gain = gain - splat(np.float32(penalty))
            cover += hess
            other_cover += other_hess
        is_heavy = min_cover <= minimum(cover, other_cover)
        best = maximum(best, _store_gains(gain, is_heavy, at, splits.size, parent.gains))
    return greatest(best)


@helper
def _bounded_weights(params: TreeParams, bounds: Bounds, grad: Any, hess: Any) -> Any:
    """Return `weights.bounded_weight` for sixteen leaves at once."""
    zero = splat(np.float32(0))
    least_hess = splat(max(params.min_output_hessian, _SMALLEST))
    is_heavy = least_hess <= hess
    shrunk_grad = maximum(absolute(grad) - splat(params.reg_alpha), zero)
    shrunk_grad = where(is_heavy, shrunk_grad, zero)
    curvature = maximum(hess, least_hess) + splat(params.reg_lambda)
    size = minimum(shrunk_grad / curvature, splat(params.max_delta_step or _LARGEST))
    weight = where(grad <= zero, size, zero - size)
    return minimum(maximum(weight, splat(bounds.lower)), splat(bounds.upper))


@helper
def _scores(params: TreeParams, parent_weight: Any, weights: Any, grad: Any, hess: Any) -> Any:
    """Return twice the loss that sixteen children save by moving from their parent's weight."""
    start = splat(parent_weight)
    slope = fma(start + weights, hess + splat(params.reg_lambda), grad + grad)
    alpha = splat(params.gain_alpha)
    return (start - weights) * slope + (alpha + alpha) * (absolute(start) - absolute(weights))


def _floating_point_gains(zero_pair: Any, splits: Splits, parent: Parent, grower: Grower) -> Any:
    """Do `score_splits` for floating-point pairs, one split at a time, in float64.

    Beside the score of a row with a huge gradient, float32 would round the other rows' gains away.
    """
    params = grower.params
    best = np.float32(0)
    for at in range(splits.size):
        gain = cover = other_cover = 0.0
        for output in range(grower.n_outputs):
            total = parent.totals[output * grower.layout.size]
            side = splits.sides[output * splits.stride + at] + _missing_pair(total, splits, output)
            rest = total - side
            start = bounded_weight(params, parent.bounds[output], total.real, total.imag)
            side_weight, other_weight = _child_weights(grower, parent, splits, at, output)
            gain += leaf_score(params, side_weight, side.real, side.imag)
            gain -= leaf_score(params, start, total.real, total.imag)
            gain += leaf_score(params, other_weight, rest.real, rest.imag)
            cover += side.imag
            other_cover += rest.imag
        is_allowed = min(cover, other_cover) >= max(min_child_cover(grower), float(_SMALLEST))
        parent.gains[at] = min(gain, _LARGEST) if is_allowed and gain > 0 else 0.0
        best = max(best, parent.gains[at])
    return best


_gains = by_pair_type(_fixed_point_gains, _floating_point_gains)


@helper
def score_splits(grower: Grower, parent: Parent, splits: Splits) -> Any:
    """Write the gain of each split to `parent.gains`, and return the best, or else 0."""
    return _gains(zero_of(splits.sides), splits, parent, grower)


@helper
def _child_weights(
    grower: Grower, parent: Parent, splits: Splits, index: int, output: int
) -> tuple[float, float]:
    """Return the weights of one split's side and of its other side."""
    bounds = parent.bounds[output]
    total = parent.totals[output * grower.layout.size]
    side = splits.sides[output * splits.stride + index] + _missing_pair(total, splits, output)
    grad, hess = unpack_sums(grower, side)
    side_weight = bounded_weight(grower.params, bounds, grad, hess)
    grad, hess = unpack_sums(grower, total - side)
    other_weight = bounded_weight(grower.params, bounds, grad, hess)
    if (side_weight - other_weight) * splits.direction > 0:
        return float(bounds.pooled), float(bounds.pooled)
    return side_weight, other_weight


@helper
def is_side_heavier(parent: Parent, splits: Splits, index: int) -> bool:
    """Return whether a split's side has more than half the hessians of the first output."""
    total = parent.totals[0]
    _, hess = unpack(splits.sides[index] + _missing_pair(total, splits, 0))
    _, total_hess = unpack(total)
    return 2 * hess > total_hess  # type: ignore[no-any-return]


@routine
def set_middles(grower: Grower, parent: Parent, splits: Splits, index: int) -> None:
    """Set the bound between the children of a split that has a monotone constraint."""
    for output in range(grower.n_outputs):
        side_weight, other_weight = _child_weights(grower, parent, splits, index, output)
        parent.bounds[output].middle = (side_weight + other_weight) / 2


@helper
def index_of_best(gains: Any, best: Any) -> int:
    """Return the index of the first gain that equals `best`, which is the greatest of them."""
    at = 0
    while not splat(best) <= load(gains, at):
        at += LANES
    return at + lowest_bit(splat(best) <= load(gains, at))  # type: ignore[no-any-return]


@helper
def beats_best_split(node: Node, gain: Any, column: int) -> bool:
    """Return whether a split beats a node's best so far. In a tie the lower column wins."""
    return gain > 0 and (gain > node.gain or (gain == node.gain and column < node.column))
