"""The scores of importance samplers, and their histograms."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot.backends._kernels import Array
from aliquot.backends._reference.rows import BUCKETS, UNSUMMED_BITS


@kernel
def gradient_norms(
    grad: Array, hess: Array, regularization: float, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`, in the order of operations of the plain version."""
    for row in range(np.uint64(first), np.uint64(last)):
        total = 0.0
        for target in range(grad.shape[1]):
            g = np.float64(grad[row, target])
            h = np.float64(hess[row, target])
            total += g * g + regularization * (h * h)
        out[row] = np.sqrt(total)


@kernel
def tally(bits: Array, low: int, shift: int, out: Array, first: int, last: int) -> None:
    """Add each of the equal chunks `[first, last)` of `bits` to its own histogram in `out`."""
    for chunk in range(first, last):
        counts = out[chunk, 0]
        offsets = out[chunk, 1]
        start = len(bits) * chunk // len(out)
        stop = len(bits) * (chunk + 1) // len(out)
        for value in bits[start:stop]:
            offset = (value & 0x7FFFFFFFFFFFFFFF) - low
            bucket = np.uint64(offset >> shift)  # a negative offset becomes too large
            if bucket < BUCKETS:
                counts[bucket] += 1
                offsets[bucket] += (offset & ((1 << shift) - 1)) >> UNSUMMED_BITS
