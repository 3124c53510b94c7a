"""Rows that may be more than memory holds: where they wait, and how they are read back."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import as_matrix, check_vectors, unit_length
from aliquot.rows._sample import sample

_CHUNK_BYTES = 32 << 20


class _Extent(NamedTuple):
    offset: int
    shape: tuple[int, int]


class Piles:
    """Numbered piles of float32 rows: on the device up to `room` bytes, and then in one file.

    The file is read and not mapped, since mapped pages count towards a process's memory.
    """

    def __init__(self, backend: Backend, room: int) -> None:
        self._backend, self._room = backend, room
        self._parts: defaultdict[int, list[Array | _Extent]] = defaultdict(list)
        self._file: IO[bytes] | None = None
        self.counts: defaultdict[int, int] = defaultdict(int)

    def add(self, pile: int, rows: Array) -> None:
        """Put a copy of `rows` on top of a pile."""
        self.counts[pile] += len(rows)
        if rows.nbytes <= self._room:
            self._room -= rows.nbytes
            self._parts[pile].append(rows.copy())
            return
        self._file = self._file or tempfile.TemporaryFile(prefix="aliquot-")  # noqa: SIM115
        self._parts[pile].append(_Extent(self._file.seek(0, 2), rows.shape))
        self._file.write(self._backend.to_host(rows).data)

    def parts(self, pile: int) -> Iterator[Array]:
        """Yield a pile's rows as they were added."""
        for part in self._parts[pile]:
            if isinstance(part, _Extent):
                assert self._file is not None
                self._file.seek(part.offset)
                values = np.frombuffer(self._file.read(4 * part.shape[0] * part.shape[1]), "f4")
                part = self._backend.to_device(values.reshape(part.shape))
            yield part

    def close(self) -> None:
        self._parts.clear()
        if self._file is not None:
            self._file.close()


class RowNumbers:
    """Piles of the rows of a matrix that is on the device already, and so need not be copied."""

    def __init__(self, take: Callable[[Array], Array]) -> None:
        self._take = take
        self._parts: defaultdict[int, list[Array]] = defaultdict(list)
        self.counts: defaultdict[int, int] = defaultdict(int)

    def add(self, pile: int, numbers: Array) -> None:
        self.counts[pile] += len(numbers)
        self._parts[pile].append(numbers)

    def parts(self, pile: int) -> Iterator[Array]:
        return map(self._take, self._parts[pile])

    def close(self) -> None:
        self._parts.clear()


@dataclass(frozen=True)
class Reader:
    """Checked rows that can be read again and again, in parts of any lengths."""

    backend: Backend
    n_rows: int
    dim: int
    room: int
    """The bytes of rows that may be held at once."""
    parts: Callable[[], Iterable[Array]]
    close: Callable[[], None] = lambda: None
    take: Callable[[Array], Array] | None = None
    """Gives the rows of some numbers, if they are all on the device."""

    @property
    def most_rows(self) -> int:
        return self.room // row_bytes(self.dim)

    def chunks(self) -> Iterator[Array]:
        """Yield the rows in chunks of one length, so that the parts' lengths leave no trace."""
        xp, length = self.backend.xp, _chunk_rows(self.room, self.dim)
        held: list[Array] = []
        lacking = length
        for part in self.parts():
            while len(part) >= lacking:
                yield xp.concatenate([*held, part[:lacking]]) if held else part[:lacking]
                held, part, lacking = [], part[lacking:], length
            if len(part):
                held.append(part)
                lacking -= len(part)
        if held:
            yield xp.concatenate(held)

    def whole(self) -> Array:
        """Return all the rows as one matrix."""
        parts = list(self.parts())
        return parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts)

    def some(self, size: int, seed: int) -> Array:
        """Return a simple random sample of `size` rows, or of as many as fit, or all there are."""
        if (size := min(size, self.most_rows)) >= self.n_rows:
            return self.whole()
        picks = self.backend.to_host(
            sample(self.n_rows, size, seed=seed, device=self.backend).indices
        )
        found, done = self.backend.xp.empty((size, self.dim), np.float32), 0
        for part in self.parts():
            low, high = np.searchsorted(picks, [done, done + len(part)]).tolist()
            found[low:high] = part[self.backend.to_device(picks[low:high] - done)]
            done += len(part)
        return found


def read_rows(rows: Any, backend: Backend, room: int, *, unit: bool = False) -> Reader:
    """Return the reader of a matrix, or of an iterator of them, which is used up now."""

    def checked(part: Any, first_row: int) -> Array:
        part = check_vectors("rows", part, backend, first_row)
        return unit_length(part, backend) if unit else part

    if not isinstance(rows, Iterator):
        n_rows, dim = (rows := as_matrix("rows", rows)).shape
        step = n_rows if n_rows * row_bytes(dim) <= room else _chunk_rows(room, dim)
        starts = range(0, n_rows, step)
        reader = Reader(
            backend, n_rows, dim, room, lambda: (checked(rows[i : i + step], i) for i in starts)
        )
        if not isinstance(rows, backend.xp.ndarray) or rows.device != backend.xp.empty(0).device:
            return reader
        return replace(reader, take=lambda numbers: checked(rows[numbers], 0))
    piles, dim = Piles(backend, room // 2), 0
    try:
        for part in filter(len, rows):
            part = checked(part, piles.counts[0])
            if part.shape[1] != (dim := dim or part.shape[1]):
                raise InvalidValueError(f"rows have {dim} columns at first, then {part.shape[1]}")
            piles.add(0, part)
    except BaseException:
        piles.close()
        raise
    return Reader(backend, piles.counts[0], dim, room, lambda: piles.parts(0), piles.close)


def row_bytes(dim: int) -> int:
    """Return the memory to reckon for a row, with its labels and its random key."""
    return 4 * dim + 40


def _chunk_rows(room: int, dim: int) -> int:
    return max(min(room // 4, _CHUNK_BYTES) // row_bytes(dim), 1)
