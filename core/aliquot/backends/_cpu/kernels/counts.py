"""The probabilities of ids and their expected counts. Logarithms are series, which run in vectors.

A `table` is a plain tuple: its kind, its size, and a tree's sums or an alias table's probabilities.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import item, prefetch, put
from aliquot.backends._ids import LOG_UNIFORM, MIN_ACCURATE_MASS, TREE, UNIFORM
from aliquot.backends._kernels import Array

_PREFETCH_AHEAD = 32  # ids
_MANTISSA_BITS = 52
_EXPONENT_OF_HALF = 1022


@helper
def _log_ratio(z: float) -> float:
    """Return `ln((1 + z) / (1 - z))` for `|z| <= 1/3`, from the two halves of its series."""
    square = z * z
    fourth = square * square
    even = 0.0
    odd = 0.0
    for power in range(33, 0, -4):
        even = even * fourth + 2 / power
        odd = odd * fourth + 2 / (power + 2)
    return (even + odd * square) * z


@kernel
def probabilities(
    table: tuple[int, int, Array], ids: Array, scale: float, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]` with the probabilities of those ids, times `scale`."""
    kind, size, weights = table
    if kind == UNIFORM:
        for i in range(first, last):
            put(out, i, scale / size)
    elif kind == LOG_UNIFORM:
        factor = scale / np.log1p(size)
        for i in range(first, last):
            put(out, i, _log_ratio(1 / (2.0 * item(ids, i) + 3)) * factor)
    else:
        offset = len(weights) // 2 if kind == TREE else 0
        total = weights[1] if kind == TREE else 1.0
        for i in range(first, last):
            prefetch(weights, offset + item(ids, min(i + _PREFETCH_AHEAD, last - 1)))
            put(out, i, item(weights, offset + item(ids, i)) * scale / total)


@kernel
def unique_counts(table: tuple[int, int, Array], ids: Array, waits: Array, out: Array) -> bool:
    """Fill `out` with the expected counts of `ids`. Return whether enough mass is left to be sure.

    The first ids are those that were drawn. `waits` has a random integer under 2**53 for each of
    them, and one more, and is overwritten. `candidates/_draw.py` explains the method.
    """
    first: Any = np.int64(0)  # for a literal, Numba would compile `probabilities` again
    probabilities(table, ids, 1.0, out, first, len(ids))

    # Replace each integer by the logarithm of its fraction of 2**53, in place.
    floats = waits.view(np.float64)
    for i in range(len(waits)):
        put(floats, i, item(waits, i) | 1)
    for i in range(len(waits)):
        bits = item(waits, i)  # these are split into exponent and mantissa, as by `frexp`
        put(waits, i, bits & ((1 << _MANTISSA_BITS) - 1) | _EXPONENT_OF_HALF << _MANTISSA_BITS)
        exponent = np.int32((bits >> _MANTISSA_BITS) - _EXPONENT_OF_HALF - 53)
        mantissa = item(floats, i)
        put(floats, i, exponent * np.log(2.0) + _log_ratio((mantissa - 1) / (mantissa + 1)))

    # Each wait is exponential, at the rate of the mass that has not been drawn.
    time = 0.0
    drawn_mass = 0.0
    for i in range(len(waits) - 1):
        time = time - item(floats, i) / (1 - drawn_mass)
        drawn_mass += item(out, i)
    time = time - floats[-1] / (1 - drawn_mass)

    # A count is `1 - exp(-x)`. Its series runs in vectors, and is used where `x` is small.
    by_series = np.empty(len(out))
    for i in range(len(out)):
        x = item(out, i) * time
        total = 1.0
        for degree in range(10, 1, -1):
            total = 1 - total * x * (1 / degree)
        put(by_series, i, total * x)
    for i in range(len(out)):
        x = item(out, i) * time
        put(out, i, item(by_series, i) if x < 0.125 else -np.expm1(-x))
    return 1 - drawn_mass >= MIN_ACCURATE_MASS


@kernel
def add_weights(sums: Array, ids: Array, amounts: Array) -> None:
    """Add each amount to its id's leaf in a tree of sums, and to every ancestor of that leaf."""
    for i in range(len(ids)):
        node = len(sums) // 2 + ids[i]
        while node:
            put(sums, node, item(sums, node) + amounts[i])
            node >>= 1
