"""Which rows each round used."""

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend

_MOST_BYTES = 1 << 28


class History:
    """A bit for each row of the latest rounds: as many as fit in 256 MiB, and at least one."""

    def __init__(self, n_rows: int, backend: Backend) -> None:
        self._n_rows, self._backend = n_rows, backend
        self._rounds: dict[int, Array | None] = {}

    def add(self, round: int, used: Array | None) -> None:
        """Record a flag for each row, or `None` for all of them."""
        self._rounds[round] = None if used is None else self._backend.xp.packbits(used)
        if len(self._rounds) > max(8 * _MOST_BYTES // max(self._n_rows, 1), 1):
            del self._rounds[next(iter(self._rounds))]

    def flags(self, round: int) -> NDArray[np.bool_]:
        """Return whether each row was used. A negative round counts from the end."""
        first, last = min(self._rounds, default=0), max(self._rounds, default=-1)
        if (number := round + last + 1 if round < 0 else round) not in self._rounds:
            raise aliquot.InvalidValueError(
                f"round {round} is not on record; rounds {first} to {last} are"
            )
        if (bits := self._rounds[number]) is None:
            return np.ones(self._n_rows, bool)
        return np.unpackbits(self._backend.to_host(bits), count=self._n_rows).view(bool)
