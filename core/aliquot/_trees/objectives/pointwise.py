"""Objectives whose gradient depends on one margin and one label.

Each is a *formula*, which returns the first and the second derivative of one row's loss by its
margin. `_kernel_of` adds the loop over rows and outputs, `scale_pos_weight` and the rows' weights.

To add one:

1. Write its formula in this file. That of the loss `cosh(margin - label)` would be:

       @_kernel_of
       def cosh_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
           growth = exp(margin - label)
           return (growth - ONE / growth) / TWO, (growth + ONE / growth) / TWO

   The margin and the label are float32. To keep the loop vectorized, take constants and functions
   from `_trees.functions`, or write constants as `np.float32`. A plain `1.0` is a float64.
   `np.sqrt` and `abs` are vectorized too.
2. Add `"its:name": "pointwise.cosh_error"` to `OBJECTIVES`, in this package's `__init__`. The name
   must be one of XGBoost's, since XGBoost checks the labels, chooses the base score and predicts.
   The plugin and `aliquot compile` both read that table.
3. Add it to `WITH_GRADIENTS` in `tests/xgboost_plugin/boosting_data.py`, whose `problem` makes its
   labels. To compare its trees with XGBoost's, run
   `python3 run.py -e quick -- tests/xgboost_plugin -m "" -k its:name`.

If it has a parameter, add a field to `ObjectiveOptions`, and its reader to `_OPTIONS` in the
plugin's `_boosting/params.py`. Copy it to a field of `Objective` in `Objective.configure`, and from
there to `Options` in `_kernel_of`. XGBoost computes the metrics of a new objective, unless it is
named in `TRANSFORMS` in that same file of the plugin.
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
    """Turn `formula(margin, label, options)` into a kernel, whose task is `TASK_ROWS` rows."""
    compiled = helper(formula)

    def kernel(objective: Objective, task: int, thread: int) -> None:
        start = task * TASK_ROWS
        count = min(TASK_ROWS, objective.n_rows - start)
        options = Options(
            bounds_steps=objective.bounds_steps,
            huber_slope=objective.huber_slope,
            poisson_factor=objective.poisson_factor,
            variance_power=objective.variance_power,
        )
        scale_pos_weight = objective.scale_pos_weight
        for output in range(objective.n_outputs):
            margins = objective.margins + output * objective.stride + start
            labels = objective.labels + output * objective.n_rows + start
            grad = objective.grad + output * objective.stride + start
            hess = objective.hess + output * objective.stride + start
            for i in range(count):
                weight = scale_pos_weight if labels[i] == ONE else ONE
                row_grad, row_hess = compiled(margins[i], labels[i], options)
                grad[i] = row_grad * weight
                hess[i] = row_hess * weight
            apply_weights(objective, output, start, count)

    return kernel


@_kernel_of
def squared_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `(margin - label)**2 / 2`."""
    return margin - label, ONE


@_kernel_of
def squared_log_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `(log(1 + margin) - log(1 + label))**2 / 2`."""
    shifted = at_least(margin, _TINY - ONE) + ONE
    gap = log(shifted) - log(label + ONE)
    return gap / shifted, at_least((ONE - gap) / (shifted * shifted), _TINY)


@_kernel_of
def squared_log1p_error(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `(margin - log(1 + label))**2 / 2`."""
    return margin - np.log1p(label), ONE


@_kernel_of
def logistic(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is the cross-entropy of the label and `sigmoid(margin)`."""
    probability = sigmoid(margin)
    return probability - label, at_least(probability * (ONE - probability), MIN_HESSIAN)


@_kernel_of
def hinge(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `max(1 - margin * sign, 0)`. As in XGBoost, its slope has a hessian of 1."""
    sign = TWO * label - ONE
    return (-sign, ONE) if margin * sign < ONE else (ZERO, ZERO)


@_kernel_of
def pseudo_huber(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `slope**2 * (sqrt(1 + ((margin - label) / slope)**2) - 1)`."""
    relative = (margin - label) / options.huber_slope
    squared_stretch = ONE + relative * relative
    stretch = np.sqrt(squared_stretch)
    hess = ONE / (stretch if options.bounds_steps else stretch * squared_stretch)
    return (margin - label) / stretch, hess


@_kernel_of
def poisson(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `exp(margin) - label * margin`."""
    mean = exp(margin)
    hess = (TWO * mean + label) / THREE if options.bounds_steps else mean * options.poisson_factor
    return mean - label, hess


@_kernel_of
def gamma(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is `margin + label * exp(-margin)`."""
    ratio = label * exp(-margin)
    hess = (TWO * ratio + ONE) / THREE if options.bounds_steps else ratio
    return ONE - ratio, hess


@_kernel_of
def tweedie(margin: Any, label: Any, options: Options) -> tuple[Any, Any]:
    """The loss is Tweedie's negative log-likelihood, for a mean of `exp(margin)`."""
    power = options.variance_power
    observed = label * exp((ONE - power) * margin)
    expected = exp((TWO - power) * margin)
    bounded = (power * observed + (THREE - power) * expected) / THREE
    hessian = (TWO - power) * expected - (ONE - power) * observed
    return expected - observed, bounded if options.bounds_steps else hessian
