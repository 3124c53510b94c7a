"""What the splits of a node on one column are worth."""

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
from aliquot._trees.pairs import by_pair_type, load_sides, unpack
from aliquot._trees.params import TreeParams
from aliquot._trees.places import bounds_of, histogram_of
from aliquot._trees.state import Bounds, Grower
from aliquot._trees.tree import Node
from aliquot._trees.weights import bounded_weight, leaf_score, least_cover

NO_MISSING = -1

_LARGEST = np.finfo(np.float32).max
_SMALLEST = np.finfo(np.float32).tiny


class Parent(NamedTuple):
    """The node whose splits are being scored."""

    totals: Any
    """Its histogram, in which each output's part starts with its total."""
    bounds: Any
    is_plain: bool
    """Whether it has one output, and `reg_lambda` is all that holds back a weight."""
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
    """Where `sides` has the sum of all present values, or `NO_MISSING` if no others join a side."""
    direction: int
    """1 if a side must not outweigh the other, -1 for the reverse, and else 0."""


@helper
def parent_of(grower: Any, node: int, thread: int) -> Parent:
    params = grower.params
    has_limits = params.reg_alpha or params.max_delta_step or address_of(params.directions)
    gains = pointer_to(grower.scratch + thread * grower.scratch_size, np.float32)
    is_plain = grower.n_outputs == 1 and not has_limits
    return Parent(histogram_of(grower, node), bounds_of(grower, node), is_plain, gains)


@helper
def sums_in(grower: Grower, pair: Any) -> tuple[float, float]:
    """Return the gradient and the hessian that a pair stands for."""
    grad, hess = unpack(pair)
    return grad * grower.grad_unit, hess * grower.hess_unit


@helper
def weigh_parent(grower: Grower, parent: Parent) -> float:
    """Set the weights that a node's splits are compared with, and return its cover."""
    cover = 0.0
    for output in range(grower.n_outputs):
        bounds = parent.bounds[output]
        grad, hess = sums_in(grower, parent.totals[output * grower.layout.size])
        bounds.weight = bounds.pooled = bounded_weight(grower.params, bounds, grad, hess)
        if grower.n_outputs > 1:  # two leaves of one weight pay the penalties twice
            bounds.pooled = bounded_weight(grower.params, bounds, grad / 2, hess / 2)
        cover += hess
    return cover


@helper
def _missing_pair(total: Any, splits: Splits, output: int) -> Any:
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


