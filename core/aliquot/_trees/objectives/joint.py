"""Objectives that have several outputs for one label."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import local_array
from aliquot._trees.functions import HALF, ONE, TWO, ZERO, at_least, exp, sigmoid
from aliquot._trees.objectives import Objective
from aliquot._trees.objectives.pointwise import MIN_HESSIAN, apply_weights
from aliquot._trees.targets import TASK_ROWS, Predictions

_MAX_LOG_VARIANCE = np.float32(80)
_EPSILON = np.float32(2**-23)
_SIXTH = np.float32(1 / 6)


@helper
def find_largest_margins(rows: Predictions, start: int, count: int, largest: Any) -> None:
    """Write the greatest margin of each of some rows."""
    for i in range(count):
        largest[i] = -np.inf
    for output in range(rows.n_outputs):
        margins = rows.margins + output * rows.stride + start
        for i in range(count):
            largest[i] = at_least(largest[i], margins[i])


def softmax(objective: Objective, task: int, thread: int) -> None:
    """Write the gradients of cross-entropy. Each output is a class, and a label is its number."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    labels = objective.labels + start
    bounds_steps = objective.bounds_steps
    largest = local_array(TASK_ROWS, np.float32)
    totals = local_array(TASK_ROWS, np.float32)
    find_largest_margins(objective, start, count, largest)
    for i in range(count):
        totals[i] = ZERO
    for output in range(objective.n_outputs):
        margins = objective.margins + output * objective.stride + start
        odds = objective.grad + output * objective.stride + start
        for i in range(count):
            # Smaller odds would make subnormal probabilities, which are slow.
            odds[i] = exp(at_least(margins[i] - largest[i], np.float32(-60)))
            totals[i] += odds[i]
    for i in range(count):
        totals[i] = ONE / totals[i]
    for output in range(objective.n_outputs):
        grad = objective.grad + output * objective.stride + start
        hess = objective.hess + output * objective.stride + start
        for i in range(count):
            probability = grad[i] * totals[i]
            error = probability - (ONE if np.int32(labels[i]) == np.int32(output) else ZERO)
            curvature = abs(error) if bounds_steps else TWO * probability * (ONE - probability)
            grad[i] = error
            hess[i] = at_least(curvature, MIN_HESSIAN)
        apply_weights(objective, output, start, count)


def normal(objective: Objective, task: int, thread: int) -> None:
    """Write the gradients of a normal likelihood, whose outputs are a mean and a log variance."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    second = objective.stride
    for row in range(start, start + count):
        gap = objective.margins[row] - objective.labels[row]
        log_variance = objective.margins[second + row]
        precision = exp(-min(max(log_variance, -_MAX_LOG_VARIANCE), _MAX_LOG_VARIANCE))
        square = (gap * gap + _EPSILON) * precision
        objective.grad[row] = gap * precision
        objective.hess[row] = precision
        objective.grad[second + row] = (ONE - square) * HALF
        objective.hess[second + row] = (ONE + TWO * square) * _SIXTH
    for output in range(2):
        apply_weights(objective, output, start, count)


def expectiles(objective: Objective, task: int, thread: int) -> None:
    """Write the gradients of the expectile loss.

    Each expectile after the first lies above the one before, by the softplus of its output. So an
    output moves all the later expectiles too, and its gradient is summed over those.
    """
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    for row in range(start, start + count):
        gap = objective.margins[row] - objective.labels[row]
        for output in range(objective.n_outputs):
            at = output * objective.stride + row
            if output:
                margin = objective.margins[at]
                gap += max(margin, ZERO) + np.log1p(exp(-abs(margin)))
            alpha = objective.alphas[output]
            objective.hess[at] = ONE - alpha if gap >= 0 else alpha
            objective.grad[at] = objective.hess[at] * gap
        grad = hess = ZERO
        for output in range(objective.n_outputs - 1, -1, -1):
            at = output * objective.stride + row
            grad += objective.grad[at]
            hess += objective.hess[at]
            slope = sigmoid(objective.margins[at]) if output else ONE
            objective.grad[at] = slope * grad
            objective.hess[at] = slope * slope * hess
    for output in range(objective.n_outputs):
        apply_weights(objective, output, start, count)
