"""Rows that come in any order, and are read back by partition: an external sort."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._plumbing import spilling

_WRITE_BYTES = 4 << 20  # A run is gathered and written in pieces of about this size.
_SORTING_BYTES = 20  # Each buffered row also needs its label, its position and room for the sort.


class Spill:
    """Collects rows with their partitions, and reads them back sorted by partition.

    Call `add` for each batch, then `finish`, and then `read`. Rows are buffered in memory. Each
    time that the buffer is full, it is sorted and appended, as a *run*, to a file for each column.

    Attributes:
        columns: The dtype of one row of each column.
        row_bytes: The size of a row, over all the columns.
        sizes: The number of rows in each partition.
        edges: After `finish`, partition `p` is the sorted rows `edges[p]` to `edges[p + 1]`.
    """

    def __init__(
        self,
        columns: Mapping[str, np.dtype[Any]],
        n_parts: int,
        memory: int,
        n_rows: int,
        folder: Path,
    ) -> None:
        """Buffer up to `memory` bytes, for about `n_rows` rows in `n_parts` partitions."""
        self.columns = columns
        self.row_bytes = sum(dtype.itemsize for dtype in columns.values())
        self.sizes = np.zeros(n_parts, np.int64)
        self._folder = folder
        capacity = max(min(memory // (self.row_bytes + _SORTING_BYTES), n_rows), 1)
        self._buffers = {name: np.empty(capacity, dtype) for name, dtype in columns.items()}
        self._labels = np.empty(capacity, np.min_scalar_type(n_parts))
        self._n_buffered = 0
        self._runs: list[NDArray[np.int64]] = []  # Each run's edges between partitions.

    def add(self, labels: NDArray[Any], columns: Sequence[NDArray[Any]]) -> None:
        """Add rows, given the partition of each and an array for each of `self.columns`."""
        np.add.at(self.sizes, labels, 1)
        capacity = len(self._labels)
        n_added = 0
        while n_added < len(labels):
            if self._n_buffered == capacity:
                self._write_run()
            count = min(len(labels) - n_added, capacity - self._n_buffered)
            source = slice(n_added, n_added + count)
            target = slice(self._n_buffered, self._n_buffered + count)
            self._labels[target] = labels[source]
            for buffer, column in zip(self._buffers.values(), columns, strict=True):
                buffer[target] = column[source]
            self._n_buffered += count
            n_added += count

    def finish(self, keep: bool = True) -> None:
        """End the adding. If all the rows are still in memory, `keep` lets them stay there."""
        self.edges = np.append(0, self.sizes.cumsum())
        if keep and not self._runs:
            self._order = np.argsort(self._labels[: self._n_buffered], kind="stable")
        else:
            self._write_run()
            self._buffers = {}
            self._labels = np.empty(0)
            self._run_edges = np.array(self._runs)

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Return a column's rows `[start, stop)`, in order of partition and then of arrival."""
        if self._runs:
            return self._read_runs(name, start, stop)
        return self._buffers[name].take(self._order[start:stop], axis=0, mode="clip")

    def _read_runs(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Merge the rows `[start, stop)` from the runs, with one read of each run.

        A *piece* is the rows of one partition in one run. The arrays that describe pieces have a
        row for each run, and a column for each partition that the wanted rows touch.
        """
        first, last = np.searchsorted(self.edges, [start, stop - 1], "right") - 1
        piece_edges = self._run_edges[:, first : last + 2]
        piece_sizes = np.diff(piece_edges)

        # Find where each piece starts in the sorted order, and which part of it is wanted.
        partition_starts = self.edges[first : last + 1]
        piece_starts = partition_starts + piece_sizes.cumsum(axis=0) - piece_sizes
        wanted_starts = np.clip(piece_starts, start, stop)
        wanted_sizes = np.clip(piece_starts + piece_sizes, start, stop) - wanted_starts

        # The wanted rows of a run lie together in the file. Find the first of them.
        run_sizes = self._run_edges[:, -1]
        run_starts = np.cumsum(run_sizes) - run_sizes
        skipped = np.clip(start - piece_starts[:, 0], 0, piece_sizes[:, 0])
        file_rows = run_starts + piece_edges[:, 0] + skipped

        dtype = self.columns[name]
        merged = np.empty(stop - start, dtype)
        with (self._folder / name).open("rb") as file:
            for file_row, starts, sizes in zip(file_rows, wanted_starts, wanted_sizes, strict=True):
                n_rows = sizes.sum()
                if not n_rows:
                    continue
                file.seek(file_row * dtype.itemsize)
                rows = np.frombuffer(file.read(n_rows * dtype.itemsize), dtype)
                starts_in_rows = sizes.cumsum() - sizes
                shifts = np.repeat(starts - start - starts_in_rows, sizes)
                merged[shifts + np.arange(n_rows)] = rows
        return merged

    @spilling()
    def _write_run(self) -> None:
        """Append the buffered rows to the files, sorted by partition, and empty the buffer."""
        labels = self._labels[: self._n_buffered]
        order = np.argsort(labels, kind="stable")
        for name, buffer in self._buffers.items():
            rows_per_write = _WRITE_BYTES // self.columns[name].itemsize + 1
            with (self._folder / name).open("ab") as file:
                for start in range(0, len(order), rows_per_write):
                    file.write(buffer.take(order[start : start + rows_per_write], axis=0).data)
        sizes = np.bincount(labels, minlength=len(self.sizes))
        self._runs.append(np.append(0, sizes.cumsum()))
        self._n_buffered = 0
