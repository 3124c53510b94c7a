"""The absolute and the quantile losses.

From version 3.4, XGBoost smooths these losses, and gives them a curvature that bounds a step. In
earlier versions their gradients are step functions, and `quantile_leaves` sets the leaves.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, local_array
from aliquot._jit.vectors import LANES, convert, load, splat, store, total
from aliquot._trees.functions import HALF, ONE, THREE, TWO, ZERO, at_least, exp
from aliquot._trees.objectives.losses import QuantileObjective
from aliquot._trees.objectives.pointwise import apply_weights
from aliquot._trees.targets import TASK_ROWS

_PADDED_ROWS = TASK_ROWS + LANES
# These are XGBoost's width of smoothing, as a share of the scale, and its least relative curvature.
_BANDWIDTH = np.float32(0.04)
_MIN_CURVATURE = np.float32(3e-4)
_NEAR_ZERO = np.float32(0.03)  # below this, a series for tanh is the more exact


@helper
def _residuals(objective: QuantileObjective, output: int, start: int, count: int, out: Any) -> None:
    margins = objective.margins + output * objective.stride + start
    labels = objective.labels + output % objective.n_targets * objective.n_rows + start
    for i in range(count):
        out[i] = margins[i] - labels[i]


def sum_roots(objective: QuantileObjective, task: int, thread: int) -> None:
    """Sum the weighted roots of some rows' absolute residuals."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    roots = local_array(_PADDED_ROWS, np.float32)
    for output in range(objective.n_outputs):
        _residuals(objective, output, start, count, roots)
        for i in range(count):
            roots[i] = np.sqrt(abs(roots[i]))
        if address_of(objective.weights):
            for i in range(count):
                roots[i] *= objective.weights[start + i]
        store(roots, count, splat(ZERO))
        sums = splat(0.0)
        for i in range(0, count, LANES):
            sums += convert(load(roots, i), np.float64)
        objective.root_sums[task * objective.n_outputs + output] = total(sums)


def absolute_error(objective: QuantileObjective, task: int, thread: int) -> None:
    """Write the gradients of the absolute error for a task's rows."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    for output in range(objective.n_outputs):
        grad = objective.grad + output * objective.stride + start
        hess = objective.hess + output * objective.stride + start
        scale = np.float64(objective.scales[output])
        _residuals(objective, output, start, count, grad)
        if objective.is_smooth:
            for i in range(count):
                length = np.sqrt(scale * scale + np.float64(grad[i]) * grad[i])
                hess[i] = scale / length if length > 0 else 1.0
                grad[i] *= hess[i]
        else:
            for i in range(count):
                grad[i] = np.sign(grad[i])
                hess[i] = ONE
        apply_weights(objective, output, start, count)


def quantile_error(objective: QuantileObjective, task: int, thread: int) -> None:
    """Write the gradients of the pinball loss for a task's rows. Each output is a quantile."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    for output in range(objective.n_outputs):
        grad = objective.grad + output * objective.stride + start
        hess = objective.hess + output * objective.stride + start
        alpha = objective.alphas[output]
        scale = objective.scales[output]
        _residuals(objective, output, start, count, grad)
        if objective.is_smooth:
            for i in range(count):
                relative = grad[i] / (_BANDWIDTH * scale) if scale > 0 else ZERO
                ratio = _tanh_ratio(abs(relative))
                grad[i] = HALF * scale * (ratio * relative + ONE - TWO * alpha)
                hess[i] = HALF / _BANDWIDTH * at_least(ratio, _MIN_CURVATURE) if scale > 0 else ZERO
        else:
            for i in range(count):
                grad[i] = ONE - alpha if grad[i] >= 0 else -alpha
                hess[i] = ONE
        apply_weights(objective, output, start, count)


@helper
def _tanh_ratio(x: Any) -> Any:
    """Return `tanh(x) / x`, for an `x` that is not negative."""
    decay = exp(-TWO * min(x, np.float32(20)))
    return ONE - x * x / THREE if x < _NEAR_ZERO else (ONE - decay) / ((ONE + decay) * x)
