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

_ROWS_FOR_ESTIMATE = 256  # The rows that are read to estimate how many vectors a row has.


def open_dataset(dataset: Any, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    """Return a separate handle, fixed at one version, on a `LanceDataset`, URI or LanceDB table."""
    if hasattr(dataset, "to_lance"):
        _refuse_async(dataset)
        if str(getattr(dataset, "uri", "")).startswith("memory:"):
            raise aliquot.InvalidValueError("only LanceDB can read a table that is in memory")
        dataset = dataset.to_lance()
    elif isinstance(dataset, str | os.PathLike):
        dataset = _open_uri(os.fspath(dataset), storage_options)
    if not isinstance(dataset, lance.LanceDataset):
        raise aliquot.InvalidTypeError(
            "dataset must be a LanceDataset, a URI or a local LanceDB table, "
            f"not {type(dataset).__name__}"
        )
    return _host.pinned(dataset)


def open_latest(dataset: Any, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    """Bring the user's handle up to date, and return a separate handle at that latest version.

    A LanceDB table that has a version checked out is refused, since LanceDB allows it no writes.
    """
    if hasattr(dataset, "to_lance"):
        _refuse_async(dataset)
        if _host.is_checked_out(dataset):
            raise aliquot.InvalidValueError(
                "the table has a version checked out; call checkout_latest() first"
            )
    if hasattr(dataset, "checkout_latest"):
        dataset.checkout_latest()
    return open_dataset(dataset, storage_options)


def _open_uri(uri: str, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    try:
        return lance.dataset(uri, storage_options=storage_options)
    except (OSError, ValueError) as error:
        cause = "none is there" if "not found" in str(error).lower() else error
        message = f"cannot open a Lance dataset at {uri!r}: {cause}"
        raise aliquot.InvalidValueError(message) from error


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
    """Whether each row holds a list of vectors."""
    n_rows: int
    """The number of live rows in `fragments`."""
    fragment_ids: tuple[int, ...] | None = None
    """The fragments to scan and index, or `None` for all of them."""

    @classmethod
    def find(cls, dataset: lance.LanceDataset, name: str | list[str]) -> "VectorColumn":
        """Return the column called `name`, or raise an error that lists the vector columns."""
        if isinstance(name, list) and len(name) == 1:
            name = name[0]
        types = dict(_paths_and_types(dataset.schema))
        path = _matching_path(name, list(types))
        if path is None:
            raise aliquot.InvalidValueError(
                f"the dataset has no column {name!r}; {_describe_choices(dataset)}"
            )
        vector_type = _vector_type(types[path])
        if vector_type is None:
            raise aliquot.InvalidTypeError(
                f"column {path!r} of the dataset holds {types[path]}, not fixed-size lists of "
                f"float16, float32, float64 or uint8; {_describe_choices(dataset)}"
            )
        # The dtype is taken from an empty array, since `to_pandas_dtype` may need pandas.
        dtype = pa.array([], vector_type.value_type).to_numpy().dtype
        return cls(
            dataset=dataset,
            name=path,
            dim=vector_type.list_size,
            dtype=dtype,
            multivector=pa.types.is_list(types[path]),
            n_rows=dataset.count_rows(),
        )

    @property
    def fragments(self) -> list[lance.LanceFragment]:
        return _host.fragments(self.dataset, self.fragment_ids)

    @cached_property
    def last_fragment(self) -> int:
        """The greatest id among the column's fragments."""
        return max((fragment.fragment_id for fragment in self.fragments), default=0)

    def within(self, fragment_ids: tuple[int, ...]) -> "VectorColumn":
        """Return the part of the column that lies in some fragments."""
        fragments = _host.fragments(self.dataset, fragment_ids)
        n_rows = sum(fragment.count_rows() for fragment in fragments)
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
        """The length of a vector once it is unpacked, with one number for each bit if binary."""
        return 8 * self.dim if self.binary else self.dim

    @cached_property
    def vectors_per_row(self) -> float:
        """An estimate of the mean number of vectors in a row, by which reads are sized."""
        if not self.multivector or not self.n_rows:
            return 1
        rows = np.unique(np.linspace(0, self.n_rows - 1, _ROWS_FOR_ESTIMATE).astype(np.int64))
        lists = values_in(self.dataset.take(rows, [self.name]))
        mean_length = pc.mean(pc.list_value_length(lists)).as_py()  # `None` if all are null
        return max(float(mean_length or 1), 1)


def vector_names(dataset: lance.LanceDataset) -> list[str]:
    """Return the paths of the columns that could be indexed."""
    columns = _paths_and_types(dataset.schema)
    return [path for path, data_type in columns if _vector_type(data_type) is not None]


def values_in(batch: pa.Table) -> pa.Array:
    """Return a batch's first column as one array, unwrapped from structs and extension types."""
    chunks = batch.column(0)
    values = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    while pa.types.is_struct(values.type):  # `take` returns a nested column inside its parents.
        values = values.flatten()[0]
    return getattr(values, "storage", values)


def _describe_choices(dataset: lance.LanceDataset) -> str:
    """Return the part of an error message that lists the dataset's vector columns."""
    names = vector_names(dataset)
    if not names:
        return "it has no vector column"
    return f"its vector columns are {', '.join(map(repr, names))}"


def _matching_path(name: object, paths: list[str]) -> str | None:
    """Return the one path that `name` matches: exactly, or else ignoring backticks, or case too."""
    if not isinstance(name, str):
        return None
    for normalize in str, _unquoted, _unquoted_in_lower_case:
        matches = [path for path in paths if normalize(path) == normalize(name)]
        if len(matches) == 1:
            return matches[0]
    return None


def _unquoted(path: str) -> str:
    return path.replace("`", "")


def _unquoted_in_lower_case(path: str) -> str:
    return _unquoted(path).casefold()


def _paths_and_types(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield the path, as Lance spells it, and the type of each column, including nested ones."""
    for field in fields:
        name = field.name
        if "." in name or "`" in name:
            escaped = name.replace("`", "``")
            name = f"`{escaped}`"
        path = prefix + name
        yield path, field.type
        if pa.types.is_struct(field.type):
            yield from _paths_and_types(field.type, f"{path}.")


def _vector_type(data_type: pa.DataType) -> pa.FixedSizeListType | None:
    """Return the type of one vector in such a column, or `None` if Lance cannot index it."""
    if isinstance(data_type, pa.FixedShapeTensorType) and len(data_type.shape) == 1:
        data_type = data_type.storage_type
    elif pa.types.is_list(data_type):
        data_type = data_type.value_type
    if not pa.types.is_fixed_size_list(data_type):
        return None
    if pa.types.is_floating(data_type.value_type) or data_type.value_type == pa.uint8():
        return data_type
    return None
