"""The boundaries of the bins of XGBoost's matrices: from a quantile sketch, or from the user."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot.sources import Source
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import is_categorical
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.features import Features, check_finite
from aliquot_xgboost._data.inputs import ReadOptions

Floats = NDArray[np.float64]
Boundaries = dict[str, NDArray[np.float32]]
"""`[lower end, *inner cuts, upper end]` for each column of numbers."""

_MAX_DEFAULT_EPS = 0.002


def sketch_boundaries(
    source: Source,
    features: Features,
    weight: Any,
    fixed: Mapping[str, Floats],
    max_bin: int,
    options: ReadOptions,
) -> Boundaries:
    """Sketch every worker's rows. A column in `fixed` takes only its ends from the sketch."""
    numeric = [name for name in source.names if name not in features.categories]
    if not numeric:
        return {}
    own = aliquot.sketch(
        source.narrow(numeric) if features.categories else source,
        weight=weight,
        eps=_rank_error(options, max_bin),
        missing=features.missing_number,
        sketcher=options.sketcher,
        memory_limit=options.limit,
        device=options.device,
        registry=options.registry,
    )
    sketch = Collective.current().merge_sketches(own)
    columns = zip(numeric, sketch.minimum, sketch.cuts(max_bin), sketch.maximum, strict=True)
    return {
        name: _with_ends(name, minimum, fixed.get(name, cuts), maximum)
        for name, minimum, cuts, maximum in columns
    }


def _rank_error(options: ReadOptions, max_bin: int) -> float:
    if options.eps is not None:
        return options.eps
    if isinstance(options.sketcher, str):
        half_a_bin = 0.5 / max_bin
        return min(_MAX_DEFAULT_EPS, half_a_bin)
    return _MAX_DEFAULT_EPS


def _with_ends(name: str, minimum: float, cuts: Floats, maximum: float) -> NDArray[np.float32]:
    """Return the cuts that fall inside a column's range, between two ends, as float32."""
    if np.isnan(minimum):  # the column has no values
        return np.empty(0, np.float32)
    check_finite(name, [minimum, maximum])
    with np.errstate(over="ignore"):
        lower, upper = np.array([minimum, maximum], np.float32)
        rounded = cuts.astype(np.float32)
    inner = np.unique(rounded[(rounded > lower) & (rounded <= upper)])
    return _host.between_ends(inner, lower, upper)


def reference_matrix(
    names: Sequence[str], features: Features, boundaries: Boundaries, max_bin: int
) -> xgb.DMatrix:
    """Return a tiny matrix with these cuts. XGBoost takes cuts only from such a matrix as `ref`."""
    by_name = dict(boundaries)
    for name, categories in features.categories.items():
        by_name[name] = np.arange(len(categories), dtype=np.float32)
    rows = _host.reference_rows([by_name[name] for name in names])
    batch = features.assemble(list(np.ascontiguousarray(rows.T)))
    create = _host.apart_from_workers(xgb.QuantileDMatrix)
    return create(batch, max_bin=max_bin, enable_categorical=True, **features.matrix_keywords())


def fixed_cuts(cuts: Any, source: Source, max_bin: int) -> dict[str, Floats]:
    """Return the inner boundaries that the user's `cuts=` sets, by column."""
    if cuts is None:
        return {}
    categorical = {field.name for field in source.schema or () if is_categorical(field.type)}
    if hasattr(cuts, "cuts"):
        return _cuts_of_sketch(cuts, source, categorical, max_bin)
    if not isinstance(cuts, Mapping | list | tuple):
        raise aliquot.InvalidTypeError(
            f"cuts must be a sketch, or boundaries by column, not {type(cuts).__name__}"
        )
    given = cuts if isinstance(cuts, Mapping) else dict(enumerate(cuts))
    fixed = dict(zip(source.find(list(given)), given.values(), strict=True))
    clashing = categorical & fixed.keys()
    if clashing:
        name = min(clashing)
        raise aliquot.InvalidValueError(f"column {name!r} is categorical, and takes no cuts")
    return {name: _checked_cuts(name, values, max_bin) for name, values in fixed.items()}


def _cuts_of_sketch(
    sketch: Any, source: Source, categorical: set[str], max_bin: int
) -> dict[str, Floats]:
    """Match a sketch's columns with the source's: by name if both have names, else by position."""
    cuts = sketch.cuts(max_bin)
    numeric = [name for name in source.names if name not in categorical]
    names = getattr(sketch, "names", None)
    if names is None or source.schema is None:
        if len(cuts) != len(numeric):
            message = f"the sketch has {len(cuts)} columns, and the features {len(numeric)}"
            raise aliquot.InvalidValueError(message)
        return dict(zip(numeric, cuts, strict=True))
    lacking = sorted(set(numeric) - set(names))
    if lacking:
        raise aliquot.InvalidValueError(f"the sketch lacks the columns {lacking}")
    return dict(zip(names, cuts, strict=True))


def _checked_cuts(name: str, given: Any, max_bin: int) -> Floats:
    values = np.asarray(given)
    if values.ndim != 1 or values.dtype.kind not in "fiu" or np.isnan(values).any():
        raise aliquot.InvalidValueError(f"the cuts of {name!r} must be a list of numbers")
    values = np.unique(values[np.isfinite(values)])
    if len(values) >= max_bin:
        raise aliquot.InvalidValueError(
            f"{name!r} has {len(values)} cuts, and max_bin={max_bin} allows {max_bin - 1}"
        )
    return values.astype(np.float64)
