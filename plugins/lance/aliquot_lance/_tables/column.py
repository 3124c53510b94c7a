"""Opening a dataset at one version, and finding its column of vectors."""

import inspect
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import aliquot
from aliquot_lance import _host

_PROBE_ROWS = 256  # rows that tell how many vectors a row has


def open_dataset(dataset: Any, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    """Return a handle of our own on a `LanceDataset`, a URI or a LanceDB table."""
    if hasattr(dataset, "to_lance"):
        _refuse_async(dataset)
        if str(getattr(dataset, "uri", "")).startswith("memory:"):
            raise aliquot.InvalidValueError("only LanceDB can read a table that is in memory")
        dataset = dataset.to_lance()
    elif isinstance(dataset, str | os.PathLike):
        try:
            dataset = lance.dataset(os.fspath(dataset), storage_options=storage_options)
        except (OSError, ValueError) as error:
            cause = "none is there" if "not found" in str(error).lower() else error
            message = f"cannot open a Lance dataset at {os.fspath(dataset)!r}: {cause}"
            raise aliquot.InvalidValueError(message) from error
    if not isinstance(dataset, lance.LanceDataset):
        raise aliquot.InvalidTypeError(
            "dataset must be a LanceDataset, a URI or a local LanceDB table, "
            f"not {type(dataset).__name__}"
        )
    return _host.pinned(dataset)


def open_latest(dataset: Any, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    """As `open_dataset`, after bringing the user's handle up to date."""
    if hasattr(dataset, "to_lance"):
        _refuse_async(dataset)
        if _host.is_checked_out(dataset):
            raise aliquot.InvalidValueError(
                "the table has a version checked out; call checkout_latest() first"
            )
    if hasattr(dataset, "checkout_latest"):
        dataset.checkout_latest()
    return open_dataset(dataset, storage_options)


def _refuse_async(table: Any) -> None:
    if inspect.iscoroutinefunction(table.to_lance):
        raise aliquot.InvalidTypeError("in place of an async table, pass `await table.to_lance()`")


@dataclass(frozen=True)
class VectorColumn:
    """A column of fixed-size vectors, or of lists of them, in one version of a dataset."""

    dataset: lance.LanceDataset
    name: str
    dim: int
    dtype: np.dtype[Any]
    multivector: bool
    n_rows: int
    fragment_ids: tuple[int, ...] | None = None
    """Those that are to be scanned and indexed, if not all."""

    @classmethod
    def find(cls, dataset: lance.LanceDataset, name: str | list[str]) -> "VectorColumn":
        """Return the column called `name`, or raise an error that lists the vector columns."""
        if isinstance(name, list) and len(name) == 1:
            name = name[0]
        types, vectors = dict(_leaves(dataset.schema)), vector_names(dataset)
        choices = f"its vector columns are {', '.join(map(repr, vectors))}"
        choices = choices if vectors else "it has no vector column"
        if (path := _spelt(name, list(types))) is None:
            raise aliquot.InvalidValueError(f"the dataset has no column {name!r}; {choices}")
        if (kind := _vector_type(types[path])) is None:
            raise aliquot.InvalidTypeError(
                f"column {path!r} of the dataset holds {types[path]}, not fixed-size lists of "
                f"float16, float32, float64 or uint8; {choices}"
            )
        dtype = pa.array([], kind.value_type).to_numpy().dtype  # `to_pandas_dtype` may need pandas
        several = pa.types.is_list(types[path])
        return cls(dataset, path, kind.list_size, dtype, several, dataset.count_rows())

    @property
    def fragments(self) -> list[lance.LanceFragment]:
        return _host.fragments(self.dataset, self.fragment_ids)

    @cached_property
    def last_fragment(self) -> int:
        return max((part.fragment_id for part in self.fragments), default=0)

    def within(self, fragment_ids: tuple[int, ...]) -> "VectorColumn":
        """Return the part of the column that lies in some fragments."""
        n_rows = sum(part.count_rows() for part in _host.fragments(self.dataset, fragment_ids))
        return replace(self, n_rows=n_rows, fragment_ids=fragment_ids)

    def is_indexed_by(self, index: Any) -> bool:
        """Return whether one of the dataset's `describe_indices()` is an index of this column."""
        field = self.dataset.lance_schema.field(self.name)
        return field is not None and field.id() in index.fields

    @property
    def binary(self) -> bool:
        """Whether a vector is bits, packed into bytes."""
        return self.dtype == np.uint8

    @property
    def width(self) -> int:
        """The numbers in a vector as it is worked on: one for each bit, if it is binary."""
        return 8 * self.dim if self.binary else self.dim

    @cached_property
    def vectors_per_row(self) -> float:
        """An estimate, which sizes reads."""
        if not self.multivector or not self.n_rows:
            return 1
        rows = np.unique(np.linspace(0, self.n_rows - 1, _PROBE_ROWS).astype(np.int64))
        lengths = pc.list_value_length(values_in(self.dataset.take(rows, [self.name])))
        return max(float(pc.mean(lengths).as_py() or 1), 1)


def vector_names(dataset: lance.LanceDataset) -> list[str]:
    """Return the paths of the columns that could be indexed."""
    return [path for path, kind in _leaves(dataset.schema) if _vector_type(kind) is not None]


def values_in(batch: pa.Table) -> pa.Array:
    """Return a batch's first column, out of any structs and extension types that it came in."""
    chunks = batch.column(0)
    values = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    while pa.types.is_struct(values.type):  # `take` returns a nested column in its parents
        values = values.flatten()[0]
    return getattr(values, "storage", values)


def _spelt(name: object, paths: list[str]) -> str | None:
    """Return the one path that `name` spells: exactly, without its quotes, or in another case."""
    if not isinstance(name, str):
        return None
    for form in str, lambda p: p.replace("`", ""), lambda p: p.replace("`", "").casefold():
        if len(found := [path for path in paths if form(path) == form(name)]) == 1:
            return found[0]
    return None


def _leaves(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield each column's path, as Lance spells it, and its type."""
    for field in fields:
        quoted = "`{}`".format(field.name.replace("`", "``"))
        path = prefix + (quoted if {".", "`"} & {*field.name} else field.name)
        yield path, field.type
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{path}.")


def _vector_type(kind: pa.DataType) -> pa.FixedSizeListType | None:
    """Return the type of one vector in a column of this type, if Lance can index it."""
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1:
        kind = kind.storage_type
    elif pa.types.is_list(kind):
        kind = kind.value_type
    if not pa.types.is_fixed_size_list(kind):
        return None
    return kind if pa.types.is_floating(kind.value_type) or kind.value_type == pa.uint8() else None
