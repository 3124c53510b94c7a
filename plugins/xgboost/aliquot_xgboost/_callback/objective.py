"""A user's objective, with each row's gradients scaled."""

from collections.abc import Callable
from typing import Any

import xgboost as xgb

from aliquot.backends import Array, Backend
from aliquot_xgboost._callback.gradients import GradientPair, by_row
from aliquot_xgboost._host import Objective, TreeObjective


def call_objective(
    objective: Any, iteration: int, margin: Array, matrix: xgb.DMatrix
) -> GradientPair:
    """Call a custom objective of either kind that XGBoost takes."""
    if isinstance(objective, Objective):
        grad, hess = objective(iteration, margin, matrix)
    else:
        grad, hess = objective(margin, matrix)
    return grad, hess


class ScaledObjective(TreeObjective):  # type: ignore[misc]
    """Scales gradients, since a custom objective need not look at the matrix's weights.

    `factors(gradients)` gives a factor for each row, or `None` to leave them as they are.
    """

    def __init__(
        self,
        objective: Any,
        factors: Callable[[GradientPair], Array | None],
        backend: Backend,
        *,
        on_gpu: bool = False,
    ) -> None:
        self._objective = objective
        self._find_factors = factors
        self._backend = backend
        self._on_gpu = on_gpu

    def __call__(self, *arguments: Any) -> GradientPair:
        # Before 3.5, XGBoost passes the round first. From then on, no objective needs it.
        *leading, margin, matrix = arguments
        iteration = leading[0] if leading else 0
        self._unscaled = call_objective(self._objective, iteration, margin, matrix)
        self._factors = self._find_factors(self._unscaled)
        return self._scale(self._unscaled)

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> GradientPair | None:
        """Return the objective's reduced gradients for splits, scaled like the full ones."""
        if not isinstance(self._objective, TreeObjective):
            return None
        reduced = self._objective.split_grad(iteration, *self._unscaled)
        return None if reduced is None else self._scale(reduced)

    def _scale(self, gpair: GradientPair) -> GradientPair:
        factors = self._factors
        if factors is None:
            return gpair
        grad, hess = (by_row(self._backend.to_device(part), len(factors)) for part in gpair)
        grad = grad * factors[:, None]
        hess = hess * factors[:, None]
        if self._on_gpu:
            return grad, hess
        return self._backend.to_host(grad), self._backend.to_host(hess)
