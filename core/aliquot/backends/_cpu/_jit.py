"""How kernels are compiled and called."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_SHARED = ("_parallel.py", "_simd.py", "_top.py", "_words.py")
_DIGEST = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _SHARED))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the machine code on disk."""
    # Numba names the cache for the function, and notices edits to its own file alone.
    function.__qualname__ += f"_{_DIGEST:x}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the install nor the home folder is writable
        return cast(Function, numba.njit(**_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Compile `function` into the kernels that call it. It must be in their file, or a shared one.

    A helper allocates nothing, so it is built without reference counting.
    """
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def frozen(array: Any, dtype: Any) -> NDArray[Any]:
    """Return a read-only C-ordered view, the one kind of input that kernels are compiled for."""
    view: NDArray[Any] = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view
