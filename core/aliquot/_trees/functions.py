"""The exponential and the logarithm in float32, written so that loops over them are vectorized."""

import math
from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import convert, fma, splat, view, view_scalar

# Beside a plain Python number, Numba would widen a float32 to float64.
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
TWO = np.float32(2)
THREE = np.float32(3)

_MAX_EXPONENT = np.float32(87)
_LOG2_E = np.float32(1 / math.log(2))
_LN2_HEAD = np.float32(355 / 512)  # its small multiples are exact
_LN2_REST = np.float32(math.log(2) - 355 / 512)
_EXPONENT_BIAS = np.float32(3 * 2**22 + 127)  # adding it rounds, and biases the low bits
_EXP_SERIES = tuple(np.float32(1 / math.factorial(k)) for k in range(8))
_ATANH_SERIES = tuple(np.float32(2 / k) for k in (9, 7, 5, 3, 1))
_ROOT_HALF_BITS = 0x3F3504F3  # the float32 nearest to the square root of 1/2


@helper
def at_least(value: Any, limit: Any) -> Any:
    """Return the greater of the two. NaN stays NaN."""
    return limit if value < limit else value


@helper
def exp(x: Any) -> Any:
    """Return `e**x`, as `2**n * exp(r)` with `r` near 0 (Cody and Waite, 1980). NaN stays NaN."""
    x = at_least(x, -_MAX_EXPONENT)
    x = -at_least(-x, -_MAX_EXPONENT)  # this caps `x` from above
    biased = fma(x, _LOG2_E, _EXPONENT_BIAS)
    n = biased - _EXPONENT_BIAS
    r = fma(n, -_LN2_REST, fma(n, -_LN2_HEAD, x))
    # Estrin's scheme: its terms do not wait for one another, as Horner's do.
    terms = _EXP_SERIES
    square = r * r
    low = fma(fma(terms[3], r, terms[2]), square, r)
    high = fma(fma(terms[7], r, terms[6]), square, fma(terms[5], r, terms[4]))
    series = fma(high, square * square, low) + ONE
    exponent_bits = np.int32(view_scalar(biased, np.int32) << 23)
    return series * view_scalar(exponent_bits, np.float32)


@helper
def log(x: Any) -> Any:
    """Return the logarithm of a positive `x`.

    With `x = m * 2**n` and `m` near 1, that is `n * log(2) + 2 * atanh((m - 1) / (m + 1))`.
    """
    bits = view_scalar(x, np.int32)
    n = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    mantissa = view_scalar(np.int32(bits - (n << 23)), np.float32)
    ratio = (mantissa - ONE) / (mantissa + ONE)
    series = ZERO
    for term in _ATANH_SERIES:
        series = fma(series, ratio * ratio, term)
    return np.float32(n) * _LN2_HEAD + (np.float32(n) * _LN2_REST + series * ratio)


@helper
def sigmoid(x: Any) -> Any:
    return ONE / (ONE + exp(-x))


@helper
def log_lanes(x: Any) -> Any:
    """Return the logarithm of each lane of a vector, whose numbers are at least 1."""
    bits = view(x, np.int32)
    n = bits - splat(np.int32(_ROOT_HALF_BITS)) >> splat(np.int32(23))
    mantissa = view(bits - (n << splat(np.int32(23))), np.float32)
    ratio = (mantissa - splat(ONE)) / (mantissa + splat(ONE))
    series = splat(ZERO)
    for term in _ATANH_SERIES:
        series = fma(series, ratio * ratio, splat(term))
    return fma(convert(n, np.float32), splat(_LN2_HEAD + _LN2_REST), series * ratio)
