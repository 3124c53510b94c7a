"""What native kernels can do with pointers.

Importing this module teaches Numba to read and write the fields of a `structs.Struct`, to index an
array of structs, and to add an integer to a pointer. The functions are for compiled code only.
"""

import ctypes
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from aliquot._jit.instructions import instruction
from aliquot._jit.structs import CACHE_LINE, PointerTo, Struct, fields_of, is_scalar

_INT64 = ir.IntType(64)


class StructPointer(types.Type):  # type: ignore[misc]
    """The type of a struct in a kernel. It is passed by address, so a call costs one register."""

    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        super().__init__(f"{cls.__module__}.{cls.__name__}*")

    def field_type(self, name: str) -> Any:
        """Return the Numba type of a field."""
        kind = fields_of(self.cls)[name].kind
        if is_scalar(kind):
            return numba.from_dtype(np.dtype(kind))
        if isinstance(kind, PointerTo):
            return types.CPointer(numba.from_dtype(np.dtype(kind.dtype)))
        return StructPointer(kind)


register_model(StructPointer)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    """Tells Numba the type of `struct.field`."""

    key = StructPointer

    def generic_resolve(self, pointer: StructPointer, name: str) -> Any:
        return pointer.field_type(name) if name in fields_of(pointer.cls) else None


def _field_address(context: Any, builder: Any, kind: StructPointer, value: Any, name: str) -> Any:
    offset = fields_of(kind.cls)[name].offset
    stored_as = context.get_data_type(kind.field_type(name))
    return builder.bitcast(builder.gep(value, [_INT64(offset)]), stored_as.as_pointer())


@lower_getattr_generic(StructPointer)  # type: ignore[untyped-decorator]
def _get_field(context: Any, builder: Any, kind: StructPointer, value: Any, name: str) -> Any:
    address = _field_address(context, builder, kind, value, name)
    return context.unpack_value(builder, kind.field_type(name), address)


@lower_setattr_generic(StructPointer)  # type: ignore[untyped-decorator]
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, given_type = signature.args
    struct, given = values
    field_type = kind.field_type(name)
    address = _field_address(context, builder, kind, struct, name)
    value = context.cast(builder, given, given_type, field_type)
    context.pack_value(builder, field_type, value, address)


def _type_of_offset(pointer_class: type) -> Any:
    """Return a typing rule by which such a pointer and an integer give the same kind of pointer."""

    def result(pointer: Any, count: Any) -> Any:
        fits = isinstance(pointer, pointer_class) and isinstance(count, types.Integer)
        return pointer if fits else None

    return lambda context: result


type_callable(operator.getitem)(_type_of_offset(StructPointer))
type_callable(operator.add)(_type_of_offset(types.CPointer))


@lower_builtin(operator.getitem, StructPointer, types.Integer)  # type: ignore[untyped-decorator]
def _nth_struct(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer_type, index_type = signature.args
    first_struct, index = values
    index = context.cast(builder, index, index_type, types.int64)
    struct_bytes = _INT64(ctypes.sizeof(pointer_type.cls))
    return builder.gep(first_struct, [builder.mul(index, struct_bytes)])


@lower_builtin(operator.add, types.CPointer, types.Integer)  # type: ignore[untyped-decorator]
def _offset_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, count = values
    count = context.cast(builder, count, signature.args[1], types.int64)
    return builder.gep(pointer, [count])


@instruction(lambda address, dtype: types.CPointer(dtype.instance_type))
def pointer_to(context: Any, builder: Any, signature: Any, address: Any, dtype: Any) -> Any:
    """Read a pointer, or an address that is given as a number, as a pointer to `dtype`."""
    convert = builder.inttoptr if address.type == _INT64 else builder.bitcast
    return convert(address, context.get_value_type(signature.return_type))


@instruction(lambda pointer, address: pointer)
def pointer_like(context: Any, builder: Any, signature: Any, pointer: Any, address: Any) -> Any:
    """Turn an integer `address` into a pointer of the same type as `pointer`."""
    return builder.inttoptr(address, pointer.type)


@instruction(lambda pointer: types.int64)
def address_of(context: Any, builder: Any, signature: Any, pointer: Any) -> Any:
    """Return a pointer as a number, which is 0 for a field that was given `None`."""
    return builder.ptrtoint(pointer, _INT64)


@instruction(lambda number: types.int64)
def int64(context: Any, builder: Any, signature: Any, number: Any) -> Any:
    """Return an integer as a plain int64. A routine is compiled anew for each literal and width."""
    return context.cast(builder, number, signature.args[0], types.int64)


@instruction(lambda pointer: pointer.dtype)
def zero_of(context: Any, builder: Any, signature: Any, pointer: Any) -> Any:
    """Return 0 in the type that a pointer points to."""
    return context.get_constant_null(signature.return_type)


@instruction(lambda pointer, number: pointer.dtype)
def cast_like(context: Any, builder: Any, signature: Any, pointer: Any, number: Any) -> Any:
    """Convert a number to the type that a pointer points to, so that vectors of it stay narrow."""
    return context.cast(builder, number, signature.args[1], signature.return_type)


@instruction(lambda pointer, count: types.none)
def clear(context: Any, builder: Any, signature: Any, pointer: Any, count: Any) -> Any:
    """Set `count` elements to 0."""
    count = context.cast(builder, count, signature.args[1], types.int64)
    size = context.get_abi_sizeof(context.get_data_type(signature.args[0].dtype))
    cgutils.memset(builder, pointer, builder.mul(count, _INT64(size)), 0)
    return context.get_dummy_value()


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def local_array(typing: Any, count: Any, dtype: Any) -> Any:
    """Return room on the stack for a constant `count` of elements, which are not cleared."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_data_type(dtype.instance_type)
        room = cgutils.alloca_once(builder, element, size=count.literal_value, zfill=False)
        room.align = CACHE_LINE
        return room

    return types.CPointer(dtype.instance_type)(count, dtype), emit


@instruction(lambda cell: types.int64)
def atomic_read(context: Any, builder: Any, signature: Any, cell: Any) -> Any:
    """Return the int64 that `cell` points to."""
    return builder.load_atomic(cell, "seq_cst", 8)


@instruction(lambda cell, value: types.int64)
def atomic_write(context: Any, builder: Any, signature: Any, cell: Any, value: Any) -> Any:
    """Set an int64. A thread that then reads it also sees all that this thread wrote before."""
    return builder.atomic_rmw("xchg", cell, value, "seq_cst")


@instruction(lambda cell, value: types.int64)
def atomic_add(context: Any, builder: Any, signature: Any, cell: Any, value: Any) -> Any:
    """Add to the int64 that `cell` points to, and return its previous value."""
    return builder.atomic_rmw("add", cell, value, "seq_cst")
