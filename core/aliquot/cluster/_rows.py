"""Rows that may be more than memory holds, and can be read again and again."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot._files import spilling
from aliquot._scratch import temporary_folder
from aliquot.backends import Array, Backend
from aliquot.cluster._inputs import as_matrix, check_bits, check_vectors, unit_length
from aliquot.rows._api import sample
from aliquot.sources import as_bytes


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
    """Gives the rows from one number up to another."""

    @property
    def row_bytes(self) -> int:
        """The memory to reckon for a row, with its labels and its random key."""
        return self.dtype.itemsize * self.dim + 40

    @property
    def most_rows(self) -> int:
        return self.budget // self.row_bytes

    def chunks(self) -> Iterable[Array]:
        """Yield all the rows: at once if they fit, and else in chunks of a third of the budget."""
        step = self.n_rows if self.n_rows <= self.most_rows else max(self.most_rows // 3, 1)
        return (self.read(at, min(at + step, self.n_rows)) for at in range(0, self.n_rows, step))

    def held(self, seed: int) -> Array:
        """Return all the rows if they fit, and else a simple random sample of as many as do."""
        if self.n_rows <= self.most_rows:
            return self.read(0, self.n_rows)
        picks = sample(self.n_rows, self.most_rows, seed=seed, device="cpu").indices
        found, done = self.backend.xp.empty((len(picks), self.dim), self.dtype), 0
        for chunk in self.chunks():
            low, high = np.searchsorted(picks, [done, done + len(chunk)]).tolist()
            found[low:high] = chunk[self.backend.to_device(picks[low:high] - done)]
            done += len(chunk)
        return found


@contextmanager
def open_rows(
    given: Any, backend: Backend, memory_limit: int | str | None, metric: str = "l2"
) -> Iterator[Rows]:
    """Open a matrix, or an iterator of them, which is spilled to disk if it does not fit."""
    # The rest of the limit is for the work. A GPU's whole memory counts, so that results repeat.
    limits = [2**62] if (memory := backend.memory()) is None else [memory.total]
    budget = min(limits if memory_limit is None else [*limits, as_bytes(memory_limit)]) // 4
    dtype = np.dtype(np.uint8 if metric == "hamming" else np.float32)

    def checked(part: Any, first_row: int) -> Array:
        part = (check_bits if dtype == np.uint8 else check_vectors)(
            "rows", part, backend, first_row
        )
        return unit_length(part, backend) if metric == "cosine" else part

    if not isinstance(given, Iterator):
        matrix = as_matrix("rows", given)
        shape: tuple[int, int] = matrix.shape
        yield Rows(backend, *shape, dtype, budget, lambda low, high: checked(matrix[low:high], low))
        return

    # The file is read and not mapped, since mapped pages count towards a process's memory.
    with (
        temporary_folder() if budget < 2**60 else nullcontext() as folder,
        spilling(),
        tempfile.SpooledTemporaryFile(
            max(budget // 2, 1), dir=str(folder) if folder else None
        ) as spill,
    ):
        n_rows = dim = 0
        for part in (part for part in given if not hasattr(part, "__len__") or len(part)):
            part = checked(part, n_rows)
            if part.shape[1] != (dim := dim or part.shape[1]):
                raise InvalidValueError(f"rows have {dim} columns at first, then {part.shape[1]}")
            spill.write(backend.to_host(part).data)
            n_rows += len(part)

        def read(low: int, high: int) -> Array:
            spill.seek(dtype.itemsize * dim * low)
            values = np.frombuffer(spill.read(dtype.itemsize * dim * (high - low)), dtype)
            return backend.to_device(values.reshape(-1, dim))

        yield Rows(backend, n_rows, dim, dtype, budget, read)
