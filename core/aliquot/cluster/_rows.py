"""Rows that may be more than memory holds, and can be read again and again."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot._files import spilling
from aliquot._scratch import temporary_folder
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import as_matrix, check_bits, check_vectors, unit_length
from aliquot.rows._api import sample
from aliquot.sources._source import as_bytes

_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Rows:
    """A matrix of checked rows, float32 or packed bits, which comes to the device in chunks."""

    backend: Backend
    n_rows: int
    dim: int
    dtype: np.dtype[Any]
    budget: int
    """The bytes of rows that may be held at once."""
    read: Callable[[int, int], Array]
    """`read(start, stop)` returns those rows, on the device."""

    @property
    def are_bits(self) -> bool:
        return bool(self.dtype == np.uint8)

    @property
    def row_bytes(self) -> int:
        """The bytes to allow for a row, with its labels and its random key."""
        return self.dtype.itemsize * self.dim + 40

    @property
    def max_held(self) -> int:
        """The number of rows that fit the budget."""
        return self.budget // self.row_bytes

    def chunks(self) -> Iterable[Array]:
        """Yield all the rows: at once if they fit, and else in chunks of a third of the budget."""
        size = self.n_rows if self.n_rows <= self.max_held else max(self.max_held // 3, 1)
        for start in range(0, self.n_rows, size):
            yield self.read(start, min(start + size, self.n_rows))

    def held(self, seed: int) -> Array:
        """Return all the rows if they fit, and else a simple random sample of as many as do."""
        if self.n_rows <= self.max_held:
            return self.read(0, self.n_rows)
        picks = sample(self.n_rows, self.max_held, seed=seed, device="cpu").indices
        held = self.backend.xp.empty((len(picks), self.dim), self.dtype)
        start = 0
        for chunk in self.chunks():
            low, high = np.searchsorted(picks, [start, start + len(chunk)]).tolist()
            held[low:high] = chunk[self.backend.to_device(picks[low:high] - start)]
            start += len(chunk)
        return held


@contextmanager
def open_rows(
    given: Any, backend: Backend, memory_limit: int | str | None, metric: str = "l2"
) -> Iterator[Rows]:
    """Open a matrix, or an iterator of matrices, which is spilled to disk if it does not fit."""
    budget = _budget(backend, memory_limit)
    dtype = np.dtype(np.uint8 if metric == "hamming" else np.float32)

    def checked(part: Any, first_row: int) -> Array:
        if metric == "hamming":
            return check_bits("rows", part, backend)
        part = check_vectors("rows", part, backend, first_row)
        return unit_length(part, backend) if metric == "cosine" else part

    if not isinstance(given, Iterator):
        matrix = as_matrix("rows", given)
        n_rows, dim = matrix.shape

        def read_matrix(start: int, stop: int) -> Array:
            return checked(matrix[start:stop], start)

        yield Rows(backend, n_rows, dim, dtype, budget, read_matrix)
        return

    with _spill_file(budget) as file:
        n_rows, dim = _write_parts(file, given, checked, backend)
        stored_row_bytes = dtype.itemsize * dim

        # The file is read and not mapped, since mapped pages count towards a process's memory.
        def read_file(start: int, stop: int) -> Array:
            file.seek(stored_row_bytes * start)
            values = np.frombuffer(file.read(stored_row_bytes * (stop - start)), dtype)
            return backend.to_device(values.reshape(-1, dim))

        yield Rows(backend, n_rows, dim, dtype, budget, read_file)


def _budget(backend: Backend, memory_limit: int | str | None) -> int:
    """Return the bytes that rows may take: a quarter of the limit. The rest is for the work."""
    memory = backend.memory()
    # A GPU's whole memory counts, and not what is free, so that results repeat.
    limit = _NO_LIMIT if memory is None else memory.total
    if memory_limit is not None:
        limit = min(limit, as_bytes(memory_limit))
    return limit // 4


@contextmanager
def _spill_file(budget: int) -> Iterator[IO[bytes]]:
    """Open a temporary file, which stays in memory until it passes half of the budget."""
    may_reach_disk = budget < _NO_LIMIT // 4
    with temporary_folder() if may_reach_disk else nullcontext() as folder, spilling():
        directory = str(folder) if folder else None
        with tempfile.SpooledTemporaryFile(max(budget // 2, 1), dir=directory) as file:
            yield file


def _write_parts(
    file: IO[bytes], parts: Iterator[Any], checked: Callable[[Any, int], Array], backend: Backend
) -> tuple[int, int]:
    """Check each matrix and append it to the file. Return the numbers of rows and of columns."""
    n_rows = 0
    dim = 0
    for part in parts:
        if hasattr(part, "__len__") and not len(part):
            continue
        part = checked(part, n_rows)
        if dim and part.shape[1] != dim:
            raise InvalidValueError(f"rows have {dim} columns at first, then {part.shape[1]}")
        dim = part.shape[1]
        file.write(backend.to_host(part).data)
        n_rows += len(part)
    return n_rows, dim
