"""Philox on sixteen positions at once."""

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import splat
from aliquot.backends._kernels import Array
from aliquot.backends._philox import KEY_STEPS, LOW_HALF, MULTIPLIERS, ROUNDS


@helper
def philox(positions: Array, step: np.uint64, key: np.uint64) -> tuple[Array, Array, Array, Array]:
    """Return four vectors of words. Lanes are 64 bits wide, and only their low halves matter."""
    low = splat(np.uint64(LOW_HALF))
    half = splat(np.uint64(32))
    a = positions
    b = positions >> half
    c = splat(step)
    d = splat(step) >> half
    key_low = key
    key_high = key >> np.uint64(32)
    for _ in range(ROUNDS):
        p = (a & low) * splat(np.uint64(MULTIPLIERS[0]))
        q = (c & low) * splat(np.uint64(MULTIPLIERS[1]))
        a = (q >> half) ^ b ^ splat(key_low)
        b = q
        c = (p >> half) ^ d ^ splat(key_high)
        d = p
        key_low = key_low + np.uint64(KEY_STEPS[0])
        key_high = key_high + np.uint64(KEY_STEPS[1])
    return a & low, b & low, c & low, d & low
