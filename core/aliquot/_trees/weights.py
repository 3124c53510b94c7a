"""The weight and the score of a leaf, by XGBoost's formulas."""

from aliquot._jit.decorators import helper
from aliquot._trees.params import TreeParams
from aliquot._trees.state import Bounds, Grower


@helper
def leaf_weight(params: TreeParams, grad: float, hess: float) -> float:
    """Return the value that fits rows with these sums best."""
    if hess <= 0 or hess < params.min_output_hessian:
        return 0.0
    size = max(abs(grad) - params.reg_alpha, 0.0) / (hess + params.reg_lambda)
    if params.max_delta_step:
        size = min(size, params.max_delta_step)
    return float(-size if grad > 0 else size)


@helper
def bounded_weight(params: TreeParams, bounds: Bounds, grad: float, hess: float) -> float:
    """Return the best value that monotone constraints allow."""
    return min(max(leaf_weight(params, grad, hess), bounds.lower), bounds.upper)


@helper
def leaf_score(params: TreeParams, weight: float, grad: float, hess: float) -> float:
    """Return twice the loss that a leaf of this weight saves on rows with these sums."""
    slope = 2 * grad + (hess + params.reg_lambda) * weight
    return -(weight * slope + 2 * params.gain_alpha * abs(weight))  # type: ignore[no-any-return]


@helper
def min_child_cover(grower: Grower) -> float:
    """Return the sum of hessians that a child needs. `min_child_weight` is for each output."""
    return grower.params.min_child_weight * grower.n_outputs  # type: ignore[no-any-return]
