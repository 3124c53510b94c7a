"""What leaves and splits are worth, by XGBoost's formulas."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import pointer_to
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
from aliquot._trees.places import histogram_of
from aliquot._trees.state import Grower
from aliquot._trees.tree import Node

_LARGEST = np.finfo(np.float32).max
_SMALLEST = np.finfo(np.float32).tiny


@helper
def leaf_weight(params: TreeParams, grad: float, hess: float) -> float:
    """Return the value that fits rows with these sums best."""
    if hess <= 0:
        return 0.0
    size = max(abs(grad) - params.reg_alpha, 0.0) / (hess + params.reg_lambda)
    if params.max_delta_step:
        size = min(size, params.max_delta_step)
    return float(-size if grad > 0 else size)


@helper
def leaf_score(params: TreeParams, grad: float, hess: float) -> float:
    """Return twice the loss that a leaf of rows with these sums saves."""
    size = abs(leaf_weight(params, grad, hess))
    pull = abs(grad) - params.reg_alpha
    return size * (2 * pull - (hess + params.reg_lambda) * size)  # type: ignore[no-any-return]


@helper
def _scores_beyond(params: TreeParams, weight: Any, grad: Any, hess: Any) -> Any:
    """Return what sixteen leaves would save if they started from their parent's `weight`.

    Two children's such scores exceed their split's gain by the penalty on one leaf of that weight.
    That takes no difference of large scores, which float32 would ruin.
    """
    curvature = hess + splat(params.reg_lambda)
    alpha = splat(params.reg_alpha)
    zero = splat(np.float32(0))
    pull = maximum(absolute(grad) - alpha, zero)
    size = minimum(pull / curvature, splat(params.max_delta_step or _LARGEST))
    own = where(grad <= zero, size, zero - size)
    start = splat(weight)
    slope = fma(start + own, curvature, grad + grad)
    return (start - own) * slope + (alpha + alpha) * (absolute(start) - size)


@helper
def _plain_scores_beyond(params: TreeParams, weight: Any, grad: Any, hess: Any) -> Any:
    """This is `_scores_beyond` without `reg_alpha` and `max_delta_step`."""
    curvature = hess + splat(params.reg_lambda)
    residual = fma(splat(weight), curvature, grad)
    return residual * (residual / curvature)


class Parent(NamedTuple):
    """The node whose splits are being scored."""

    total: Any
    weight: Any
    score: float
    gains: Any
    """Room for the gain of each split of one column."""


@helper
def parent_of(grower: Any, node: int, thread: int) -> Parent:
    total = histogram_of(grower, node)[0]
    grad, hess = unpack(total)
    grad *= grower.grad_unit
    hess *= grower.hess_unit
    weight = np.float32(leaf_weight(grower.params, grad, hess))
    score = leaf_score(grower.params, grad, hess)
    room = grower.scratch + thread * grower.scratch_size
    return Parent(total, weight, score, pointer_to(room, np.float32))


def _fixed_point_gains(extra: Any, sums: Any, count: int, parent: Parent, grower: Grower) -> Any:
    """Sixteen splits are scored at once, in float32."""
    params = grower.params
    grad_unit = splat(grower.grad_unit)
    hess_unit = splat(grower.hess_unit)
    min_hess = splat(max(params.min_child_weight, _SMALLEST))
    has_only_lambda = params.reg_alpha == 0 and params.max_delta_step == 0
    weight = parent.weight
    cost = splat(np.float32((params.reg_lambda * abs(weight) + 2 * params.reg_alpha) * abs(weight)))
    best = zero = splat(np.float32(0))
    for at in range(0, count, LANES):
        grad, hess, other_grad, other_hess = load_sides(parent.total, sums, at, extra)
        hess *= hess_unit
        other_hess *= hess_unit
        if has_only_lambda:
            score = _plain_scores_beyond(params, weight, grad * grad_unit, hess)
            score += _plain_scores_beyond(params, weight, other_grad * grad_unit, other_hess)
        else:
            score = _scores_beyond(params, weight, grad * grad_unit, hess)
            score += _scores_beyond(params, weight, other_grad * grad_unit, other_hess)
        gain = where(min_hess <= minimum(hess, other_hess), score - cost, zero)
        gain = where(gain <= splat(_LARGEST), gain, zero)
        if at + LANES > count:
            gain = where(counting(np.int32(at)) <= splat(np.int32(count - 1)), gain, zero)
        store(parent.gains, at, gain)
        best = maximum(best, gain)
    return greatest(best)


def _floating_point_gains(extra: Any, sums: Any, count: int, parent: Parent, grower: Grower) -> Any:
    """Beside a huge row's score, float32 would round the gains of the others away."""
    params = grower.params
    gains = parent.gains
    best = np.float32(0)
    for at in range(count):
        side = sums[at] + extra
        other = parent.total - side
        gain = leaf_score(params, side.real, side.imag) - parent.score
        gain += leaf_score(params, other.real, other.imag)
        is_allowed = min(side.imag, other.imag) >= max(params.min_child_weight, _SMALLEST)
        gains[at] = min(gain, _LARGEST) if is_allowed and gain > 0 else 0.0
        best = max(best, gains[at])
    return best


score_splits = by_pair_type(_fixed_point_gains, _floating_point_gains)
"""`score_splits(extra, sums, count, parent, grower)` returns the best gain, or else 0.

It writes the gains of the `count` splits that put `sums[i] + extra` on one side.
"""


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
    return gain > node.gain or (gain == node.gain and column < node.column)
