"""One worker's rows of a table, and its way to add up numbers with the other workers."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import AliquotError
from aliquot._jit.structs import Struct, struct

_ALLREDUCE = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int
)


@struct
class Shard(Struct):
    """One worker's part of a table, which is all the workers' rows in the order of their ranks.

    Every worker must make the same calls in the same order, even one that has no rows.
    """

    n_rows: int
    first_row: int
    """The number of this worker's first row in the table."""
    n_all_rows: int
    rank: int
    n_workers: int
    function: int
    """The address of C's `int allreduce(void *values, size_t count, int type, int operation)`.

    It returns 0 for success. The next fields are its codes for two types and for the sum.
    """
    int64_code: int
    float64_code: int
    sum_code: int
    has_failed: bool
    """Whether an allreduce has failed. No other is then tried."""

    @staticmethod
    def alone(n_rows: int) -> "Shard":
        """Return the shard of a table that has only one worker."""
        return Shard(n_rows=n_rows, n_all_rows=n_rows, n_workers=1)

    def allreduce(self, values: Any) -> NDArray[Any]:
        """Return the sum of every worker's array, as int64 or as float64."""
        is_float = np.asarray(values).dtype.kind == "f"
        sums = np.array(values, np.float64 if is_float else np.int64, order="C")
        if self.n_workers > 1 and not self.has_failed:
            code = self.float64_code if is_float else self.int64_code
            status = _ALLREDUCE(self.function)(sums.ctypes.data, sums.size, code, self.sum_code)
            self.has_failed = status != 0
        self.check()
        return sums

    def counts(self, own: int) -> NDArray[np.int64]:
        """Return the integer that each worker gives as `own`, in the order of their ranks."""
        by_rank = np.zeros(self.n_workers, np.int64)
        by_rank[self.rank] = own
        return self.allreduce(by_rank)

    def allgather(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return every worker's array, joined along the first axis in the order of their ranks."""
        if self.n_workers == 1:
            return values
        counts = self.counts(len(values))
        shape = int(counts.sum()), *values.shape[1:]
        n_bytes = int(np.prod(shape)) * values.itemsize
        # Each worker fills its own part and leaves the rest 0, so the sum as int64 has every part.
        words = np.zeros(n_bytes // 8 + 1, np.int64)
        joined: NDArray[Any] = np.ndarray(shape, values.dtype, words)
        start = counts[: self.rank].sum()
        joined[start : start + len(values)] = values
        return np.ndarray(shape, values.dtype, self.allreduce(words))

    def spread_rows(self, count: int) -> NDArray[np.int64]:
        """Return this worker's part of a sample of the table, counted from its own first row.

        It has one row from each of `count` equal stretches, at places that follow no period.
        """
        if self.n_all_rows <= count:
            return np.arange(self.n_rows, dtype=np.int64)
        edges = np.arange(count + 1, dtype=np.int64) * self.n_all_rows // count
        fractions = np.random.PCG64(0).random_raw(count) >> np.uint64(32)
        offsets = (fractions.astype(np.int64) * np.diff(edges)) >> 32
        rows = edges[:-1] + offsets - self.first_row
        return np.asarray(rows[(rows >= 0) & (rows < self.n_rows)])

    def check(self) -> None:
        """Raise the error of an allreduce that has failed."""
        if self.has_failed:
            raise AliquotError("the workers have lost contact; one of them may have failed")
