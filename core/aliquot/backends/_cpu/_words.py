"""Philox on sixteen positions at once."""

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import splat
from aliquot.backends._base import Array
from aliquot.backends._philox import KEY_STEPS, LOW, MULTIPLIERS, ROUNDS


@helper
def philox(positions: Array, step: np.uint64, key: np.uint64) -> tuple[Array, Array, Array, Array]:
    """Return four vectors of words. Lanes are 64 bits wide, and only their low halves count."""
    low, half = splat(np.uint64(LOW)), splat(np.uint64(32))
    a, b, c, d = positions, positions >> half, splat(step), splat(step) >> half
    key_low, key_high = key, key >> np.uint64(32)
    for _ in range(ROUNDS):
        p = (a & low) * splat(np.uint64(MULTIPLIERS[0]))
        q = (c & low) * splat(np.uint64(MULTIPLIERS[1]))
        a, b, c, d = (q >> half) ^ b ^ splat(key_low), q, (p >> half) ^ d ^ splat(key_high), p
        key_low, key_high = key_low + np.uint64(KEY_STEPS[0]), key_high + np.uint64(KEY_STEPS[1])
    return a & low, b & low, c & low, d & low
