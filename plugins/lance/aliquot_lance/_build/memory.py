"""How encoding and writing share `memory_limit`."""

import ctypes
import math
import platform
from dataclasses import dataclass

import aliquot
from aliquot.hosts import thread_count

UNLIMITED = 2**62
"""The number of bytes that stands for having no limit."""

_MOST_HELD = 1 << 30  # The bytes of encoded rows that are held, even without a limit.
_PIECE = 4 << 20  # The bytes of rows that a thread takes at once, unless the limit is tight.
# A piece is at most limit / (32 * threads). That keeps the queued pieces and their copies within a
# quarter of the limit.
_PIECES_PER_THREAD = 32
_PARTITION_SHARE = 0.8  # The share of the limit for a whole partition and Lance's buffers.
_LANCE_BUFFER_BYTES = 24 << 20


@dataclass(frozen=True)
class Budget:
    """Divides a `memory_limit` in bytes among the uses that encoding and writing have for it."""

    limit: int | None

    @property
    def held(self) -> int:
        """The bytes of encoded rows to hold in memory before they are spilled to disk."""
        return min(_MOST_HELD, self._total // 4)

    @property
    def piece(self) -> int:
        """The bytes of rows that one thread takes at once."""
        return min(_PIECE, self._total // _PIECES_PER_THREAD // thread_count())

    def release(self) -> None:
        """Return freed memory to the system. glibc keeps it, so each step would add more."""
        if self.limit is not None and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def has_room_beside_held(self, needed: int) -> bool:
        """Return whether a partition of `needed` bytes fits while the encoded rows are held."""
        return self.limit is None or needed <= self._for_partition - self.held

    def check_partition(self, rows: int, row_bytes: int, n_parts: int, what: str) -> None:
        """Refuse a partition that must be in memory whole, and does not fit.

        `n_parts` is the number of partitions, and `what` names this one in the error message.
        """
        needed = rows * row_bytes
        if needed <= self._for_partition:
            return
        enough_megabytes = math.ceil((needed + _LANCE_BUFFER_BYTES) / _PARTITION_SHARE / 10**6)
        rows_that_fit = max(self._for_partition // row_bytes, 1)
        # Partitions are uneven, so the advice is for twice as many as would just fit.
        enough_partitions = math.ceil(2 * n_parts * rows / rows_that_fit)
        raise aliquot.InvalidValueError(
            f"{what} of {rows:,} rows does not fit in memory_limit, which has room for "
            f"{rows_that_fit:,}; give at least {enough_megabytes:,}MB, or about "
            f"num_partitions={enough_partitions}"
        )

    @property
    def _total(self) -> int:
        return self.limit or UNLIMITED

    @property
    def _for_partition(self) -> int:
        """The bytes for one partition that must be in memory whole."""
        return int(_PARTITION_SHARE * self._total) - _LANCE_BUFFER_BYTES
