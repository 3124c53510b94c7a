"""Reading a column's usable vectors onto a device, in batches."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot.hosts import thread_count
from aliquot_lance import _host
from aliquot_lance._tables.column import VectorColumn, values_in

Result = TypeVar("Result")

# A vector's fault says why it cannot be indexed. Reports count the rows by the faults' names.
_USABLE = 0
_NULL = 1
_NOT_FINITE = 2
_TOO_LONG = 3
_ZERO = 4
_FAULT_NAMES = {_NULL: "null", _NOT_FINITE: "not finite", _TOO_LONG: "too long", _ZERO: "zero"}

_MAX_LENGTH = 1e18  # Past this length, distances overflow float32, in Lance's search too.
_MIN_LENGTH = 1e-18  # Below this length they underflow, so that Lance finds no direction.
_REMOTE_BATCH_BYTES = 32 << 20  # A batch's requests go out together, so latency is paid once.
_SCAN_BYTES_PER_TAKE = 4096  # On a local disk, a scan reads this much while Lance takes one row.
_BATCH_COPIES = 16  # The copies of a batch for each thread: waiting, being decoded, and in use.


class Vectors(NamedTuple):
    """The usable vectors of one batch."""

    values: Array
    """The vectors on the device, each a `VectorReader.row_type`, of unit length under cosine."""
    row_ids: NDArray[np.uint64]
    """The row id of each vector. The vectors of one row are next to each other."""
    left_out: Counter[str]
    """The number of rows that have no usable vector, by the name of the fault."""
    dropped: int
    """The number of unusable vectors in rows that have usable ones too."""
    rows_read: int
    stored: Any = None
    """The same vectors as the dataset holds them, in main memory."""


@dataclass(frozen=True)
class VectorReader:
    """Reads a column in batches, and leaves out the vectors that `metric` cannot measure."""

    column: VectorColumn
    backend: Backend
    metric: str
    memory_limit: int | None = None
    packed: bool = False
    """Whether bits stay in their bytes, and do not each become a float32."""

    @property
    def row_type(self) -> np.dtype[Any]:
        """The dtype, with its shape, of one vector as this reader yields it."""
        if self.packed:
            return np.dtype((np.uint8, (self.column.dim,)))
        return np.dtype((np.float32, (self.column.width,)))

    @cached_property
    def batch_rows(self) -> int:
        """The number of rows to read at once."""
        batch_bytes = self.backend.batch_bytes()
        if _host.is_remote(self.column.dataset):
            batch_bytes = max(batch_bytes, _REMOTE_BATCH_BYTES)
        if self.memory_limit is not None:
            batch_bytes = min(batch_bytes, self.memory_limit // (_BATCH_COPIES * thread_count()))
        row_bytes = self.row_type.itemsize * self.column.vectors_per_row
        return max(int(batch_bytes / row_bytes), 16)

    def tables(self, work: Callable[[pa.Table], Result]) -> Generator[Result, None, None]:
        """Read every live row in batches, and yield `work(table)` for each batch, in order."""
        column = self.column

        def read(span: _host.Span) -> Result:
            return work(_host.read_span(column.dataset, [column.name], span))

        return self.backend.map(read, _host.spans(column.fragments, self.batch_rows))

    def scan(self, work: Callable[[Vectors], Result]) -> Generator[Result, None, None]:
        """Read every live row in batches, and yield `work` of each batch's usable vectors."""
        return self.tables(lambda table: work(self.decode(table)))

    def take(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        """Read the live rows at these ascending positions, in batches."""
        column = self.column
        batch_rows = self.batch_rows
        if len(rows) == column.n_rows:
            return self.scan(lambda vectors: vectors)
        column_bytes = column.n_rows * self.row_type.itemsize * column.vectors_per_row
        is_scan_faster = column_bytes < len(rows) * _SCAN_BYTES_PER_TAKE
        if is_scan_faster and not _host.is_remote(column.dataset):
            return self._take_by_scan(rows)

        def read(start: int) -> Vectors:
            wanted = pa.array(rows[start : start + batch_rows])
            return self.decode(column.dataset.take(wanted, [column.name, "_rowid"]))

        return self.backend.map(read, range(0, len(rows), batch_rows))

    def _take_by_scan(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        """Read each span that has any of the rows whole, and keep just those rows."""
        column = self.column
        spans = list(_host.spans(column.fragments, self.batch_rows))
        edges = np.cumsum([0, *(span.length for span in spans)])
        rows_by_span = np.split(rows, rows.searchsorted(edges[1:-1]))

        def read(number: int) -> Vectors:
            table = _host.read_span(column.dataset, [column.name], spans[number])
            return self.decode(table.take(rows_by_span[number] - edges[number]))

        needed = [number for number, wanted in enumerate(rows_by_span) if len(wanted)]
        return self.backend.map(read, needed)

    def reads_so_far(self) -> NDArray[np.int64]:
        """Return a running count of the reads of storage, and of their bytes."""
        return _host.reads_so_far(self.column.dataset)

    def decode(self, batch: pa.Table) -> Vectors:
        """Return the usable vectors of a table that has this column first, and `_rowid`."""
        vectors = values_in(batch)
        row_ids = batch.column("_rowid").to_numpy()
        if self.column.multivector:
            vectors_in_row = pc.list_value_length(vectors).fill_null(0).to_numpy()
            vectors = vectors.flatten()
        stored = self._as_matrix(vectors)
        is_null = vectors.is_null().to_numpy(zero_copy_only=False)
        values, faults = self.keep_usable(stored, is_null)
        is_usable = faults == _USABLE

        dropped = 0
        if self.column.multivector:
            row_ids = np.repeat(row_ids, vectors_in_row)
            faults, dropped = _faults_of_rows(faults, vectors_in_row)
        if not is_usable.all():
            stored = stored[is_usable]
        return Vectors(
            values=values,
            row_ids=row_ids[is_usable],
            left_out=_count_by_name(faults),
            dropped=dropped,
            rows_read=len(batch),
            stored=stored,
        )

    def _as_matrix(self, vectors: pa.FixedSizeListArray) -> NDArray[Any]:
        """Return Arrow's vectors as a matrix in the column's dtype, with a row for null ones too.

        A null element reads as NaN, or as 0 among bits. What lies under a null vector is
        arbitrary, and often zeros.
        """
        dim = self.column.dim
        elements = vectors.values.slice(vectors.offset * dim, len(vectors) * dim)
        if self.column.binary:
            elements = elements.fill_null(0)
        matrix: NDArray[Any] = elements.to_numpy(zero_copy_only=False).reshape(-1, dim)
        return matrix

    def keep_usable(
        self, given: NDArray[Any], null: NDArray[np.bool_]
    ) -> tuple[Array, NDArray[Any]]:
        """Return the vectors that the metric can measure, and the fault of each given vector.

        The fault of a usable vector is 0. Under cosine, the vectors are scaled to unit length.
        """
        backend = self.backend
        values = self.on_device(given)
        if self.packed:
            lengths = np.ones(len(given))
        else:
            lengths = np.sqrt(backend.to_host(backend.squared_lengths(values)))
        has_no_direction = (lengths < _MIN_LENGTH) & (self.metric == "cosine")
        faults = np.select(
            [null, ~np.isfinite(lengths), lengths > _MAX_LENGTH, has_no_direction],
            [_NULL, _NOT_FINITE, _TOO_LONG, _ZERO],
            default=_USABLE,
        )
        if faults.any():
            usable = np.flatnonzero(faults == _USABLE)
            values = values[backend.to_device(usable)]
            lengths = lengths[usable]
        if self.metric == "cosine":
            values = values * backend.to_device(1 / lengths[:, None], np.float32)
        return values, faults

    def on_device(self, given: NDArray[Any]) -> Array:
        """Convert vectors from the column's form to `row_type`, on the device.

        A value that is too large for float32 becomes infinite.
        """
        if self.packed:
            return self.backend.to_device(given)
        if self.column.binary:
            given = np.unpackbits(given, axis=1)
        with np.errstate(over="ignore"):
            return self.backend.to_device(given).astype(np.float32, copy=False)

    def as_stored(self, values: Array) -> NDArray[Any]:
        """Round vectors on the device to the column's form, in main memory."""
        values = self.backend.to_host(values)
        if self.column.binary:
            return values if self.packed else np.packbits(values > 0.5, axis=-1)
        dtype = self.column.dtype
        limit = min(float(np.finfo(dtype).max), float(np.finfo(np.float32).max))
        return np.asarray(np.clip(values, -limit, limit), dtype)


def _faults_of_rows(faults: NDArray[Any], vectors_in_row: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Turn the faults of a multivector column's vectors into those of its rows.

    Returns the fault of each row that has no usable vector, and the number of unusable vectors in
    the other rows. A row's fault is that of its first vector, or null if it has none.
    """
    n_rows = len(vectors_in_row)
    is_usable = faults == _USABLE
    row_of_vector = np.repeat(np.arange(n_rows), vectors_in_row)
    has_usable = np.bincount(row_of_vector[is_usable], minlength=n_rows) > 0
    dropped = int(np.count_nonzero(has_usable[row_of_vector] & ~is_usable))

    first_vector = np.cumsum(vectors_in_row) - vectors_in_row
    first_vector = np.where(vectors_in_row > 0, first_vector, len(faults))
    faults = np.append(faults, _NULL)  # An empty row points at this last entry.
    return faults[first_vector[~has_usable]], dropped


def _count_by_name(faults: NDArray[Any]) -> Counter[str]:
    """Count the faults that occur, by their names."""
    counts = np.bincount(faults, minlength=max(_FAULT_NAMES) + 1).tolist()
    return Counter({name: counts[fault] for fault, name in _FAULT_NAMES.items() if counts[fault]})