def _fixed_point_gains(unused: Any, splits: Splits, parent: Parent, grower: Grower) -> Any:
    """Sixteen splits are scored at once, in float32.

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
    curvature = hess + splat(params.reg_lambda)
    residual = fma(splat(weight), curvature, grad)
    return residual * (residual / curvature)


@routine
def _limited_gains(splits: Splits, parent: Parent, grower: Grower) -> Any:
    """This is `_fixed_point_gains` for any limits on the weights, and any number of outputs."""
    params = grower.params
    grad_unit = splat(grower.grad_unit)
    hess_unit = splat(grower.hess_unit)
    min_cover = splat(max(np.float32(least_cover(grower)), _SMALLEST))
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
            own = _bounded_weights(params, bounds, grad, hess)
            other = _bounded_weights(params, bounds, other_grad, other_hess)
            if splits.direction:
                is_ordered = (own - other) * splat(np.float32(splits.direction)) <= zero
                own = where(is_ordered, own, splat(bounds.pooled))
                other = where(is_ordered, other, splat(bounds.pooled))
            size = abs(bounds.weight)
            gain += _scores(params, bounds.weight, own, grad, hess)
            gain += _scores(params, bounds.weight, other, other_grad, other_hess)
            gain = gain - splat(
                np.float32((params.reg_lambda * size + 2 * params.gain_alpha) * size)
            )
            cover += hess
            other_cover += other_hess
        is_heavy = min_cover <= minimum(cover, other_cover)
        best = maximum(best, _store_gains(gain, is_heavy, at, splits.size, parent.gains))
    return greatest(best)


@helper
def _bounded_weights(params: TreeParams, bounds: Bounds, grad: Any, hess: Any) -> Any:
    """This is `bounded_weight` for sixteen leaves."""
    zero = splat(np.float32(0))
    least_hess = splat(max(params.min_output_hessian, _SMALLEST))
    pull = where(least_hess <= hess, maximum(absolute(grad) - splat(params.reg_alpha), zero), zero)
    curvature = maximum(hess, least_hess) + splat(params.reg_lambda)
    size = minimum(pull / curvature, splat(params.max_delta_step or _LARGEST))
    weight = where(grad <= zero, size, zero - size)
    return minimum(maximum(weight, splat(bounds.lower)), splat(bounds.upper))


@helper
def _scores(params: TreeParams, parent_weight: Any, weights: Any, grad: Any, hess: Any) -> Any:
    start = splat(parent_weight)
    slope = fma(start + weights, hess + splat(params.reg_lambda), grad + grad)
    alpha = splat(params.gain_alpha)
    return (start - weights) * slope + (alpha + alpha) * (absolute(start) - absolute(weights))


def _floating_point_gains(unused: Any, splits: Splits, parent: Parent, grower: Grower) -> Any:
    """Beside a huge row's score, float32 would round the gains of the others away."""
    params = grower.params
    best = np.float32(0)
    for at in range(splits.size):
        gain = cover = other_cover = 0.0
        for output in range(grower.n_outputs):
            total = parent.totals[output * grower.layout.size]
            side = splits.sides[output * splits.stride + at] + _missing_pair(total, splits, output)
            rest = total - side
            start = bounded_weight(params, parent.bounds[output], total.real, total.imag)
            own, other = _child_weights(grower, parent, splits, at, output)
            gain += leaf_score(params, own, side.real, side.imag)
            gain -= leaf_score(params, start, total.real, total.imag)
            gain += leaf_score(params, other, rest.real, rest.imag)
            cover += side.imag
            other_cover += rest.imag
        is_allowed = min(cover, other_cover) >= max(least_cover(grower), float(_SMALLEST))
        parent.gains[at] = min(gain, _LARGEST) if is_allowed and gain > 0 else 0.0
        best = max(best, parent.gains[at])
    return best


_gains = by_pair_type(_fixed_point_gains, _floating_point_gains)


@helper
def score_splits(grower: Grower, parent: Parent, splits: Splits) -> Any:
    """Write the gain of each split, and return the best, or else 0."""
    return _gains(zero_of(splits.sides), splits, parent, grower)


@helper
def _child_weights(
    grower: Grower, parent: Parent, splits: Splits, place: int, output: int
) -> tuple[float, float]:
    """Return the weights of one split's side and of its other side."""
    bounds = parent.bounds[output]
    total = parent.totals[output * grower.layout.size]
    side = splits.sides[output * splits.stride + place] + _missing_pair(total, splits, output)
    grad, hess = sums_in(grower, side)
    own = bounded_weight(grower.params, bounds, grad, hess)
    grad, hess = sums_in(grower, total - side)
    other = bounded_weight(grower.params, bounds, grad, hess)
    if (own - other) * splits.direction > 0:
        return float(bounds.pooled), float(bounds.pooled)
    return own, other


@helper
def is_side_heavier(parent: Parent, splits: Splits, place: int) -> bool:
    """Return whether a split's side has more than half the hessians of the first output."""
    total = parent.totals[0]
    _, hess = unpack(splits.sides[place] + _missing_pair(total, splits, 0))
    return 2 * hess > unpack(total)[1]  # type: ignore[no-any-return]


@routine
def set_middles(grower: Grower, parent: Parent, splits: Splits, place: int) -> None:
    """Note where a constrained split parts the bounds of its children."""
    for output in range(grower.n_outputs):
        own, other = _child_weights(grower, parent, splits, place, output)
        parent.bounds[output].middle = (own + other) / 2


@helper
def first_place(gains: Any, best: Any) -> int:
    """Return where `best` first occurs among gains, of which it is the greatest."""
    at = 0
    while not splat(best) <= load(gains, at):
        at += LANES
    return at + lowest_bit(splat(best) <= load(gains, at))  # type: ignore[no-any-return]


@helper
def improves(node: Node, gain: Any, column: int) -> bool:
    """Return whether a split beats a node's best so far. In a tie the lower column wins."""
    return gain > 0 and (gain > node.gain or (gain == node.gain and column < node.column))
