"""Labels, weights, query groups and base margins: what XGBoost holds beside the features."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._trees import Labels
from aliquot_xgboost._data.categories import is_categorical
from aliquot_xgboost._data.classes import Classes, encode_classes
from aliquot_xgboost._host import apart_from_workers
from aliquot_xgboost._lazy import pa, pc

_LARGEST = float(np.finfo(np.float32).max)
_MANY_ROWS = 100_000


def column_names(source: aliquot.sources.Source, given: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the columns of those arguments that name one, or several, in place of an array."""
    return {role: source.find(value) for role, value in given.items() if names_columns(value)}


def names_columns(value: Any) -> bool:
    """A list of texts that repeat is no list of names, but of labels or ids."""
    names = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(name, str) for name in names) and 0 < len(names) == len({*names})


@dataclass(frozen=True, eq=False)
class Targets:
    """Checked arrays on the host, with a row for each row of the features."""

    label: Any = None
    weight: Any = None
    base_margin: Any = None
    group_sizes: Any = None
    """Of the queries."""
    group: Any = None
    """Ids for sampling, which XGBoost is not told of."""
    classes: Classes | None = None
    """What the labels stand for, if they were given as text."""
    bounds: Any = None
    """For `survival:aft`, each row's lower and upper bound."""

    @classmethod
    def read(
        cls,
        source: aliquot.sources.Source,
        given: Mapping[str, Any],
        filter: Any,
        memory_limit: int | str | None,
        classes: Classes | None = None,
    ) -> Targets:
        """Take each of `given` from its array, or in one pass from its columns of `source`."""
        named = column_names(source, given)
        arrays = {role: v for role, v in given.items() if role not in named and v is not None}
        if arrays and filter is not None:
            raise aliquot.InvalidTypeError(
                f"with filter=, give {' and '.join(arrays)} as a column, so that it is filtered too"
            )
        if named:
            wanted = list(dict.fromkeys(name for names in named.values() for name in names))
            batches = source.narrow(wanted, filter).read(memory_limit)
            parts = [_as_table(batch, wanted) for batch in batches]
            if not parts:
                raise aliquot.InvalidValueError("the data has no rows")
            for role, names in named.items():
                kinds = [part[names[0]].type for part in parts]
                text = any(
                    is_categorical(kind) and not aliquot.sources.holds_numbers(kind)
                    for kind in kinds
                )
                is_class = role == "label" and len(names) == 1 and text
                join = (
                    aliquot.sources.as_ids if is_class or role in ("qid", "group") else _as_floats
                )
                columns = [join([part[name] for part in parts], name) for name in names]
                arrays[role] = np.column_stack(columns)
        qid, group = arrays.pop("qid", None), arrays.pop("group", None)
        sizes = None if qid is None else _group_sizes(qid)
        if "label" in arrays:
            arrays["label"], classes = _numbered(arrays["label"], classes)
        numbers = {role: checked_numbers(role, values) for role, values in arrays.items()}
        if sizes is not None and "weight" in numbers:
            numbers["weight"] = _row_weights(numbers["weight"], sizes)
        return cls(**numbers, group_sizes=sizes, group=group, classes=classes)

    def check_rows(self, n_rows: int) -> None:
        """Refuse an array that does not have one row for each of the data's."""
        lengths = {role: len(values) for role, values in vars(self).items() if values is not None}
        lengths.pop("classes", None)
        if lengths.pop("group_sizes", None):
            lengths["qid"] = int(self.group_sizes.sum())
        for role, length in lengths.items():
            if length != n_rows:
                raise aliquot.InvalidValueError(f"{role} has {length:,} rows, the data {n_rows:,}")

    @classmethod
    def of_matrix(cls, matrix: xgb.DMatrix) -> Targets:
        """Return the targets of a matrix, which XGBoost has checked."""
        n_rows = matrix.num_row()
        label = matrix.get_label()
        weight = matrix.get_weight()
        margin = matrix.get_base_margin()
        lower = matrix.get_float_info("label_lower_bound")
        upper = matrix.get_float_info("label_upper_bound")
        edges = matrix.get_uint_info("group_ptr").astype(np.int64)
        sizes = np.diff(edges)
        if len(sizes) and len(weight) == len(sizes):
            weight = weight.repeat(sizes)
        return cls(
            label=label.reshape(n_rows, label.size // max(n_rows, 1)),
            weight=weight if weight.size else None,
            base_margin=margin if margin.size else None,
            group_sizes=sizes if len(edges) else None,  # an empty worker still ranks
            bounds=np.column_stack([lower, upper])
            if len(lower) == len(upper) == n_rows > 0
            else None,
        )

    def take(self, rows: NDArray[np.int64]) -> Targets:
        """Return those of some rows. Each query's rows are all there, one after another."""
        ids = None if self.group is None else on_host(self.group).reshape(-1)
        label, weight, margin, group = (
            None if values is None else values[rows]
            for values in (self.label, self.weight, self.base_margin, ids)
        )
        sizes = self.group_sizes
        if sizes is not None:
            sizes = _group_sizes(np.arange(len(sizes)).repeat(sizes)[rows])
        return Targets(label, weight, margin, sizes, group, self.classes)

    @property
    def fit_rows(self) -> bool:
        """Whether any queries cover the rows, and any weights are one for each row or query."""
        n_rows = len(self.label)
        sizes = self.group_sizes
        if sizes is not None and sizes.sum() != n_rows:
            return False
        if self.weight is None or sizes is None or len(self.weight) != n_rows:
            return self.weight is None or len(self.weight) == n_rows
        return np.array_equal(self.weight[np.cumsum(sizes) - 1].repeat(sizes), self.weight)

    @property
    def labels(self) -> Labels:
        """The targets as the grower takes them."""
        values = self.label[:, None] if self.label.ndim == 1 else self.label
        return Labels(values, self.weight, self.group_sizes)

    @apart_from_workers
    def without_features(self) -> xgb.DMatrix:
        """Return a matrix that has them, and one blank feature."""
        n_rows = len(self.label)
        threads = 1 if n_rows < _MANY_ROWS else None  # idle OpenMP threads would spin against ours
        blank = np.full((n_rows, 1), np.nan, np.float32)
        blank[:1] = 0  # before 3.4, workers cannot sketch a matrix that has no value at all
        matrix = xgb.DMatrix(blank, nthread=threads)
        self.attach(matrix)
        return matrix

    def for_intercept(self) -> xgb.DMatrix:
        """Return a matrix of the same intercept, which for many rows of classes has a row each."""
        label = self.label.reshape(-1)
        may_merge = len(label) == len(self.label) >= _MANY_ROWS and self.group_sizes is None
        may_merge &= self.bounds is None
        if not (may_merge and 0 <= label.min() <= label.max() < _MANY_ROWS):
            return replace(self, base_margin=None).without_features()
        classes = label.astype(np.intp)
        if (classes != label).any():
            return replace(self, base_margin=None).without_features()
        present = np.flatnonzero(np.bincount(classes))
        return Targets(present, np.bincount(classes, self.weight)[present]).without_features()

    def attach(self, matrix: xgb.DMatrix) -> None:
        """Set them on a finished matrix, so that no group is cut at the edge of a batch."""
        self.check_rows(matrix.num_row())
        weight, sizes = self.weight, self.group_sizes
        if weight is not None and sizes is not None:
            weight = weight[np.cumsum(sizes) - 1]
        label: Any = None if np.shape(self.label)[1:] == (0,) else self.label
        if np.shape(label) == (0, 1):  # XGBoost would take it for no columns
            label = np.empty(0)
        matrix.set_info(label=label, weight=weight, base_margin=self.base_margin, group=sizes)
        if sizes is not None and not len(sizes):  # else `rank:map` aborts on one empty query
            matrix.set_info(qid=np.empty(0, np.uint32))
        if self.bounds is not None:
            matrix.set_info(
                label_lower_bound=self.bounds[:, 0], label_upper_bound=self.bounds[:, 1]
            )


def _as_table(batch: Any, names: list[str]) -> pa.RecordBatch:
    if isinstance(batch, pa.RecordBatch):
        return batch
    values = on_host(batch.toarray() if hasattr(batch, "toarray") else batch)
    return pa.record_batch(list(values.T.astype(values.dtype.newbyteorder("="))), names)


def _as_floats(parts: list[pa.Array], name: str) -> NDArray[Any]:
    return np.concatenate([aliquot.sources.as_numbers(part, name) for part in parts])


def on_host(values: Any) -> NDArray[Any]:
    """Return an array of any library or device as NumPy's, with NaN where it is masked."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))
    return aliquot.backends.Backend().to_host(values)


def is_one_column(values: NDArray[Any]) -> bool:
    """Return whether an array has the shape `(rows,)` or `(rows, 1)`."""
    return values.ndim > 0 and values.shape[1:] in ((), (1,))


def _numbered(label: Any, known: Classes | None) -> tuple[Any, Classes | None]:
    """Return text labels as numbers, and the classes. With none known, digits are numbers."""
    try:
        values = on_host(label)
    except ValueError:
        return label, known
    if values.ndim and values.shape[1:] in ((), (1,)):
        if known is not None and not (isinstance(known[0], str) and values.dtype.kind in "fiub"):
            return encode_classes(arrow_ids(values, "label"), known)
        if values.dtype.kind in "OUT":
            try:
                values.astype(np.float64)
            except (TypeError, ValueError):
                if pa.types.is_string((texts := arrow_ids(values, "label")).type):
                    return encode_classes(texts, None)
    return values, known


def checked_numbers(role: str, given: Any) -> NDArray[np.float32]:
    try:
        if (values := on_host(given)).dtype.kind in "cmM":
            raise TypeError(f"these are {values.dtype}")
        values = values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(
            f"{role} must be numbers or a column's name: {error}"
        ) from error
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim not in ((1,) if role == "weight" else (1, 2)):
        raise aliquot.InvalidValueError(
            f"{role} must be a column's name, or a value for each row, not of shape {values.shape}"
        )
    least = 0 if role == "weight" else -_LARGEST
    if values.size and not least <= float(values.min()) <= float(values.max()) <= _LARGEST:
        wide = values.astype(np.float64)
        bad = np.argwhere(~((wide >= least) & (wide <= _LARGEST)))
        raise aliquot.InvalidValueError(
            f"the {role} of row {bad[0, 0]} is {values[tuple(bad[0])]}; it must be finite"
            + " and not negative" * (role == "weight")
        )
    if role == "weight" and not values.any():
        raise aliquot.InvalidValueError("every weight is 0")
    return values.astype(np.float32)


def arrow_ids(given: Any, role: str) -> pa.Array:
    """Return ids of any type, with null where one is missing."""
    is_long = isinstance(given, list | tuple) and any(
        type(id) is int and id >= 2**63 for id in given
    )
    has_nan = isinstance(given, list | tuple) and any(
        type(id) is float and id != id for id in given
    )
    ids = on_host(np.array(given, object) if is_long or has_nan else given).reshape(-1)
    try:
        return pa.array(ids.astype(ids.dtype.newbyteorder("="), copy=False), from_pandas=True)
    except OverflowError:  # whole numbers of over 64 bits, such as UUIDs
        return pa.array([None if id is None else str(id) for id in ids])
    except pa.ArrowException as error:
        raise aliquot.InvalidTypeError(f"{role} must be numbers or text: {error}") from error


def _group_sizes(qid: Any) -> NDArray[np.int64]:
    """Return the lengths of the runs of equal ids. The runs may come in any order."""
    ids = arrow_ids(qid, "qid")
    if ids.null_count:
        raise aliquot.InvalidValueError(
            f"the qid of row {pc.index(ids.is_null(), True)} is missing"
        )
    steps = np.diff(ids.dictionary_encode().indices.to_numpy(), prepend=-1)  # numbered as they come
    if len(back := np.flatnonzero(steps < 0)):
        raise aliquot.InvalidValueError(
            f"qid {ids[back[0]]} comes again in row {back[0]}; sort the rows so that each query's "
            "are together"
        )
    return np.diff(np.flatnonzero(steps), append=len(ids))


def _row_weights(weight: NDArray[np.float32], sizes: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return a weight for each row, from one for each query, or one for each row that agrees."""
    if len(weight) == len(sizes):
        return np.repeat(weight, sizes)
    if len(weight) == sizes.sum():
        firsts = np.repeat(weight[np.cumsum(sizes) - sizes], sizes)
        if len(odd := np.flatnonzero(weight != firsts)):
            raise aliquot.InvalidValueError(
                f"XGBoost weights a query as a whole, but row {odd[0]} differs from its query's"
            )
    return weight
