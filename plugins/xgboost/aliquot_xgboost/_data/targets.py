"""Labels, weights, queries and base margins: what XGBoost holds beside the features.

Each of these arguments is called a role. The user gives a role as an array, or as column names.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import as_ids, as_numbers, holds_numbers
from aliquot._trees import Labels
from aliquot.sources import Source
from aliquot_xgboost._data.arrays import arrow_ids, checked_numbers, is_one_column, to_numpy
from aliquot_xgboost._data.categories import is_categorical
from aliquot_xgboost._data.classes import Classes, encode_classes
from aliquot_xgboost._host import apart_from_workers
from aliquot_xgboost._lazy import pa, pc

_MANY_ROWS = 100_000


def column_names(source: Source, given: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the source's columns for each role that is given by name."""
    return {role: source.find(value) for role, value in given.items() if names_columns(value)}


def names_columns(value: Any) -> bool:
    """Return whether an argument names columns. A list in which texts repeat is labels or ids."""
    names = value if isinstance(value, list | tuple) else [value]
    are_texts = all(isinstance(name, str) for name in names)
    return are_texts and len(names) > 0 and len(set(names)) == len(names)


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked NumPy arrays, each with a row for each row of the features, or `None`."""

    label: Any = None
    weight: Any = None
    base_margin: Any = None
    query_sizes: Any = None
    """The number of rows in each query. XGBoost calls queries groups."""
    group: Any = None
    """The ids of `group=`, which keep rows together in samples and folds. XGBoost is not told."""
    classes: Classes | None = None
    """What the labels stand for, if they were given as text."""
    bounds: Any = None
    """For `survival:aft`, each row's lower and upper bound."""

    @classmethod
    def read(
        cls,
        source: Source,
        given: Mapping[str, Any],
        filter: Any,
        memory_limit: int | str | None,
        classes: Classes | None = None,
    ) -> Targets:
        """Take each role of `given` from its array, or in one pass from its columns of `source`."""
        named = column_names(source, given)
        arrays = {
            role: value for role, value in given.items() if role not in named and value is not None
        }
        if arrays and filter is not None:
            raise aliquot.InvalidTypeError(
                f"with filter=, give {' and '.join(arrays)} as a column, so that it is filtered too"
            )
        if named:
            arrays |= _read_columns(source, named, filter, memory_limit)
        qid = arrays.pop("qid", None)
        group = arrays.pop("group", None)
        sizes = None if qid is None else _query_sizes(qid)
        if "label" in arrays:
            arrays["label"], classes = _number_labels(arrays["label"], classes)
        numbers = {role: checked_numbers(role, values) for role, values in arrays.items()}
        if sizes is not None and "weight" in numbers:
            numbers["weight"] = _row_weights(numbers["weight"], sizes)
        return cls(**numbers, query_sizes=sizes, group=group, classes=classes)

    @classmethod
    def of_matrix(cls, matrix: xgb.DMatrix) -> Targets:
        """Return the targets of a matrix, which XGBoost has checked."""
        n_rows = matrix.num_row()
        label = matrix.get_label()
        weight = matrix.get_weight()
        margin = matrix.get_base_margin()
        lower = matrix.get_float_info("label_lower_bound")
        upper = matrix.get_float_info("label_upper_bound")
        has_bounds = n_rows > 0 and len(lower) == len(upper) == n_rows
        query_edges = matrix.get_uint_info("group_ptr").astype(np.int64)
        sizes = np.diff(query_edges)
        if len(sizes) and len(weight) == len(sizes):
            weight = weight.repeat(sizes)
        return cls(
            label=label.reshape(n_rows, label.size // max(n_rows, 1)),
            weight=weight if weight.size else None,
            base_margin=margin if margin.size else None,
            query_sizes=sizes if len(query_edges) else None,  # an empty worker still ranks
            bounds=np.column_stack([lower, upper]) if has_bounds else None,
        )

    def check_rows(self, n_rows: int) -> None:
        """Refuse an array that does not have one row for each of the data's."""
        roles = "label", "weight", "base_margin", "group", "bounds"
        arrays = {role: getattr(self, role) for role in roles}
        lengths = {role: len(values) for role, values in arrays.items() if values is not None}
        if self.query_sizes is not None and len(self.query_sizes):
            lengths["qid"] = int(self.query_sizes.sum())
        for role, length in lengths.items():
            if length != n_rows:
                raise aliquot.InvalidValueError(f"{role} has {length:,} rows, the data {n_rows:,}")

    def take(self, rows: NDArray[np.int64]) -> Targets:
        """Return the targets of some rows, among which each query is whole and unbroken."""

        def taken(values: Any) -> Any:
            return None if values is None else values[rows]

        group = None if self.group is None else to_numpy(self.group).reshape(-1)
        sizes = self.query_sizes
        if sizes is not None:
            query_of_row = np.arange(len(sizes)).repeat(sizes)
            sizes = _query_sizes(query_of_row[rows])
        return Targets(
            label=taken(self.label),
            weight=taken(self.weight),
            base_margin=taken(self.base_margin),
            query_sizes=sizes,
            group=taken(group),
            classes=self.classes,
        )

    @property
    def match_rows(self) -> bool:
        """Whether any queries cover the rows, and any weights are one for each row or query."""
        n_rows = len(self.label)
        sizes = self.query_sizes
        if sizes is not None and sizes.sum() != n_rows:
            return False
        if self.weight is None:
            return True
        if len(self.weight) != n_rows:
            return False
        if sizes is None:
            return True
        query_weights = self.weight[np.cumsum(sizes) - 1]
        return np.array_equal(query_weights.repeat(sizes), self.weight)

    @property
    def labels(self) -> Labels:
        """The targets as the grower takes them."""
        values = self.label[:, None] if self.label.ndim == 1 else self.label
        return Labels(values, self.weight, self.query_sizes)

    @apart_from_workers
    def without_features(self) -> xgb.DMatrix:
        """Return a matrix that has these targets, and one blank feature."""
        n_rows = len(self.label)
        threads = 1 if n_rows < _MANY_ROWS else None  # idle OpenMP threads would spin against ours
        blank = np.full((n_rows, 1), np.nan, np.float32)
        blank[:1] = 0  # before 3.4, workers cannot sketch a matrix that has no value at all
        matrix = xgb.DMatrix(blank, nthread=threads)
        self.attach(matrix)
        return matrix

    def for_intercept(self) -> xgb.DMatrix:
        """Return a matrix from which XGBoost estimates the same intercept as from these targets.

        Many rows whose labels are small whole numbers become one weighted row for each label.
        """
        labels = self._many_small_integers()
        if labels is None:
            return replace(self, base_margin=None).without_features()
        distinct = np.flatnonzero(np.bincount(labels))
        total_weights = np.bincount(labels, self.weight)[distinct]
        return Targets(distinct, total_weights).without_features()

    def _many_small_integers(self) -> NDArray[np.intp] | None:
        """Return the labels as integers, if rows of equal labels can be merged, and are many."""
        label = self.label.reshape(-1)
        has_one_target = len(label) == len(self.label)
        is_plain = has_one_target and self.query_sizes is None and self.bounds is None
        if not is_plain or len(label) < _MANY_ROWS:
            return None
        if not 0 <= label.min() <= label.max() < _MANY_ROWS:
            return None
        integers: NDArray[np.intp] = label.astype(np.intp)
        return None if (integers != label).any() else integers

    def attach(self, matrix: xgb.DMatrix) -> None:
        """Set the targets on a finished matrix. Set by batches, a query could be cut in two."""
        self.check_rows(matrix.num_row())
        sizes = self.query_sizes
        weight = self.weight
        if weight is not None and sizes is not None:
            weight = weight[np.cumsum(sizes) - 1]  # XGBoost takes one for each query
        label: Any = None if np.shape(self.label)[1:] == (0,) else self.label
        if np.shape(label) == (0, 1):  # XGBoost would take it for no columns
            label = np.empty(0)
        matrix.set_info(label=label, weight=weight, base_margin=self.base_margin, group=sizes)
        if sizes is not None and not len(sizes):  # else `rank:map` aborts on one empty query
            matrix.set_info(qid=np.empty(0, np.uint32))
        if self.bounds is not None:
            lower, upper = self.bounds.T
            matrix.set_info(label_lower_bound=lower, label_upper_bound=upper)


def _read_columns(
    source: Source, named: Mapping[str, list[str]], filter: Any, memory_limit: int | str | None
) -> dict[str, NDArray[Any]]:
    """Return a `(rows, columns)` array for each role, from one pass over the source."""
    wanted = list(dict.fromkeys(name for names in named.values() for name in names))
    narrowed = source.narrow(wanted, filter)
    batches = [_as_record_batch(batch, wanted) for batch in narrowed.read(memory_limit)]
    if not batches:
        raise aliquot.InvalidValueError("the data has no rows")
    arrays = {}
    for role, names in named.items():
        is_text = any(_holds_text(batch[names[0]].type) for batch in batches)
        is_class_label = role == "label" and len(names) == 1 and is_text
        join = as_ids if is_class_label or role in ("qid", "group") else _join_numbers
        columns = [join([batch[name] for batch in batches], name) for name in names]
        arrays[role] = np.column_stack(columns)
    return arrays


def _holds_text(kind: pa.DataType) -> bool:
    return is_categorical(kind) and not holds_numbers(kind)


def _as_record_batch(batch: Any, names: list[str]) -> pa.RecordBatch:
    if isinstance(batch, pa.RecordBatch):
        return batch
    values = to_numpy(batch.toarray() if hasattr(batch, "toarray") else batch)
    columns = values.T.astype(values.dtype.newbyteorder("="))
    return pa.record_batch(list(columns), names)


def _join_numbers(parts: list[pa.Array], name: str) -> NDArray[Any]:
    return np.concatenate([as_numbers(part, name) for part in parts])


def _number_labels(label: Any, known: Classes | None) -> tuple[Any, Classes | None]:
    """Return text labels as the numbers of their classes, and the classes.

    Other labels are returned for `checked_numbers` to judge. Unless classes are `known`, that
    includes text which reads as numbers.
    """
    try:
        values = to_numpy(label)
    except ValueError:
        return label, known
    if not is_one_column(values):
        return values, known
    if known is not None:
        are_class_numbers = isinstance(known[0], str) and values.dtype.kind in "fiub"
        if not are_class_numbers:
            return encode_classes(arrow_ids(values, "label"), known)
    if values.dtype.kind in "OUT" and not _reads_as_numbers(values):
        texts = arrow_ids(values, "label")
        if pa.types.is_string(texts.type):
            return encode_classes(texts, None)
    return values, known


def _reads_as_numbers(values: NDArray[Any]) -> bool:
    try:
        values.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def _query_sizes(qid: Any) -> NDArray[np.int64]:
    """Return the lengths of the runs of equal ids. The runs may come in any order."""
    ids = arrow_ids(qid, "qid")
    if ids.null_count:
        row = pc.index(ids.is_null(), True)
        raise aliquot.InvalidValueError(f"the qid of row {row} is missing")
    # Ids are numbered in the order of their first rows, so a step down is an id that returns.
    steps = np.diff(ids.dictionary_encode().indices.to_numpy(), prepend=-1)
    returns = np.flatnonzero(steps < 0)
    if len(returns):
        row = returns[0]
        raise aliquot.InvalidValueError(
            f"qid {ids[row]} comes again in row {row}; sort the rows so that each query's are "
            "together"
        )
    return np.diff(np.flatnonzero(steps), append=len(ids))


def _row_weights(weight: NDArray[np.float32], sizes: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a weight for each row, given one for each query, or equal ones within each query."""
    if len(weight) == len(sizes):
        return np.repeat(weight, sizes)
    if len(weight) == sizes.sum():
        first_rows = np.cumsum(sizes) - sizes
        differing = np.flatnonzero(weight != np.repeat(weight[first_rows], sizes))
        if len(differing):
            raise aliquot.InvalidValueError(
                f"XGBoost weights a query as a whole, but row {differing[0]} differs from its "
                "query's"
            )
    return weight
