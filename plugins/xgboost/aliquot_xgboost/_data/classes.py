"""Text labels, which XGBoost is given as the numbers of their classes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._lazy import pa, pc

Classes = tuple[Any, ...]
"""The labels, sorted. A label's place is the number of its class."""


def encode_classes(labels: pa.Array, known: Classes | None) -> tuple[NDArray[Any], Classes]:
    """Return each label's number, and the classes, which are the `known` ones if there are any."""
    if labels.null_count:
        row = pc.index(labels.is_null(), True)
        raise aliquot.InvalidValueError(f"the label of row {row} is missing")
    found = labels.dictionary_encode()
    distinct = found.dictionary.to_pylist()
    classes = known or tuple(sorted(set().union(*Collective.current().allgather(distinct))))
    numbers = {label: number for number, label in enumerate(classes)}
    if unseen := [label for label in distinct if label not in numbers]:
        raise aliquot.InvalidValueError(
            f"the label {unseen[0]!r} is not among the classes of training: {listed(classes)}"
        )
    return np.array([numbers[label] for label in distinct], int)[found.indices.to_numpy()], classes


def warn_of_weighted_majority(numbers: Any, classes: Classes, scale_pos_weight: Any) -> None:
    """The positive class is the one that sorts second, which of "fraud" and "ok" is not meant."""
    if len(classes) == 2 and float(scale_pos_weight or 1) > 1 and numbers.mean() > 0.5:
        warnings.warn(
            f"scale_pos_weight weights {classes[1]!r}, which sorts second and is the commoner "
            f"label; to weight {classes[0]!r}, give the labels as 0 and 1",
            aliquot.AliquotWarning,
            stacklevel=4,
        )


def listed(classes: Sequence[Any]) -> str:
    return ", ".join(map(repr, classes[:6])) + ", ..." * (len(classes) > 6)
