"""How encoding and writing share `memory_limit`."""

import ctypes
import math
import platform
from dataclasses import dataclass

import aliquot
from aliquot.hosts import thread_count

_MOST_HELD = 1 << 30  # of encoded rows, without a limit
_PIECE = 4 << 20
_PIECES_A_THREAD = 32  # of the limit, so that those which wait and their copies take a quarter
_ASIDE = 24 << 20  # for Lance's buffers


@dataclass(frozen=True)
class Budget:
    limit: int | None

    @property
    def held(self) -> int:
        """For encoded rows, before they are spilled."""
        return min(_MOST_HELD, (self.limit or 2**62) // 4)

    @property
    def piece(self) -> int:
        """For the rows that one thread takes at once."""
        return min(_PIECE, (self.limit or 2**62) // _PIECES_A_THREAD // thread_count())

    def release(self) -> None:
        """Return freed memory to the system. glibc keeps it, so each step would add more."""
        if self.limit is not None and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def has_room_beside_held(self, needed: int) -> bool:
        return self.limit is None or needed <= self._for_partition - self.held

    @property
    def _for_partition(self) -> int:
        return int(0.8 * (self.limit or 2**62)) - _ASIDE

    def check_partition(self, rows: int, row_bytes: int, n_parts: int, what: str) -> None:
        """Refuse a partition that must be in memory whole, and does not fit."""
        if (needed := rows * row_bytes) > self._for_partition:
            limit = math.ceil((needed + _ASIDE) / 0.8 / 10**6)
            most = max(self._for_partition // row_bytes, 1)
            raise aliquot.InvalidValueError(
                f"{what} of {rows:,} rows does not fit in memory_limit, which has room for "
                f"{most:,}; give at least {limit:,}MB, or about num_partitions="
                f"{math.ceil(2 * n_parts * rows / most)}"
            )
