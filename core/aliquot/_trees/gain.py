"""What leaves and splits are worth, by XGBoost's formulas."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import (
    LANES,
    absolute,
    counting,
    greatest,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from aliquot._trees.pairs import load_sides
from aliquot._trees.params import TreeParams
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
    return -size if grad > 0 else size


@helper
def leaf_score(params: TreeParams, grad: float, hess: float) -> float:
    """Return twice the loss that a leaf of rows with these sums saves."""
    size = abs(leaf_weight(params, grad, hess))
    pull = abs(grad) - params.reg_alpha
    return size * (2 * pull - (hess + params.reg_lambda) * size)  # type: ignore[no-any-return]


@helper
def _leaf_scores(params: TreeParams, grad: Any, hess: Any) -> Any:
    """This is `leaf_score` for sixteen leaves."""
    curvature = hess + splat(params.reg_lambda)
    if params.reg_alpha == 0 and params.max_delta_step == 0:
        return grad * (grad / curvature)
    pull = maximum(absolute(grad) - splat(params.reg_alpha), splat(np.float32(0)))
    size = minimum(pull / curvature, splat(params.max_delta_step or _LARGEST))
    return size * (pull + pull - curvature * size)


@helper
def score_splits(grower: Grower, total: Any, sums: Any, count: int, extra: Any, scores: Any) -> Any:
    """Score the splits of `total` that put `sums[i] + extra` on one side, and return the best.

    A split that is not allowed scores 0.
    """
    params = grower.params
    grad_unit = splat(grower.grad_unit)
    hess_unit = splat(grower.hess_unit)
    min_hess = splat(max(params.min_child_weight, _SMALLEST))
    best = zero = splat(np.float32(0))
    for at in range(0, count, LANES):
        grad, hess, other_grad, other_hess = load_sides(total, sums, at, extra)
        hess *= hess_unit
        other_hess *= hess_unit
        score = _leaf_scores(params, grad * grad_unit, hess)
        score += _leaf_scores(params, other_grad * grad_unit, other_hess)
        score = where(min_hess <= minimum(hess, other_hess), score, zero)
        score = where(score <= splat(_LARGEST), score, zero)
        score = where(counting(np.int32(at)) <= splat(np.int32(count - 1)), score, zero)
        store(scores, at, score)
        best = maximum(best, score)
    return greatest(best)


@helper
def first_place(scores: Any, best: Any) -> int:
    """Return where `best` first occurs among scores, of which it is the greatest."""
    at = 0
    while not splat(best) <= load(scores, at):
        at += LANES
    return at + lowest_bit(splat(best) <= load(scores, at))  # type: ignore[no-any-return]


@helper
def improves(node: Node, gain: Any, column: int) -> bool:
    """Return whether a split beats a node's best so far. In a tie the lower column wins."""
    return gain > node.gain or (gain == node.gain and column < node.column)  # type: ignore[no-any-return]
