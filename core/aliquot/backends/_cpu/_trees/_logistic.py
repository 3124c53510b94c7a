"""The gradients of the logistic loss, in one pass where NumPy takes ten."""

import math
from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import helper
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import (
    LANES,
    floor,
    least,
    load,
    splat,
    store,
    view,
    view_scalar,
    where,
)
from aliquot.backends._trees import LEAST_HESSIAN, Array

_TAYLOR = tuple(np.float32(1 / math.factorial(k)) for k in range(7, -1, -1))
_LN2_HEAD = 355 / 512  # its small multiples are exact
_LN2_REST = math.log(2) - _LN2_HEAD


@helper
def _all(value: float) -> Any:
    return splat(np.float32(value))


@helper
def _one(alike: Any) -> Any:
    """Return the value that all the lanes have, which may be NaN."""
    return view_scalar(least(view(alike, np.int32)), np.float32)


@helper
def _exp(x: Any) -> Any:
    """Return `2**n * exp(r)`, with `r` near 0 (Cody and Waite, 1980). NaN stays NaN."""
    x = where(x <= _all(-87), _all(-87), where(_all(87) <= x, _all(87), x))
    n = floor(x * _all(1 / math.log(2)) + _all(0.5))
    r, series = x - n * _all(_LN2_HEAD) - n * _all(_LN2_REST), _all(0)
    for term in _TAYLOR:
        series = series * r + splat(term)
    exponent = view(n + _all(2**23 + 127), np.int32)  # in the low bits
    return series * view(exponent << splat(np.int32(23)), np.float32)


@helper
def _pair(margin: Any, label: Any) -> tuple[Any, Any]:
    p = _all(1) / (_all(1) + _exp(_all(0) - margin))
    hess = p * (_all(1) - p)
    return p - label, where(hess <= _all(LEAST_HESSIAN), _all(LEAST_HESSIAN), hess)


@parallel
def logistic(margin: Array, label: Array, grad: Array, hess: Array, size: int, block: int) -> None:
    start, stop = block * size, min(block * size + size, len(margin))
    whole = stop - (stop - start) % LANES
    for row in range(start, whole, LANES):
        g, h = _pair(load(margin, row), load(label, row))
        store(grad, row, g)
        store(hess, row, h)
    for row in range(whole, stop):
        g, h = _pair(splat(margin[row]), splat(label[row]))
        grad[row], hess[row] = _one(g), _one(h)
