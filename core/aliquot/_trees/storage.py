"""Where a table's bins lie: in memory, or in temporary files that are read a page at a time.

A file is mapped whole, so kernels read it as they read memory. Work on it goes through the rows in
*pages*, and after each the process gives back all that it has touched. The system keeps what it can
spare in its cache, and reads the rest from disk again.
"""

import ctypes
import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._files import spilling
from aliquot._jit.native import Kernel
from aliquot._jit.structs import Int64s, Struct, aligned, struct
from aliquot._jit.team import current_team

CAN_PAGE = hasattr(os, "posix_fallocate")
"""Whether the system has the call that reserves a file's room. macOS and Windows lack it."""

_SLACK_BYTES = 512  # kernels read whole vectors, which may reach past an array's end


@struct
class Storage(Struct):
    """The allocator of a table's arrays, which knows how many pages they come to."""

    page_bytes: int
    """The most bytes of the files that one page may have, or 0 for arrays in memory."""
    n_pages: int
    n_files: int
    mappings: Int64s
    """`[file, 2]`: the address and the size of each mapped file."""
    madvise: int
    """The address of C's function of that name."""
    advice: int

    @classmethod
    def of(cls, page_bytes: int | None) -> "Storage":
        """Return storage on disk, or with `None` in memory."""
        storage = cls(n_pages=1, mappings=np.empty((0, 2), np.int64))
        if page_bytes:
            storage.page_bytes = page_bytes
            storage.madvise = ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value or 0
            storage.advice = mmap.MADV_DONTNEED
        vars(storage)["files"] = []
        return storage

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Return a new array. Its file has no name, so nothing is left if the process is killed."""
        if not self.page_bytes:
            return aligned(shape, dtype)
        size = math.prod(shape) * np.dtype(dtype).itemsize + _SLACK_BYTES
        with spilling(), tempfile.TemporaryFile(prefix="aliquot-") as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk would otherwise be a SIGBUS
            mapped = mmap.mmap(file.fileno(), size)
        array: NDArray[Any] = np.ndarray(shape, dtype, mapped)
        vars(self)["files"].append(mapped)
        self.mappings = np.append(self.mappings, [[array.ctypes.data, size]], axis=0)
        self.n_files += 1
        self.n_pages = -(-int(self.mappings[:, 1].sum()) // self.page_bytes)
        return array

    def release(self) -> None:
        """Give back the memory of all that has been touched."""
        for mapped in vars(self)["files"]:
            mapped.madvise(self.advice)

    def run(self, kernel: Kernel, argument: Struct, n_tasks: int) -> None:
        """Run tasks that go through the arrays evenly, a page at a time."""
        for page in range(self.n_pages):
            first = n_tasks * page // self.n_pages
            stop = n_tasks * (page + 1) // self.n_pages
            current_team().run(kernel, argument, stop - first, first)
            self.release()
