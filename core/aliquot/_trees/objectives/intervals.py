"""The accelerated failure time model (Barnwal, Cho and Hocking, 2022), within XGBoost's limits.

The logarithm of a time is the margin plus `sigma` times an error of a standard distribution.
"""

import math

from aliquot._jit.decorators import helper
from aliquot._trees.objectives.losses import Distribution, IntervalObjective
from aliquot._trees.objectives.pointwise import apply_weights
from aliquot._trees.targets import TASK_ROWS

_LIMIT = 15.0  # XGBoost's limit on the size of a gradient, and on a hessian
_MIN_HESSIAN = 1e-16


def failure_time(objective: IntervalObjective, task: int, thread: int) -> None:
    """Write the gradients of a task's rows, whose times are exact or lie in an interval."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    distribution = objective.distribution
    sigma = objective.sigma
    for row in range(start, start + count):
        lower = (objective.log_bounds[2 * row] - objective.margins[row]) / sigma
        upper = (objective.log_bounds[2 * row + 1] - objective.margins[row]) / sigma
        if lower == upper:
            slope, curvature = _exact_time(distribution, lower)
        else:
            slope, curvature = _censored_time(distribution, lower, upper)
        objective.grad[row] = min(max(slope / sigma, -_LIMIT), _LIMIT)
        objective.hess[row] = min(max(curvature / sigma**2, _MIN_HESSIAN), _LIMIT)
    apply_weights(objective, 0, start, count)


@helper
def _exact_time(distribution: int, error: float) -> tuple[float, float]:
    """Return the slope of the density's logarithm at an error, and its negated curvature."""
    if distribution == Distribution.NORMAL.value:
        return -error, 1.0
    if distribution == Distribution.LOGISTIC.value:
        below = 1 / (1 + math.exp(-error))
        return 1 - 2 * below, 2 * below * (1 - below)
    return 1 - math.exp(error), math.exp(error)


@helper
def _censored_time(distribution: int, lower: float, upper: float) -> tuple[float, float]:
    """Return what `_exact_time` does, for the probability of an interval of errors."""
    lower_cdf, lower_density, lower_slope = _distribution_at(distribution, lower)
    upper_cdf, upper_density, upper_slope = _distribution_at(distribution, upper)
    probability = upper_cdf - lower_cdf
    is_far_out = probability * probability <= 0
    if is_far_out:  # then only the interval's nearer end counts
        return _exact_time(distribution, lower if lower > 0 else upper)
    slope = (upper_density - lower_density) / probability
    return slope, slope * slope - (upper_slope - lower_slope) / probability


@helper
def _distribution_at(distribution: int, error: float) -> tuple[float, float, float]:
    """Return the probability below an error, the density there, and the density's slope."""
    if abs(error) > 700:
        below = 1.0 if error > 0 else 0.0
        return below, 0.0, 0.0
    if distribution == Distribution.NORMAL.value:
        below = 0.5 * (1 + math.erf(error / math.sqrt(2)))
        density = math.exp(-error * error / 2) / math.sqrt(2 * math.pi)
        return below, density, -error * density
    odds = math.exp(error)
    if distribution == Distribution.LOGISTIC.value:
        below = odds / (1 + odds)
        density = below / (1 + odds)
        return below, density, density * (1 - 2 * below)
    survival = math.exp(-odds)
    density = odds * survival
    return 1 - survival, density, (1 - odds) * density
