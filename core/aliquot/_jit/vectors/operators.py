"""Python's operators for two vectors of one type. Importing this module registers them.

They work lane by lane. `>>` shifts in zeros, even for a signed type. A comparison gives a mask.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from aliquot._jit.vectors.llvm import LANES, Vector


def _register(function: Any, emit: Any, result_type: Any = None) -> None:
    """Give vectors an operator. By default its result has the type of its operands."""

    def infer(a: Any, b: Any) -> Any:
        if isinstance(a, Vector) and a == b:
            return result_type or a
        return None

    type_callable(function)(lambda context: infer)
    lower_builtin(function, Vector, Vector)(emit)


def _register_arithmetic(*functions: Any, integers: str = "", floats: str = "") -> None:
    """Register operators, given the names of llvmlite's instructions for integers and floats."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        name = floats if signature.args[0].is_float else integers
        return getattr(builder, name)(*operands)

    for function in functions:
        _register(function, emit)


def _register_comparison(function: Any, symbol: str) -> None:
    """Register a comparison. It is false in a lane that has NaN."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector_type = signature.args[0]
        if vector_type.is_float:
            holds = builder.fcmp_ordered(symbol, *operands)
        elif vector_type.dtype.signed:
            holds = builder.icmp_signed(symbol, *operands)
        else:
            holds = builder.icmp_unsigned(symbol, *operands)
        mask = builder.bitcast(holds, ir.IntType(LANES))
        return builder.zext(mask, ir.IntType(64))

    _register(function, emit, types.int64)


_register_arithmetic(operator.add, operator.iadd, integers="add", floats="fadd")
_register_arithmetic(operator.mul, operator.imul, integers="mul", floats="fmul")
_register_arithmetic(operator.truediv, operator.itruediv, floats="fdiv")
_register_arithmetic(operator.sub, integers="sub", floats="fsub")
_register_arithmetic(operator.and_, integers="and_")
_register_arithmetic(operator.or_, integers="or_")
_register_arithmetic(operator.xor, integers="xor")
_register_arithmetic(operator.lshift, integers="shl")
_register_arithmetic(operator.rshift, integers="lshr")
_register_comparison(operator.le, "<=")
_register_comparison(operator.eq, "==")
