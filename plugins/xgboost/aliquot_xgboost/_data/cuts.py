"""The boundaries of the bins of XGBoost's matrices: from a quantile sketch, or from the user."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.sources import Source
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import is_categorical
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.features import Features, check_finite

Floats = NDArray[np.float64]


def sketch_boundaries(
    source: Source,
    features: Features,
    fixed: Mapping[str, Floats],
    max_bin: int,
    **sketching: Any,
) -> dict[str, NDArray[np.float32]]:
    """Return `[minimum, *inner cuts, maximum]` for each column of numbers."""
    numeric = [name for name in source.names if name not in features.categories]
    if not numeric:
        return {}
    sketch = aliquot.sketch(source.narrow(numeric) if features.categories else source, **sketching)
    sketch, *others = Collective.current().allgather(sketch)
    for other in others:
        sketch.merge(other)
    found = zip(numeric, sketch.minimum, sketch.cuts(max_bin), sketch.maximum, strict=True)
    return {
        name: _framed(name, least, fixed.get(name, cuts), greatest)
        for name, least, cuts, greatest in found
    }


def _framed(name: str, least: float, cuts: Floats, greatest: float) -> NDArray[np.float32]:
    """Return the cuts that fall inside the data, between its ends, as XGBoost's float32."""
    if np.isnan(least):
        return np.empty(0, np.float32)
    check_finite(name, [least, greatest])
    with np.errstate(over="ignore"):
        ends, inner = np.array([least, greatest], np.float32), cuts.astype(np.float32)
    return _host.between_ends(np.unique(inner[(inner > ends[0]) & (inner <= ends[1])]), *ends)


def fixed_cuts(cuts: Any, source: Source, max_bin: int) -> dict[str, Floats]:
    """Return the inner boundaries that the user's `cuts=` sets, by column."""
    if cuts is None:
        return {}
    categorical = {field.name for field in source.schema or () if is_categorical(field.type)}
    if hasattr(cuts, "cuts"):
        lists = cuts.cuts(max_bin)
        numeric = [name for name in source.names if name not in categorical]
        if (names := getattr(cuts, "names", None)) is None or source.schema is None:
            if len(lists) != len(numeric):
                message = f"the sketch has {len(lists)} columns, and the features {len(numeric)}"
                raise aliquot.InvalidValueError(message)
            return dict(zip(numeric, lists, strict=True))
        if lacking := sorted({*numeric} - {*names}):
            raise aliquot.InvalidValueError(f"the sketch lacks the columns {lacking}")
        return dict(zip(names, lists, strict=True))
    if not isinstance(cuts, Mapping | list | tuple):
        raise aliquot.InvalidTypeError(
            f"cuts must be a sketch, or boundaries by column, not {type(cuts).__name__}"
        )
    given = cuts if isinstance(cuts, Mapping) else dict(enumerate(cuts))
    fixed = dict(zip(source.find(list(given)), given.values(), strict=True))
    if clash := categorical & fixed.keys():
        raise aliquot.InvalidValueError(f"column {min(clash)!r} is categorical, and takes no cuts")
    return {name: _checked(name, values, max_bin) for name, values in fixed.items()}


def _checked(name: str, given: Any, max_bin: int) -> Floats:
    values = np.asarray(given)
    if values.ndim != 1 or values.dtype.kind not in "fiu" or np.isnan(values).any():
        raise aliquot.InvalidValueError(f"the cuts of {name!r} must be a list of numbers")
    if len(values := np.unique(values[np.isfinite(values)])) >= max_bin:
        raise aliquot.InvalidValueError(
            f"{name!r} has {len(values)} cuts, and max_bin={max_bin} allows {max_bin - 1}"
        )
    return values.astype(np.float64)
