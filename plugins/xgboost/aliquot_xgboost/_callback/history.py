"""The record of which rows each round used."""

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend

_MAX_BYTES = 1 << 28


class History:
    """A bit for each row of the latest rounds: as many as fit in 256 MiB, and at least one."""

    def __init__(self, n_rows: int, backend: Backend) -> None:
        self._n_rows = n_rows
        self._backend = backend
        self._max_rounds = max(8 * _MAX_BYTES // max(n_rows, 1), 1)
        self._rounds: dict[int, Array | None] = {}

    def add(self, round: int, used: Array | None) -> None:
        """Record a flag for each row, or `None` for all of them."""
        self._rounds[round] = None if used is None else self._backend.xp.packbits(used)
        if len(self._rounds) > self._max_rounds:
            oldest = next(iter(self._rounds))
            del self._rounds[oldest]

    def flags(self, round: int) -> NDArray[np.bool_]:
        """Return whether each row was used. A negative round counts from the end."""
        first = min(self._rounds, default=0)
        last = max(self._rounds, default=-1)
        number = round + last + 1 if round < 0 else round
        if number not in self._rounds:
            raise aliquot.InvalidValueError(
                f"round {round} is not on record; rounds {first} to {last} are"
            )
        bits = self._rounds[number]
        if bits is None:
            return np.ones(self._n_rows, bool)
        return np.unpackbits(self._backend.to_host(bits), count=self._n_rows).view(bool)
