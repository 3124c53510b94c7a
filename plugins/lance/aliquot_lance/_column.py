"""Opening a dataset at one version, and reading its vectors."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot_lance import _host

Result = TypeVar("Result")

_LONGEST = 1e18  # past this length, distances overflow float32, in Lance's search too


def open_dataset(dataset: Any, storage_options: dict[str, str] | None) -> lance.LanceDataset:
    """Return a handle of our own on a `LanceDataset`, a URI or a LanceDB table."""
    if hasattr(dataset, "to_lance"):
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


class Vectors(NamedTuple):
    """The usable vectors of one batch."""

    values: Array
    """float32 `(n, dim)` on the device; of unit length under cosine."""
    row_ids: NDArray[np.uint64]
    left_out: Counter[str]
    rows_read: int


@dataclass(frozen=True)
class VectorColumn:
    """A column of fixed-size float vectors, in one version of a dataset."""

    dataset: lance.LanceDataset
    name: str
    dim: int
    dtype: np.dtype[Any]
    n_rows: int

    @classmethod
    def find(cls, dataset: lance.LanceDataset, name: str | list[str]) -> "VectorColumn":
        """Return the column called `name`, or raise an error that lists the vector columns."""
        if isinstance(name, list) and len(name) == 1:
            name = name[0]
        types = dict(_leaves(dataset.schema))
        vectors = [path for path, kind in types.items() if _is_vector(kind)]
        choices = f"its vector columns are {', '.join(map(repr, vectors))}"
        choices = choices if vectors else "it has no vector column"
        if not isinstance(name, str) or name not in types:
            raise aliquot.InvalidValueError(f"the dataset has no column {name!r}; {choices}")
        if name not in vectors:
            raise aliquot.InvalidTypeError(
                f"column {name!r} of the dataset holds {types[name]}, not fixed-size lists of "
                f"float16, float32 or float64; {choices}"
            )
        kind = getattr(types[name], "storage_type", types[name])
        dtype = np.dtype(f"float{kind.value_type.bit_width}")
        return cls(dataset, name, kind.list_size, dtype, dataset.count_rows())

    def is_indexed_by(self, index: Any) -> bool:
        """Return whether one of the dataset's `describe_indices()` is an index of this column."""
        field = self.dataset.lance_schema.field(self.name)
        return field is not None and field.id() in index.fields

    def batch_rows(self, backend: Backend) -> int:
        return max(backend.batch_bytes() // (4 * self.dim), 256)

    def scan(
        self, backend: Backend, metric: str, work: Callable[[Vectors], Result]
    ) -> Iterator[Result]:
        """Read every live row in batches, and yield what `work` makes of each, in order."""

        def read(span: _host.Span) -> Result:
            return work(
                self.decode(_host.read_span(self.dataset, [self.name], span), backend, metric)
            )

        return backend.map(read, _host.spans(self.dataset, self.batch_rows(backend)))

    def take(self, rows: NDArray[np.int64], backend: Backend, metric: str) -> Iterator[Vectors]:
        """Read the live rows at these ascending positions, in batches."""
        if len(rows) == self.n_rows:
            return self.scan(backend, metric, lambda vectors: vectors)

        step = self.batch_rows(backend)

        def read(start: int) -> Vectors:
            wanted = pa.array(rows[start : start + step])
            return self.decode(self.dataset.take(wanted, [self.name, "_rowid"]), backend, metric)

        return backend.map(read, range(0, len(rows), step))

    def decode(self, batch: pa.Table, backend: Backend, metric: str) -> Vectors:
        """Return the usable vectors of a batch whose first column is this one."""
        chunks = batch.column(0)
        lists = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        while pa.types.is_struct(lists.type):  # `take` returns a nested column in its parents
            lists = lists.flatten()[0]
        lists = getattr(lists, "storage", lists)
        flat = lists.values.slice(lists.offset * self.dim, len(lists) * self.dim)
        # A null element reads as NaN. What lies under a null vector is arbitrary, often zeros.
        values = as_float32(flat.to_numpy(zero_copy_only=False).reshape(-1, self.dim), backend)
        null = lists.is_null().to_numpy(zero_copy_only=False)
        values, usable, left_out = sift(values, null, backend, metric)
        return Vectors(values, batch.column("_rowid").to_numpy()[usable], left_out, len(batch))


def as_float32(values: NDArray[Any], backend: Backend) -> Array:
    """Move vectors to the device. A value too large for float32 becomes infinite."""
    with np.errstate(over="ignore"):
        return backend.to_device(values).astype(np.float32, copy=False)


def sift(
    values: Array, null: NDArray[np.bool_], backend: Backend, metric: str
) -> tuple[Array, NDArray[np.bool_], Counter[str]]:
    """Return the vectors that `metric` can measure, which rows those are, and why not the rest."""
    lengths = np.sqrt(backend.to_host(backend.squared_lengths(values)))
    faults = {"null": null, "not finite": ~np.isfinite(lengths), "too long": lengths > _LONGEST}
    if metric == "cosine":
        faults["zero"] = lengths < np.finfo(np.float32).tiny
    usable, left_out = np.ones(len(values), bool), Counter[str]()
    for reason, fault in faults.items():
        if count := int(np.count_nonzero(fault & usable)):
            left_out[reason] = count
            usable &= ~fault
    if left_out:
        values, lengths = values[backend.to_device(usable)], lengths[usable]
    if metric == "cosine":
        values = values * backend.to_device(1 / lengths[:, None], np.float32)
    return values, usable, left_out


def _leaves(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """Yield each column's path, as Lance spells it, and its type."""
    for field in fields:
        path = prefix + (f"`{field.name}`" if "." in field.name else field.name)
        yield path, field.type
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{path}.")


def _is_vector(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) == 1:
        kind = kind.storage_type
    return bool(pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type))
