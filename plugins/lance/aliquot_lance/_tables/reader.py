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

_FAULTS = (None, "null", "not finite", "too long", "zero")
_LONGEST = 1e18  # past this length, distances overflow float32, in Lance's search too
_SHORTEST = 1e-18  # and below this one they underflow, so that Lance finds no direction
_REMOTE_BYTES = 32 << 20  # a batch's requests go out together, so its latency is paid once
_SCANNED_FOR_A_TAKE = 4096  # bytes that a scan reads while Lance takes one row, on a local disk
_COPIES = 16  # of a batch on each thread: waiting, being decoded, and being worked on


class Vectors(NamedTuple):
    """The usable vectors of one batch."""

    values: Array
    """`n` of `VectorReader.row_type` on the device; of unit length under cosine."""
    row_ids: NDArray[np.uint64]
    """For each vector. Those of one row are together."""
    left_out: Counter[str]
    """The rows that have no usable vector, by reason."""
    dropped: int
    """The unusable vectors of rows that have usable ones too."""
    rows_read: int
    stored: Any = None
    """`values` as the dataset holds them, on the host."""


@dataclass(frozen=True)
class VectorReader:
    column: VectorColumn
    backend: Backend
    metric: str
    memory_limit: int | None = None
    packed: bool = False
    """Whether bits stay in their bytes, and do not each become a float32."""

    @property
    def row_type(self) -> np.dtype[Any]:
        """One vector as it is given out."""
        column = self.column
        return np.dtype((np.uint8, (column.dim,)) if self.packed else (np.float32, (column.width,)))

    @cached_property
    def batch_rows(self) -> int:
        size = self.backend.batch_bytes()
        if _host.is_remote(self.column.dataset):
            size = max(size, _REMOTE_BYTES)
        if self.memory_limit is not None:
            size = min(size, self.memory_limit // (_COPIES * thread_count()))
        return max(int(size / (self.row_type.itemsize * self.column.vectors_per_row)), 16)

    def tables(self, work: Callable[[pa.Table], Result]) -> Generator[Result, None, None]:
        """Read every live row in batches, and yield what `work` makes of each, in order."""
        dataset, names = self.column.dataset, [self.column.name]
        spans = _host.spans(self.column.fragments, self.batch_rows)
        return self.backend.map(lambda span: work(_host.read_span(dataset, names, span)), spans)

    def scan(self, work: Callable[[Vectors], Result]) -> Generator[Result, None, None]:
        """Do as `tables` does, with each batch's usable vectors."""
        return self.tables(lambda table: work(self.decode(table)))

    def take(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        """Read the live rows at these ascending positions, in batches."""
        column = self.column
        step = self.batch_rows
        if len(rows) == column.n_rows:
            return self.scan(lambda vectors: vectors)
        column_bytes = column.n_rows * self.row_type.itemsize * column.vectors_per_row
        if column_bytes < len(rows) * _SCANNED_FOR_A_TAKE and not _host.is_remote(column.dataset):
            return self._take_by_scan(rows)

        def read(start: int) -> Vectors:
            wanted = pa.array(rows[start : start + step])
            return self.decode(column.dataset.take(wanted, [column.name, "_rowid"]))

        return self.backend.map(read, range(0, len(rows), step))

    def _take_by_scan(self, rows: NDArray[np.int64]) -> Iterator[Vectors]:
        column = self.column
        spans = list(_host.spans(column.fragments, self.batch_rows))
        edges = np.cumsum([0, *(span.length for span in spans)])
        wanted = np.split(rows, rows.searchsorted(edges[1:-1]))

        def read(number: int) -> Vectors:
            table = _host.read_span(column.dataset, [column.name], spans[number])
            return self.decode(table.take(wanted[number] - edges[number]))

        return self.backend.map(read, [number for number, some in enumerate(wanted) if len(some)])

    def reads_so_far(self) -> NDArray[np.int64]:
        """Return a running count of the reads of storage, and of their bytes."""
        return _host.reads_so_far(self.column.dataset)

    def decode(self, batch: pa.Table) -> Vectors:
        """Return the usable vectors of a batch whose first column is this one."""
        lists, row_ids, dim = values_in(batch), batch.column("_rowid").to_numpy(), self.column.dim
        if self.column.multivector:
            counts = pc.list_value_length(lists).fill_null(0).to_numpy()
            lists = lists.flatten()
        flat = lists.values.slice(lists.offset * dim, len(lists) * dim)
        null = lists.is_null().to_numpy(zero_copy_only=False)
        # A null element reads as NaN. What lies under a null vector is arbitrary, often zeros.
        flat = flat.fill_null(0) if self.column.binary else flat
        stored = flat.to_numpy(zero_copy_only=False).reshape(-1, dim)
        values, faults = self.keep_usable(stored, null)
        usable, dropped = faults == 0, 0
        if self.column.multivector:
            owners = np.repeat(np.arange(len(counts)), counts)
            alive = np.bincount(owners[usable], minlength=len(counts)) > 0
            row_ids, dropped = row_ids[owners], int(np.count_nonzero(alive[owners] & ~usable))
            firsts = np.where(counts > 0, np.cumsum(counts) - counts, len(faults))
            faults = np.append(faults, _FAULTS.index("null"))[firsts[~alive]]
        counted = zip(_FAULTS, np.bincount(faults).tolist(), strict=False)
        left_out = Counter({reason: count for reason, count in counted if reason and count})
        stored = stored if usable.all() else stored[usable]
        return Vectors(values, row_ids[usable], left_out, dropped, len(batch), stored)

    def keep_usable(
        self, given: NDArray[Any], null: NDArray[np.bool_]
    ) -> tuple[Array, NDArray[Any]]:
        """Return the vectors that the metric can measure, and each one's fault, or else 0."""
        backend, values = self.backend, self.on_device(given)
        lengths = np.ones(len(given))
        if not self.packed:
            lengths = np.sqrt(backend.to_host(backend.squared_lengths(values)))
        zero = (lengths < _SHORTEST) & (self.metric == "cosine")
        faults = np.select([null, ~np.isfinite(lengths), lengths > _LONGEST, zero], [1, 2, 3, 4])
        if faults.any():
            usable = np.flatnonzero(faults == 0)
            values, lengths = values[backend.to_device(usable)], lengths[usable]
        if self.metric == "cosine":
            values = values * backend.to_device(1 / lengths[:, None], np.float32)
        return values, faults

    def on_device(self, given: NDArray[Any]) -> Array:
        """Return vectors in the column's form as float32, where one too large is infinite."""
        if self.packed:
            return self.backend.to_device(given)
        given = np.unpackbits(given, axis=1) if self.column.binary else given
        with np.errstate(over="ignore"):
            return self.backend.to_device(given).astype(np.float32, copy=False)

    def as_stored(self, values: Array) -> NDArray[Any]:
        """Round vectors to the column's form."""
        values, dtype = self.backend.to_host(values), self.column.dtype
        if self.column.binary:
            return values if self.packed else np.packbits(values > 0.5, axis=-1)
        limit = min(float(np.finfo(dtype).max), float(np.finfo(np.float32).max))
        return np.asarray(np.clip(values, -limit, limit), dtype)
