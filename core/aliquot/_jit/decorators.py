"""The decorators that compile Python functions with Numba.

Python calls a `kernel`. Only compiled code can call a `helper` or a `routine`. A native kernel has
no decorator, since `native.load_kernel` compiles it by name.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from aliquot._jit.numba_cache import KernelCache
from aliquot._locks import hold_over_fork

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
NATIVE_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "_nrt": False}
"""Numba's options for code that has no Python wrapper, and cannot allocate or count references."""

hold_over_fork(global_compiler_lock, innermost=True)


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the machine code on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile `function` for kernels to call, and inline it at each call."""
    return cast(Function, numba.njit(**NATIVE_OPTIONS, forceinline=True)(function))


def routine(function: Function) -> Function:
    """Compile `function` for kernels to call. Unlike a helper, it need not be inlined."""
    return cast(Function, numba.njit(**NATIVE_OPTIONS)(function))


def frozen(array: Any, dtype: Any) -> NDArray[Any]:
    """Return a read-only C-ordered view, the one kind of input that kernels are compiled for."""
    view: NDArray[Any] = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view
