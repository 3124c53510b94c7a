"""Logarithms and powers from correctly rounded operations, so that every machine builds one table.

A library's `log` and `pow` differ between processors in the last bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LN2 = 0.6931471805599453
_MIN_EXPONENT = -900  # no positive weight falls under 2**-900, which leaves room to divide it
_BLOCK_VALUES = 1 << 14  # so few that their temporaries stay in the cache


def log_ratio(z: Any) -> Any:
    """Return `ln((1 + z) / (1 - z))`, for `|z| <= 1/3`, as `2 * (z + z**3 / 3 + z**5 / 5 ...)`."""
    square = z * z
    total = 0.0
    for power in range(35, 0, -2):
        total = total * square + 2 / power
    return total * z


def log2(xp: Any, values: Any) -> Any:
    """Return the logarithm to base 2 of positive values. For 0, the result is finite but wrong."""
    mantissas, exponents = xp.frexp(values)
    return exponents + log_ratio((mantissas - 1) / (mantissas + 1)) / _LN2


def relative_powers(weights: NDArray[np.float64], power: float) -> NDArray[np.float64]:
    """Return `weights**power`, scaled so that the greatest is about 1. A weight of 0 stays 0."""
    # This is the weight whose power is the greatest.
    reference = weights.max() if power >= 0 else weights[weights > 0].min()
    if power == 1:
        _, exponent = math.frexp(reference)
        scaled = np.maximum(np.ldexp(weights, -exponent), 2.0**_MIN_EXPONENT)
    else:
        log_reference = log2(np, reference)
        scaled = np.empty_like(weights)
        for start in range(0, len(weights), _BLOCK_VALUES):
            block = slice(start, start + _BLOCK_VALUES)
            scaled[block] = _exp2(power * (log2(np, weights[block]) - log_reference))
    return np.where(weights > 0, scaled, 0.0)


def _exp2(exponents: NDArray[np.float64]) -> Any:
    """Return `2**exponents`, clipped to `[2**-900, 2]`, by Taylor's series of each fraction."""
    exponents = np.clip(exponents, _MIN_EXPONENT, 1)
    whole = np.rint(exponents)
    natural_fraction = (exponents - whole) * _LN2
    total: Any = 0.0
    for degree in range(13, -1, -1):
        total = total * natural_fraction + 1 / math.factorial(degree)
    return np.ldexp(total, whole.astype(np.int32))
