"""The chances of ids and their expected counts. Logarithms are series, which run in vectors."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import item, prefetch, put
from aliquot.backends._base import Array
from aliquot.backends._ids import CANCELLED

_AHEAD = 32


@helper
def _log_ratio(z: float) -> float:
    """Return `ln((1 + z) / (1 - z))` for `|z| <= 1/3`."""
    square = z * z
    fourth, even, odd = square * square, 0.0, 0.0
    for power in range(33, 0, -4):
        even, odd = even * fourth + 2 / power, odd * fourth + 2 / (power + 2)
    return (even + odd * square) * z


@kernel
def chances(
    table: tuple[Any, ...], ids: Array, scale: float, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`, read flat. A weight is asked for early, to hide its cache miss."""
    kind, size, weights = table
    offset, whole = (len(weights) // 2, weights[1]) if kind == 3 else (0, np.log1p(size))
    for i in range(first, last if kind == 0 else first):
        put(out, i, scale / size)
    for i in range(first, last if kind == 1 else first):
        put(out, i, _log_ratio(1 / (2.0 * item(ids, i) + 3)) * (scale / whole))
    for i in range(first, last if kind > 1 else first):
        prefetch(weights, offset + item(ids, min(i + _AHEAD, last - 1)))
        put(out, i, item(weights, offset + item(ids, i)) * scale / (whole if kind == 3 else 1))


@kernel
def unique_counts(table: tuple[Any, ...], ids: Array, numbers: Array, out: Array) -> bool:
    """Fill `out` with the expected counts of `ids`, unless too little mass is left to be sure.

    `numbers` are under 2**53: one for each of the first ids, which were drawn, and one more.
    """
    first: Any = np.int64(0)  # for a literal, Numba would compile `chances` again
    chances(table, ids, 1.0, out, first, len(ids))
    fractions = logs = numbers.view(np.float64)
    taken = time = 0.0
    for i in range(len(numbers)):
        put(fractions, i, item(numbers, i) | 1)
    for i in range(len(numbers)):
        bits = item(numbers, i)  # parted into exponent and mantissa, as by `frexp`
        put(numbers, i, bits & (1 << 52) - 1 | 1022 << 52)
        exponent, mantissa = np.int32((bits >> 52) - 1022 - 53), item(fractions, i)
        put(logs, i, exponent * np.log(2.0) + _log_ratio((mantissa - 1) / (mantissa + 1)))
    for i in range(len(numbers) - 1):
        time, taken = time - item(logs, i) / (1 - taken), taken + item(out, i)
    time, counts = time - logs[-1] / (1 - taken), np.empty(len(out))
    for i in range(len(out)):  # `1 - exp(-x)`, by its series where that is short
        x, total = item(out, i) * time, 1.0
        for degree in range(10, 1, -1):
            total = 1 - total * x * (1 / degree)
        put(counts, i, total * x)
    for i in range(len(out)):
        x = item(out, i) * time
        put(out, i, item(counts, i) if x < 0.125 else -np.expm1(-x))
    return 1 - taken >= CANCELLED


@kernel
def add_weights(sums: Array, ids: Array, amounts: Array) -> None:
    for i in range(len(ids)):
        node = len(sums) // 2 + ids[i]
        while node:
            put(sums, node, item(sums, node) + amounts[i])
            node >>= 1
