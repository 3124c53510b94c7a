"""Text labels, which XGBoost is given as the numbers of their classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._lazy import pa, pc

Classes = tuple[Any, ...]
"""The labels, sorted. A label's place is the number of its class."""

_MAX_LISTED = 6
_BLANKS = "", "nan", "<NA>"  # what NumPy and pandas write when they make text of a missing value


def encode_classes(labels: pa.Array, known: Classes | None) -> tuple[NDArray[Any], Classes]:
    """Return each label's number, and the classes, which are the `known` ones if there are any."""
    _refuse_missing(labels, known)
    encoded = labels.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    classes = known or _classes_of_all_workers(distinct)
    number_of = {label: number for number, label in enumerate(classes)}
    for label in distinct:
        if label not in number_of:
            raise aliquot.InvalidValueError(
                f"the label {label!r} is not among the classes of training: {listed(classes)}"
            )
    numbers = np.array([number_of[label] for label in distinct], int)
    return numbers[encoded.indices.to_numpy()], classes


def _refuse_missing(labels: pa.Array, known: Classes | None) -> None:
    is_missing = labels.is_null()
    if pa.types.is_string(labels.type):
        blanks = [text for text in _BLANKS if text not in (known or ())]
        is_missing = pc.or_(is_missing, pc.is_in(labels, pa.array(blanks, pa.string())))
    if is_missing.true_count:
        row = pc.index(is_missing, True)
        raise aliquot.InvalidValueError(f"the label of row {row} is missing")


def _classes_of_all_workers(own_labels: list[Any]) -> Classes:
    by_worker = Collective.current().allgather(own_labels)
    return tuple(sorted(set().union(*by_worker)))


def refuse_weighted_majority(numbers: Any, classes: Classes, scale_pos_weight: Any) -> None:
    """Refuse a `scale_pos_weight` that would favour the commoner of two labels.

    The positive class is the one that sorts second. Of "fraud" and "ok", that is not the one meant.
    """
    if len(classes) != 2 or float(scale_pos_weight or 1) <= 1:
        return
    counts = Collective.current().allreduce(np.bincount(numbers.astype(int), minlength=2))
    if counts[1] > counts[0]:
        raise aliquot.InvalidValueError(
            f"scale_pos_weight would weight {classes[1]!r}, which sorts second and is the commoner "
            "label; give the labels as 0 and 1, with 1 for the class to weight"
        )


def listed(classes: Sequence[Any]) -> str:
    """Return the first few classes, for an error message."""
    shown = [repr(label) for label in classes[:_MAX_LISTED]]
    if len(classes) > _MAX_LISTED:
        shown.append("...")
    return ", ".join(shown)
