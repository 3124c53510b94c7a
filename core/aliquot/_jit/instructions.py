"""Defining an *instruction*: a function for compiled code, whose body is written as LLVM IR."""

import inspect
from collections.abc import Callable
from typing import Any

from numba.extending import intrinsic

_TYPING_CONTEXT = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)


def instruction(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(context, builder, signature, *values)` into a function for compiled code.

    The new function has the parameters of `result_type`, which is given the Numba types of the
    arguments and returns that of the result. `emit` is given their LLVM values. It writes code
    with llvmlite's `builder`, and returns the LLVM value of the result.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(context, builder, signature, *values)

        def resolve(typing_context: Any, *argument_types: Any) -> Any:
            returned = result_type(*argument_types)
            return returned(*argument_types), generate  # calling a Numba type makes a signature

        # Numba would pack `*argument_types` into one tuple, so it is told the real parameters.
        parameters = [_TYPING_CONTEXT, *inspect.signature(result_type).parameters.values()]
        resolve.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        resolve.__name__ = emit.__name__
        resolve.__doc__ = emit.__doc__
        return intrinsic(resolve)

    return define
