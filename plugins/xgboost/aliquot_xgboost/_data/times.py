"""Refusing timestamps that are too close together for XGBoost.

A timestamp becomes seconds since 1970, which XGBoost holds as float32. At today's dates, that
rounds to about two minutes.
"""

import numpy as np

import aliquot
from aliquot.sources import Source
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._lazy import pa

_MAX_MERGED = 0.1  # the fraction of a column's bins that may merge, as in one burst of rows


def check_precision(source: Source, max_bin: int, memory_limit: int) -> None:
    """Raise an error if rounding would merge the bins of a column of timestamps."""
    names = [field.name for field in source.schema or () if pa.types.is_timestamp(field.type)]
    if not names:
        return
    own = aliquot.sketch(source.narrow(names), memory_limit=memory_limit, device="cpu")
    sketch = Collective.current().merge_sketches(own)
    for name, minimum, cuts in zip(names, sketch.minimum, sketch.cuts(max_bin), strict=True):
        edges = np.unique(np.append(minimum, cuts))
        rounded = np.unique(edges.astype(np.float32))
        if len(rounded) < (1 - _MAX_MERGED) * len(edges):
            step = np.spacing(np.abs(rounded).max())
            raise aliquot.InvalidValueError(
                f"column {name!r} has times too close together for XGBoost, which tells them "
                f"apart only to {step:g} seconds; subtract a fixed start from it in training and "
                "in scoring, or leave it out with columns="
            )
