"""The gradients of the logistic loss, which is the commonest."""

from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Backend
from aliquot.backends._trees import Array


def logistic_gradients(margin: Any, label: Any, backend: Backend) -> tuple[Array, Array]:
    """Return each row's float32 gradient and hessian, given its margin and a label of 0 to 1."""
    margin, label = (np.require(part, np.float32, ["C", "W", "A"]) for part in (margin, label))
    if margin.ndim != 1 or margin.shape != label.shape:
        shapes = f"{margin.shape} and {label.shape}"
        raise InvalidValueError(f"margin and label must have one number a row, not {shapes}")
    return backend._trees.logistic(margin, label)
