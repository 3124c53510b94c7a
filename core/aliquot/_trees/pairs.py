"""Reading the gradients and hessians of pairs, of either type, in the pairs' own units."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from aliquot._jit.decorators import NATIVE_OPTIONS, helper
from aliquot._jit.vectors import convert, load, splat

_HALF = 1 << 31  # adding it undoes the borrow of a negative low half


def by_pair_type(fixed_point: Callable[..., Any], floating_point: Callable[..., Any]) -> Any:
    """Return a function that compiles as one of two, by the type of its first argument."""

    def choose(*arguments: Any) -> Any:
        return floating_point if isinstance(arguments[0], types.Complex) else fixed_point

    def either(*arguments: Any) -> Any:
        raise NotImplementedError("this function exists only in compiled code")

    overload(either, jit_options={**NATIVE_OPTIONS, "forceinline": True}, strict=False)(choose)
    return either


def _unpack_fixed_point(pair: Any) -> tuple[Any, Any]:
    return np.float64(pair + _HALF >> 32), np.float64(np.int32(pair))


def _unpack_floating_point(pair: Any) -> tuple[Any, Any]:
    return pair.real, pair.imag


unpack = by_pair_type(_unpack_fixed_point, _unpack_floating_point)
"""`unpack(pair)` returns the gradient and the hessian."""


@helper
def load_sides(total: Any, sums: Any, at: int, extra: Any) -> tuple[Any, Any, Any, Any]:
    """Return four float32 vectors, for sixteen ways to split a fixed-point `total`.

    They are the gradient and the hessian of `sums[at + lane] + extra`, and those of the rest.
    """
    side = load(sums, at) + splat(extra)
    grad = convert(side + splat(_HALF) >> splat(32), np.int32)
    hess = convert(side, np.int32)
    other_grad = splat(np.int32(total + _HALF >> 32)) - grad
    other_hess = splat(np.int32(total)) - hess
    return (
        convert(grad, np.float32),
        convert(hess, np.float32),
        convert(other_grad, np.float32),
        convert(other_hess, np.float32),
    )
