"""Objectives whose gradient depends on one margin and one label.

Each formula takes float32 numbers, and returns the gradient and the hessian before weighting.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of
from aliquot._trees.functions import ONE, THREE, TWO, ZERO, at_least, exp, log, sigmoid
from aliquot._trees.objectives import Objective
from aliquot._trees.targets import TASK_ROWS

MIN_HESSIAN = np.float32(1e-16)

_TINY = np.float32(1e-6)


class Options(NamedTuple):
    """The fields of `Objective` that formulas read. As values, they stay in registers."""

    bounds_steps: bool
    huber_slope: Any
    poisson_factor: Any
    variance_power: Any


@helper
def apply_weights(objective: Objective, output: int, start: int, count: int) -> None:
    """Multiply some rows' gradients and hessians by the rows' weights."""
    if address_of(objective.weights):
        weights = objective.weights + start
        grad = objective.grad + output * objective.stride + start
        hess = objective.hess + output * objective.stride + start
        for i in range(count):
            grad[i] *= weights[i]
            hess[i] *= weights[i]


def _kernel_of(formula: Callable[..., tuple[Any, Any]]) -> Callable[[Objective, int, int], None]:
    """Turn `formula(margin, label, options)` into a kernel."""
    compiled = helper(formula)

    def kernel(objective: Objective, task: int, thread: int) -> None:
        start = task * TASK_ROWS
        count = min(TASK_ROWS, objective.n_rows - start)
        options = Options(
            objective.bounds_steps,
            objective.huber_slope,
            objective.poisson_factor,
            objective.variance_power,
        )
        scale_pos_weight = objective.scale_pos_weight
        for output in range(objective.n_outputs):
            margins = objective.margins + output * objective.stride + start
            labels = objective.labels + output * objective.n_rows + start
            grad = objective.grad + output * objective.stride + start
            hess = objective.hess + output * objective.stride + start
            for i in range(count):
                weight = scale_pos_weight if labels[i] == ONE else ONE
                own_grad, own_hess = compiled(margins[i], labels[i], options)
                grad[i] = own_grad * weight
                hess[i] = own_hess * weight
            apply_weights(objective, output, start, count)

    return kernel


@_kernel_of
def squared_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    return margin - label, ONE


@_kernel_of
def squared_log_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    above = at_least(margin, _TINY - ONE) + ONE
    gap = log(above) - log(label + ONE)
    return gap / above, at_least((ONE - gap) / (above * above), _TINY)


@_kernel_of
def squared_log1p_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    return margin - np.log1p(label), ONE


@_kernel_of
def logistic(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    probability = sigmoid(margin)
    return probability - label, at_least(probability * (ONE - probability), MIN_HESSIAN)


@_kernel_of
def hinge(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    sign = TWO * label - ONE
    return (-sign, ONE) if margin * sign < ONE else (ZERO, ZERO)


@_kernel_of
def pseudo_huber(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    relative = (margin - label) / options.huber_slope
    squared_stretch = ONE + relative * relative
    stretch = np.sqrt(squared_stretch)
    hess = ONE / (stretch if options.bounds_steps else stretch * squared_stretch)
    return (margin - label) / stretch, hess


@_kernel_of
def poisson(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    mean = exp(margin)
    hess = (TWO * mean + label) / THREE if options.bounds_steps else mean * options.poisson_factor
    return mean - label, hess


@_kernel_of
def gamma(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    ratio = label * exp(-margin)
    return ONE - ratio, (TWO * ratio + ONE) / THREE if options.bounds_steps else ratio


@_kernel_of
def tweedie(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    power = options.variance_power
    observed = label * exp((ONE - power) * margin)
    expected = exp((TWO - power) * margin)
    bounded = (power * observed + (THREE - power) * expected) / THREE
    hessian = (TWO - power) * expected - (ONE - power) * observed
    return expected - observed, bounded if options.bounds_steps else hessian
