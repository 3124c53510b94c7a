"""One pass over the features, which finds their categories and the boundaries of their bins."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot.sources import Batch, Source
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import CategorySet, is_categorical
from aliquot_xgboost._data.features import check_finite

Floats = NDArray[np.float64]

_FEWEST_IDS = 1000


class FeatureSummary(NamedTuple):
    n_rows: int
    categories: dict[str, pa.Array]
    boundaries: list[NDArray[np.float32]]
    """For each column, `[minimum, *inner cuts, maximum]`, or else every code of its categories."""
    counts: dict[str, int]
    """For each column of numbers, those that are not missing."""


def summarize_features(
    source: Source,
    fixed: Mapping[str, Floats],
    max_bin: int,
    known: Mapping[str, pa.Array],
    **sketching: Any,
) -> FeatureSummary:
    """Sketch the columns of numbers, and list the categories of the others unless `known` does."""
    numeric = _NumericColumns(source)
    boundaries: dict[str, NDArray[np.float32]] = {}
    counts: dict[str, int] = {}
    if numeric.names:
        sketch = aliquot.sketch(numeric, **sketching)
        counts = dict(zip(numeric.names, getattr(sketch, "count", ()), strict=False))
        found = zip(
            numeric.names, sketch.minimum, sketch.cuts(max_bin), sketch.maximum, strict=True
        )
        for name, least, cuts, greatest in found:
            boundaries[name] = _framed(name, least, fixed.get(name, cuts), greatest)
    else:
        for _ in numeric.read(sketching["memory_limit"]):
            pass
    categories = {
        name: known[name] if name in known else values.categories()
        for name, values in numeric.category_sets.items()
    }
    for name, names in categories.items():
        if name not in known and len(names) > max(0.9 * numeric.seen, _FEWEST_IDS):
            message = (
                f"column {name!r} has {len(names):,} distinct values in {numeric.seen:,} rows, and "
                "looks like an id, from which a model learns nothing; leave it out with columns="
            )
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=4)
    boundaries |= {name: np.arange(len(names), dtype="f4") for name, names in categories.items()}
    return FeatureSummary(
        numeric.seen, categories, [boundaries[name] for name in source.names], counts
    )


class _NumericColumns(Source):
    """A source's columns of numbers. Reading it collects the categories of the rest."""

    def __init__(self, whole: Source) -> None:
        self._whole, self.n_rows, self.seen = whole, whole.n_rows, 0
        self.on_disk = whole.on_disk
        fields = list(whole.schema or ())
        self.category_sets = {f.name: CategorySet(f.name) for f in fields if is_categorical(f.type)}
        self.names = [name for name in whole.names if name not in self.category_sets]
        if whole.schema is not None:
            self.schema = pa.schema([f for f in fields if f.name not in self.category_sets])

    @property
    def row_bytes(self) -> float:
        return self._whole.row_bytes

    def batches(self, rows: int) -> Iterator[Batch]:
        for batch in self._whole.batches(rows):
            self.seen += batch.shape[0]
            for name, category_set in self.category_sets.items():
                category_set.add(batch[name])
            yield batch.select(self.names) if self.category_sets else batch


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
