"""An alias table (Walker, 1977), built in linear time by one merge, in integers.

Each id has a bucket, and every bucket holds the same mass. A *light* id has less mass than that,
and its bucket is topped up by its *alias*, which is a *heavy* id.

Lay the light ids' shortfalls end to end, and beside them the heavy ids' surpluses. A light id is
topped up by the heavy one beside the start of its shortfall. That may overdraw the heavy one, whose
own bucket the next heavy one then tops up (Hübschle-Schneider and Sanders, 2019).
"""

import numpy as np
from numpy.typing import NDArray


def alias_entries(probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the values of an `IdTable` of the kind `"alias"`.

    An id can be drawn if and only if its probability is above 0.
    """
    n_ids = len(probabilities)
    alias_bits = (n_ids - 1).bit_length()
    bucket_mass = 1 << (62 - alias_bits)
    total_mass = n_ids * bucket_mass
    # Rounding up leaves every positive probability some mass. The heaviest id absorbs the excess.
    masses = np.ceil(probabilities * float(total_mass)).astype(np.int64)
    masses[masses.argmax()] += total_mass - int(masses.sum())

    light = np.flatnonzero(masses < bucket_mass)
    heavy = np.flatnonzero(masses >= bucket_mass)
    # The last element is where the last shortfall ends.
    shortfall_starts = np.append(0, np.cumsum(bucket_mass - masses[light]))
    surplus_ends = np.cumsum(masses[heavy] - bucket_mass)

    # A stable sort merges two ascending runs in one pass.
    order = np.argsort(np.concatenate([surplus_ends, shortfall_starts]), kind="stable")
    is_start = order >= len(surplus_ends)
    del order
    n_ends_before = np.flatnonzero(is_start)[:-1] - np.arange(len(light))  # each light id's start
    n_starts_before = np.flatnonzero(~is_start) - np.arange(len(heavy))  # each heavy id's end

    # An entry is the mass that a bucket keeps for its own id, followed by the bits of its alias.
    entries = np.empty(n_ids, np.int64)
    entries[light] = (masses[light] << alias_bits) | heavy[n_ends_before]
    overdrawn = shortfall_starts[n_starts_before] - surplus_ends
    entries[heavy] = ((bucket_mass - overdrawn) << alias_bits) | np.append(heavy[1:], heavy[-1])
    return entries
