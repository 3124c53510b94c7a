"""Rows that come in any order, and are read back by partition: an external sort."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.hosts import spilling

_WRITE_BYTES = 4 << 20
_SORTING_BYTES = 20  # for each row held: its label, its place, and the sort's own


class Spill:
    """Holds up to `memory` bytes. Each time that is full, it writes a sorted run to `folder`."""

    def __init__(
        self,
        columns: Mapping[str, np.dtype[Any]],
        n_parts: int,
        memory: int,
        n_rows: int,
        folder: Path,
    ) -> None:
        """`n_rows` is about how many there will be."""
        self.columns, self._folder = columns, folder
        self.row_bytes = sum(kind.itemsize for kind in columns.values())
        capacity = max(min(memory // (self.row_bytes + _SORTING_BYTES), n_rows), 1)
        self._held = {name: np.empty(capacity, kind) for name, kind in columns.items()}
        self._labels, self._n_held = np.empty(capacity, np.min_scalar_type(n_parts)), 0
        self._runs: list[NDArray[np.int64]] = []  # each one's edges between partitions
        self.sizes = np.zeros(n_parts, np.int64)

    def add(self, labels: NDArray[Any], columns: Sequence[NDArray[Any]]) -> None:
        np.add.at(self.sizes, labels, 1)
        done = 0
        while done < len(labels):
            if self._n_held == len(self._labels):
                self._flush()
            start, count = self._n_held, min(len(labels) - done, len(self._labels) - self._n_held)
            for held, given in zip(
                [self._labels, *self._held.values()], [labels, *columns], strict=True
            ):
                held[start : start + count] = given[done : done + count]
            self._n_held, done = start + count, done + count

    def finish(self, keep: bool = True) -> None:
        """End the adding. If all the rows are still in memory, `keep` lets them stay there."""
        self.edges = np.append(0, self.sizes.cumsum())
        if keep and not self._runs:
            self._order = np.argsort(self._labels[: self._n_held], kind="stable")
        else:
            self._flush()
            self._held, self._labels, self._edges = {}, np.empty(0), np.array(self._runs)

    def read(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Return a column's rows `[start, stop)`, in order of partition and then of arrival."""
        if not self._runs:
            return self._held[name].take(self._order[start:stop], axis=0, mode="clip")
        first, last = np.searchsorted(self.edges, [start, stop - 1], "right") - 1
        edges, kind = self._edges[:, first : last + 2], self.columns[name]
        counts = np.diff(edges)
        places = self.edges[first : last + 1] + counts.cumsum(axis=0) - counts
        lows, highs = np.clip(places, start, stop), np.clip(places + counts, start, stop)
        begins = np.cumsum(self._edges[:, -1]) - self._edges[:, -1] + edges[:, 0]
        begins += np.clip(start - places[:, 0], 0, counts[:, 0])
        out = np.empty(stop - start, kind)
        with (self._folder / name).open("rb") as file:
            for begin, low, lengths in zip(begins, lows, highs - lows, strict=True):
                if total := lengths.sum():  # what is wanted of a run lies together
                    file.seek(begin * kind.itemsize)
                    rows = np.frombuffer(file.read(total * kind.itemsize), kind)
                    shifts = np.repeat(low - start - (lengths.cumsum() - lengths), lengths)
                    out[shifts + np.arange(total)] = rows
        return out

    @spilling()
    def _flush(self) -> None:
        order = np.argsort(labels := self._labels[: self._n_held], kind="stable")
        for name, held in self._held.items():
            step = _WRITE_BYTES // self.columns[name].itemsize + 1
            with (self._folder / name).open("ab") as file:
                for start in range(0, len(order), step):
                    file.write(held.take(order[start : start + step], axis=0).data)
        self._runs.append(np.append(0, np.bincount(labels, minlength=len(self.sizes)).cumsum()))
        self._n_held = 0
