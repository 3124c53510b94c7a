"""An alias table (Walker, 1977), built in linear time by one merge, in integers.

Every bucket holds the same mass. Lay the light ids' shortfalls end to end, and beside them the
heavy ids' surpluses. A light id is topped up by the heavy one beside the start of its shortfall.
That may overdraw the heavy one, whose own bucket the next heavy one then tops up
(Hübschle-Schneider and Sanders, 2019).
"""

import numpy as np
from numpy.typing import NDArray


def alias_entries(probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the values of an `"alias"` table. An id can be drawn just if it has any weight."""
    n = len(probabilities)
    bits = (n - 1).bit_length()
    bucket = 1 << (62 - bits)
    masses = np.ceil(probabilities * float(n * bucket)).astype(np.int64)
    masses[masses.argmax()] += n * bucket - int(masses.sum())

    light, heavy = np.flatnonzero(masses < bucket), np.flatnonzero(masses >= bucket)
    starts = np.append(0, np.cumsum(bucket - masses[light]))  # and last, the end of them all
    ends = np.cumsum(masses[heavy] - bucket)
    # A stable sort merges two ascending runs in one pass.
    is_start = np.argsort(np.concatenate([ends, starts]), kind="stable") >= len(ends)
    ends_before = np.flatnonzero(is_start)[:-1] - np.arange(len(light))
    starts_before = np.flatnonzero(~is_start) - np.arange(len(heavy))

    entries = np.empty(n, np.int64)
    entries[light] = masses[light] << bits | heavy[ends_before]
    overdrawn = starts[starts_before] - ends
    entries[heavy] = (bucket - overdrawn) << bits | np.append(heavy[1:], heavy[-1])
    return entries
