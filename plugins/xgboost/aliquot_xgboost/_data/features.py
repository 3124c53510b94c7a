"""The feature columns of a source, and their batches in the form that XGBoost takes."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import Meaning, as_in_training, as_numbers, holds_numbers
from aliquot._trees import Values, densify
from aliquot.sources import Batch, Source
from aliquot_xgboost import _host
from aliquot_xgboost._data.arrays import to_numpy
from aliquot_xgboost._data.categories import (
    codes_in_any_spelling,
    codes_of,
    is_categorical,
    without_views,
)
from aliquot_xgboost._lazy import pa

_PART_CELLS = 1 << 22  # the most cells that are made dense at a time
_MANY_CATEGORIES = 1000  # from here on, small batches are joined
_TOO_LARGE = np.float64(2.0**128 - 2.0**103)  # the least that float32 rounds to infinity


def choose_features(
    source: Source,
    columns: Sequence[str | int] | None,
    targets: Collection[str],
    ref: xgb.DMatrix | xgb.Booster | None,
    ref_name: str,
) -> list[str]:
    """Return the names of the feature columns, which are `columns`, or all, without `targets`.

    If there is a matrix or model `ref`, they are its features, in its order. Error messages call
    it `ref_name`.
    """
    names = source.find(source.names if columns is None else columns)
    names = [name for name in names if name not in targets]
    if ref is not None and ref.feature_names and source.schema is not None:
        wanted = source.find(ref.feature_names)
        includes_target = not set(wanted).isdisjoint(targets)
        contradicts_columns = columns is not None and set(names) != set(wanted)
        if includes_target or contradicts_columns:
            raise aliquot.InvalidValueError(f"the features must be those of {ref_name}: {wanted}")
        names = wanted
    if ref is not None:
        width = ref.num_features() if isinstance(ref, xgb.Booster) else ref.num_col()
        if len(names) != width:
            message = f"there are {len(names)} features; {ref_name} has {width}"
            raise aliquot.InvalidValueError(message)
    if not names:
        raise aliquot.InvalidValueError("no column is left to be a feature")
    if source.schema is not None:
        for name in names:
            _check_can_be_feature(name, source.schema.field(name).type)
    return names


def _check_can_be_feature(name: str, kind: pa.DataType) -> None:
    if not (holds_numbers(kind) or is_categorical(kind)):
        raise aliquot.InvalidTypeError(
            f"column {name!r} holds {kind}, which cannot be a feature; choose with columns="
        )
    if set(name) & set(_host.FORBIDDEN_IN_NAMES):
        raise aliquot.InvalidValueError(
            f"XGBoost allows none of {_host.FORBIDDEN_IN_NAMES} in a name; rename {name!r}"
        )


@dataclass(frozen=True, eq=False)
class Features:
    """Turns batches into XGBoost's input, the same way for training and for evaluation.

    A batch is an Arrow record batch, a dense array or a sparse matrix.
    """

    names: list[str] | None
    """`None` for arrays, so that the model predicts from arrays without a complaint."""
    categories: dict[str, pa.Array]
    """The categories of each categorical column."""
    missing: float
    """The number that stands for a missing value, or NaN. As in XGBoost, it matches in float32."""
    refuses_infinities: bool = False
    """Whether each batch is checked. A training set is checked when its cuts are found instead."""
    meanings: Mapping[str, Meaning] | None = None
    """What each column of a table must hold, or `None` if training did not record that."""
    unseen: Counter[str] = field(default_factory=Counter)
    """By column, the number of rows in the latest pass whose value is not among `categories`."""

    @property
    def missing_number(self) -> float | None:
        """`missing`, or `None` if that is NaN."""
        return None if math.isnan(self.missing) else self.missing

    def matrix_keywords(self) -> dict[str, Any]:
        """Return the keywords that XGBoost needs beside a batch from `convert` or `assemble`."""
        types = None
        if self.names is not None:
            types = ["c" if name in self.categories else "float" for name in self.names]
        return {"feature_names": self.names, "feature_types": types}

    def read(self, source: Source, memory_limit: int | str | None) -> Iterator[Batch]:
        """Yield the source's batches.

        Converting a batch goes through all the categories. So where those are many, batches are
        joined until they have as many rows.
        """
        n_categories = max(map(len, self.categories.values()), default=0)
        if n_categories < _MANY_CATEGORIES:
            yield from source.read(memory_limit)
        else:
            yield from _with_min_rows(source.read(memory_limit), n_categories)

    def convert(self, batch: Batch) -> Any:
        """Return a batch for XGBoost, with NaN for all that is missing.

        An array is copied only if it may hold a `missing` number.
        """
        if _is_record_batch(batch):
            return self.assemble(self._float_columns(batch))
        if self.categories:
            message = "training had named categories, so the data must be a table"
            raise aliquot.InvalidTypeError(message)
        if self.missing_number is not None:
            with np.errstate(over="ignore"):
                batch = batch.astype(np.float32)
                values = batch.data if _is_sparse(batch) else batch
                values[values == np.float32(self.missing)] = np.nan
        if self.refuses_infinities:
            _check_finite_array(batch)
        return batch

    def dense_parts(self, batch: Batch) -> Iterator[Values]:
        """Yield a batch as dense NumPy values, with categories as their codes.

        A record batch gives one list of columns. A sparse matrix is made dense a part at a time.
        """
        if _is_record_batch(batch):
            yield self._float_columns(batch)
            return
        batch = self.convert(batch)
        if not _is_sparse(batch):
            yield to_numpy(batch)
            return
        for rows in parts_of(*batch.shape):
            yield densify(batch[rows])

    def assemble(self, columns: Sequence[NDArray[np.float32]]) -> Any:
        """Return columns, which hold codes where they are categorical, as one batch."""
        if not self.categories:
            return np.stack(columns).T
        by_name = dict(zip(self.names or (), columns, strict=True))
        return _host.as_frame(by_name, self.categories)

    def warn_of_unseen(self, stacklevel: int = 4) -> None:
        """Warn if the latest pass met categories that training lacked."""
        counts = [f"{name!r} ({rows:,} rows)" for name, rows in self.unseen.items() if rows > 0]
        if counts:
            message = f"categories that training lacked count as missing, in {', '.join(counts)}"
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=stacklevel)

    def _float_columns(self, batch: pa.RecordBatch) -> list[NDArray[np.float32]]:
        names = self.names or batch.schema.names
        return list(map(self._float_column, names, batch.columns))

    def _float_column(self, name: str, column: pa.Array) -> NDArray[np.float32]:
        meaning = self.meanings.get(name) if self.meanings else None
        if name in self.categories:
            return self._codes(name, column, meaning)
        return self._numbers(name, column, meaning)

    def _codes(self, name: str, column: pa.Array, meaning: Meaning | None) -> NDArray[np.float32]:
        # A model that has no record of its columns matches exactly, as when it was trained.
        find_codes = codes_of if meaning is None else codes_in_any_spelling
        codes = find_codes(column, self.categories[name], name)
        n_without_code = int(np.count_nonzero(np.isnan(codes)))
        if n_without_code:
            n_missing = column.is_null(nan_is_null=True).true_count
            self.unseen[name] += n_without_code - n_missing
        return codes

    def _numbers(self, name: str, column: pa.Array, meaning: Meaning | None) -> NDArray[np.float32]:
        if meaning is not None:
            column = as_in_training(name, column, meaning)
        if column.null_count == len(column):  # its type is then only a guess
            return np.full(len(column), np.nan, np.float32)
        with np.errstate(over="ignore"):
            values = as_numbers(column, name).astype(np.float32, copy=False)
            if self.missing_number is not None:
                values = np.where(values == np.float32(self.missing), np.float32(np.nan), values)
        if self.refuses_infinities:
            check_finite(name, values)
        return values


def _is_record_batch(batch: Batch) -> bool:
    return hasattr(batch, "schema")  # asking pyarrow would import it, even for a job on an array


def _is_sparse(batch: Batch) -> bool:
    return hasattr(batch, "tocsr")


def _with_min_rows(batches: Iterable[pa.RecordBatch], min_rows: int) -> Iterator[pa.RecordBatch]:
    """Yield the same rows in batches of at least `min_rows`, except for the last."""
    waiting: list[pa.Table] = []
    n_rows = 0
    for batch in batches:
        columns = [_decoded(column) for column in batch.columns]
        waiting.append(pa.table(columns, batch.schema.names))
        n_rows += len(batch)
        if n_rows >= min_rows:
            yield from _joined(waiting)
            waiting = []
            n_rows = 0
    if waiting:
        yield from _joined(waiting)


def _joined(tables: list[pa.Table]) -> Iterator[pa.RecordBatch]:
    table = pa.concat_tables(tables, promote_options="permissive")
    yield from table.combine_chunks().to_batches()


def _decoded(column: pa.Array) -> pa.Array:
    """Return a column's values without any dictionary, which may differ between batches."""
    if pa.types.is_dictionary(column.type):
        return without_views(column).dictionary_decode()
    return column


