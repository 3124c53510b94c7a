"""Logarithms and powers from correctly rounded operations, so that every machine builds one table.

A library's `log` and `pow` differ between processors in the last bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LN2 = 0.6931471805599453
_LEAST_EXPONENT = -900  # of two; a positive weight stays positive, with room to be divided
_BLOCK = 1 << 14  # values whose temporaries stay in the cache


def log_ratio(z: Any) -> Any:
    """Return `ln((1 + z) / (1 - z))`, for `|z| <= 1/3`."""
    square, total = z * z, 0.0
    for odd in range(35, 0, -2):
        total = total * square + 2 / odd
    return total * z


def relative_powers(weights: NDArray[np.float64], power: float) -> NDArray[np.float64]:
    """Return `weights**power`, scaled so that the greatest is about 1. A weight of 0 stays 0."""
    top = weights.max() if power >= 0 else weights[weights > 0].min()
    if power == 1:
        scaled = np.maximum(np.ldexp(weights, -math.frexp(top)[1]), 2.0**_LEAST_EXPONENT)
    else:
        blocks = (weights[at : at + _BLOCK] for at in range(0, len(weights), _BLOCK))
        scaled = np.concatenate(
            [_exp2(power * (log2(np, block) - log2(np, top))) for block in blocks]
        )
    return np.where(weights > 0, scaled, 0.0)


def log2(xp: Any, values: Any) -> Any:
    mantissas, exponents = xp.frexp(values)
    return exponents + log_ratio((mantissas - 1) / (mantissas + 1)) / _LN2


def _exp2(exponents: NDArray[np.float64]) -> Any:
    exponents = np.clip(exponents, _LEAST_EXPONENT, 1)
    whole = np.rint(exponents)
    rest, total = (exponents - whole) * _LN2, 0.0
    for degree in range(13, -1, -1):
        total = total * rest + 1 / math.factorial(degree)  # type: ignore[assignment]
    return np.ldexp(total, whole.astype(np.int32))
