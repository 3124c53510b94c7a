"""Text labels, which XGBoost is given as the numbers of their classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import aliquot

Classes = tuple[Any, ...]
"""The labels, sorted. A label's place is the number of its class."""


def encode_classes(labels: pa.Array, known: Classes | None) -> tuple[NDArray[Any], Classes]:
    """Return each label's number, and the classes, which are the `known` ones if there are any."""
    if labels.null_count:
        row = pc.index(labels.is_null(), True)
        raise aliquot.InvalidValueError(f"the label of row {row} is missing")
    found = labels.dictionary_encode()
    distinct = found.dictionary.to_pylist()
    classes = tuple(sorted(distinct)) if known is None else known
    numbers = {label: number for number, label in enumerate(classes)}
    if unseen := [label for label in distinct if label not in numbers]:
        raise aliquot.InvalidValueError(
            f"the label {unseen[0]!r} is not among the classes of training: {listed(classes)}"
        )
    return np.array([numbers[label] for label in distinct])[found.indices.to_numpy()], classes


def listed(classes: Sequence[Any]) -> str:
    return ", ".join(map(repr, classes[:6])) + ", ..." * (len(classes) > 6)