def check_finite(name: str, values: Any) -> None:
    """Refuse a column with a value that is infinite, or that becomes so in float32."""
    minimum = np.fmin.reduce(values, dtype=float, initial=np.nan)
    maximum = np.fmax.reduce(values, dtype=float, initial=np.nan)
    with np.errstate(over="ignore"):
        minimum, maximum = np.array([minimum, maximum], np.float32)
    if np.isinf([minimum, maximum]).any():
        raise aliquot.InvalidValueError(
            f"column {name!r} runs from {minimum:g} to {maximum:g} in float32, and XGBoost takes "
            "only what is finite; clip it, or name the value in missing="
        )


def _check_finite_array(batch: Any) -> None:
    """Refuse a dense or sparse array as `check_finite` does a column."""
    if _is_sparse(batch):
        bad_columns = batch.indices[abs(batch.data) >= _TOO_LARGE]
    else:
        has_infinity = (abs(batch) >= _TOO_LARGE).any(axis=0)
        bad_columns = np.flatnonzero(to_numpy(has_infinity))
    if len(bad_columns):
        column = bad_columns[0]
        values = batch[:, [column]].data if _is_sparse(batch) else batch[:, column]
        check_finite(f"f{column}", to_numpy(values))


def parts_of(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Yield slices of rows that are small enough to make dense."""
    step = _PART_CELLS // n_columns + 1
    return (slice(start, start + step) for start in range(0, n_rows, step))
