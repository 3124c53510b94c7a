"""A user's objective, with each row's gradients scaled."""

from collections.abc import Callable
from typing import Any

import xgboost as xgb

from aliquot.backends import Array, Backend
from aliquot_xgboost._callback.gradients import GradientPair, by_row
from aliquot_xgboost._host import Objective, TreeObjective


def call(objective: Any, iteration: int, margin: Array, matrix: xgb.DMatrix) -> GradientPair:
    """Call a custom objective of either kind that XGBoost takes."""
    leading = (iteration,) if isinstance(objective, Objective) else ()
    grad, hess = objective(*leading, margin, matrix)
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
        self._objective, self._find, self._backend = objective, factors, backend
        self._on_gpu = on_gpu

    def __call__(self, *arguments: Any) -> GradientPair:
        self._own = call(self._objective, arguments[0], *arguments[-2:])
        self._factors = self._find(self._own)
        return self._scale(self._own)

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> GradientPair | None:
        if not isinstance(self._objective, TreeObjective):
            return None
        reduced = self._objective.split_grad(iteration, *self._own)
        return None if reduced is None else self._scale(reduced)

    def _scale(self, gpair: GradientPair) -> GradientPair:
        if (factors := self._factors) is None:
            return gpair
        grad, hess = (by_row(self._backend.to_device(part), len(factors)) for part in gpair)
        grad, hess = grad * factors[:, None], hess * factors[:, None]
        if self._on_gpu:
            return grad, hess
        return self._backend.to_host(grad), self._backend.to_host(hess)
