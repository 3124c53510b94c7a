"""The feature columns of a source, and their batches in the form that XGBoost takes."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import Meaning, check_kind
from aliquot._trees import Values, densify
from aliquot.sources import Batch, Source, as_numbers, holds_numbers
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import (
    codes_in_any_spelling,
    codes_of,
    is_categorical,
    without_views,
)
from aliquot_xgboost._data.targets import on_host
from aliquot_xgboost._lazy import pa

_PART_CELLS = 1 << 22
_MANY_CATEGORIES = 1000
_TOO_LARGE = np.float64(2.0**128 - 2.0**103)  # the least that float32 rounds to infinity


def choose_features(
    source: Source,
    columns: Sequence[str | int] | None,
    targets: Collection[str],
    ref: xgb.DMatrix | xgb.Booster | None,
    owner: str,
) -> list[str]:
    """Return the feature columns, in the order of a matrix or model `ref`, called `owner`."""
    names = source.find(source.names if columns is None else columns)
    names = [name for name in names if name not in targets]
    if ref is not None and ref.feature_names and source.schema is not None:
        wanted = source.find(ref.feature_names)
        if {*wanted} & {*targets} or (columns is not None and {*names} != {*wanted}):
            raise aliquot.InvalidValueError(f"the features must be those of {owner}: {wanted}")
        names = wanted
    if ref is not None:
        width = ref.num_features() if isinstance(ref, xgb.Booster) else ref.num_col()
        if len(names) != width:
            raise aliquot.InvalidValueError(f"there are {len(names)} features; {owner} has {width}")
    if not names:
        raise aliquot.InvalidValueError("no column is left to be a feature")
    for name in names if source.schema is not None else ():
        kind = source.schema.field(name).type
        if not (holds_numbers(kind) or is_categorical(kind)):
            raise aliquot.InvalidTypeError(
                f"column {name!r} holds {kind}, which cannot be a feature; choose with columns="
            )
        if set(name) & set(_host.FORBIDDEN_IN_NAMES):
            raise aliquot.InvalidValueError(
                f"XGBoost allows none of {_host.FORBIDDEN_IN_NAMES} in a name; rename {name!r}"
            )
    return names


@dataclass(frozen=True, eq=False)
class Features:
    """Turns batches into XGBoost's input, the same way for training and for evaluation."""

    names: list[str] | None
    """`None` for arrays, so that the model predicts from arrays without a complaint."""
    categories: dict[str, pa.Array]
    missing: float
    """It is compared in float32, as XGBoost does."""
    is_checked: bool = True
    """Whether the pass that finds the cuts refuses infinite values, so that no other need."""
    meanings: Mapping[str, Meaning] | None = None
    """What each column of a table must hold."""
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, the rows of the latest pass whose category is not among `categories`."""

    def options(self) -> dict[str, Any]:
        """Return the keywords that go with what `convert` and `assemble` give."""
        kinds = self.names and ["c" if name in self.categories else "float" for name in self.names]
        return {"feature_names": self.names, "feature_types": kinds}

    def read(self, source: Source, memory_limit: int | str | None) -> Iterator[Batch]:
        """Yield batches with no fewer rows than categories, since each goes through them all."""
        least = max(map(len, self.categories.values()), default=0)
        held: list[pa.Table] = []
        rows = 0
        for batch in chain(source.read(memory_limit), [None]):
            if least < _MANY_CATEGORIES:
                yield from [] if batch is None else [batch]
            elif batch is not None:
                plain = [_decoded(column) for column in batch.columns]
                held.append(pa.table(plain, batch.schema.names))
                rows += len(batch)
            if held and (rows >= least or batch is None):
                joined = pa.concat_tables(held, promote_options="permissive")
                yield from joined.combine_chunks().to_batches()
                held, rows = [], 0

    def convert(self, batch: Batch) -> Any:
        """Return a batch with NaN for all that is missing. An array is not copied for nothing."""
        if _is_table(batch):
            names = self.names or batch.schema.names
            return self.assemble(list(map(self._floats, names, batch.columns)))
        if self.categories:
            raise aliquot.InvalidTypeError(
                "training had named categories, so the data must be a table"
            )
        if self.missing == self.missing:
            with np.errstate(over="ignore"):
                batch = batch.astype(np.float32)
                values = batch.data if hasattr(batch, "tocsr") else batch
                values[values == np.float32(self.missing)] = np.nan
        if not self.is_checked:
            for column in _with_infinities(batch):
                check_finite(f"f{column}", on_host(_column_of(batch, column)))
        return batch

    def values(self, batch: Batch) -> Iterator[Values]:
        """Yield a batch as dense parts on the host, with categories as their codes."""
        if _is_table(batch):
            yield list(map(self._floats, self.names or batch.schema.names, batch.columns))
            return
        batch = self.convert(batch)
        if not hasattr(batch, "tocsr"):
            yield on_host(batch)
            return
        for rows in parts_of(*batch.shape):
            yield densify(batch[rows])

    def assemble(self, columns: Sequence[NDArray[np.float32]]) -> Any:
        """Return columns, which hold codes where they are categorical, as one batch."""
        if not self.categories:
            return np.stack(columns).T
        return _host.as_frame(dict(zip(self.names or (), columns, strict=True)), self.categories)

    def warn_of_unseen(self, stacklevel: int = 4) -> None:
        if unseen := +self.unseen:
            listed = ", ".join(f"{name!r} ({rows:,} rows)" for name, rows in unseen.items())
            message = f"categories that training lacked count as missing, in {listed}"
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=stacklevel)

    def _floats(self, name: str, column: pa.Array) -> NDArray[np.float32]:
        meaning = self.meanings.get(name) if self.meanings else None
        if name in self.categories:
            find_codes = codes_of if meaning is None else codes_in_any_spelling
            codes = find_codes(column, self.categories[name], name)
            if n_missing := np.count_nonzero(np.isnan(codes)):
                self.unseen[name] += int(n_missing) - column.is_null(nan_is_null=True).true_count
            return codes
        if meaning is not None:
            check_kind(name, column, meaning)
        if column.null_count == len(column):  # its type is then only a guess
            return np.full(len(column), np.nan, np.float32)
        with np.errstate(over="ignore"):
            values = as_numbers(column, name).astype(np.float32, copy=False)
            if self.missing == self.missing:
                values = np.where(values == np.float32(self.missing), np.float32(np.nan), values)
        if not self.is_checked:
            check_finite(name, values)
        return values


def _is_table(batch: Batch) -> bool:
    """Asking pyarrow would import it, which a job on an array can do without."""
    return hasattr(batch, "schema")


def _decoded(column: pa.Array) -> pa.Array:
    """Return a column's values without any dictionary, which may differ between batches."""
    if pa.types.is_dictionary(column.type):
        return without_views(column).dictionary_decode()
    return column


def check_finite(name: str, values: Any) -> None:
    ends = [pick.reduce(values, dtype=float, initial=np.nan) for pick in (np.fmin, np.fmax)]
    with np.errstate(over="ignore"):
        least, greatest = np.array(ends, np.float32)
    if np.isinf([least, greatest]).any():
        raise aliquot.InvalidValueError(
            f"column {name!r} runs from {least:g} to {greatest:g} in float32, and XGBoost takes "
            "only what is finite; clip it, or name the value in missing="
        )


def _with_infinities(batch: Any) -> list[int]:
    if hasattr(batch, "tocsr"):
        return list(batch.indices[abs(batch.data) >= _TOO_LARGE][:1])
    return list(np.flatnonzero(on_host((abs(batch) >= _TOO_LARGE).any(axis=0)))[:1])


def _column_of(batch: Any, column: int) -> Any:
    return batch[:, [column]].data if hasattr(batch, "tocsr") else batch[:, column]


def parts_of(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Yield slices of rows that are small enough to make dense."""
    step = _PART_CELLS // n_columns + 1
    return (slice(start, start + step) for start in range(0, n_rows, step))
