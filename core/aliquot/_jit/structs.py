"""C structs with named, typed fields, which Python fills and native kernels read and write.

A field is declared by its annotation: `int` and `float` are 64 bits wide, `Int32` and the like are
narrower, and `Int32s` and the like point to a NumPy array. A field whose type is another struct
points to one of those, or to an array of them from `records`. In a kernel, a pointer is indexed
like an array, with no check of bounds.

A pointer field may be `None`, which a kernel tests with `pointers.address_of`. Since annotations
declare fields, an object that only Python needs is kept in `vars(instance)`.
"""

import ctypes
import functools
import inspect
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class PointerTo:
    """Marks a field as the address of an array."""

    dtype: Any


class FieldLayout(NamedTuple):
    offset: int
    """The field's distance from the start of its struct, in bytes."""
    kind: Any
    """A ctypes scalar type, a `PointerTo`, or the class of the struct that is pointed to."""


Int32 = Annotated[int, ctypes.c_int32]
Float32 = Annotated[Any, ctypes.c_float]
Bytes = Annotated[Any, PointerTo(np.uint8)]
UInt16s = Annotated[Any, PointerTo(np.uint16)]
Int32s = Annotated[Any, PointerTo(np.int32)]
Int64s = Annotated[Any, PointerTo(np.int64)]
Float32s = Annotated[Any, PointerTo(np.float32)]
Float64s = Annotated[Any, PointerTo(np.float64)]
Complexes = Annotated[Any, PointerTo(np.complex128)]

CACHE_LINE = 64  # bytes

_SCALARS = {int: ctypes.c_int64, float: ctypes.c_double, bool: ctypes.c_bool}


class Struct(ctypes.Structure):
    """The base of every struct. An instance keeps alive whatever its fields point to."""

    def __init__(self, **fields: Any) -> None:
        super().__init__()
        for name, value in fields.items():
            if not hasattr(type(self), name):
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            setattr(self, name, value)

    if TYPE_CHECKING:

        def __getitem__(self, index: Any) -> Self:
            """In a kernel, a pointer to a struct is indexed like an array of them."""


Declared = TypeVar("Declared", bound=type[Struct])


def struct(cls: Declared) -> Declared:
    """Lay out the annotated fields of a `Struct`, after those that it inherits."""
    fields: list[tuple[str, Any]] = []
    for name, kind in _own_fields(cls).items():
        if is_scalar(kind):
            fields.append((name, kind))
        else:
            fields.append((f"_{name}", ctypes.c_void_p))
            setattr(cls, name, _PointerField(name, kind))
    cls._fields_ = fields
    return cls


@functools.cache
def fields_of(cls: type[Struct]) -> dict[str, FieldLayout]:
    """Return all the fields of a struct by name, including those that it inherits."""
    fields = {}
    for owner in cls.__mro__[: cls.__mro__.index(Struct)]:
        for name, kind in _own_fields(owner).items():
            stored_as = name if is_scalar(kind) else f"_{name}"
            fields[name] = FieldLayout(getattr(owner, stored_as).offset, kind)
    return fields


def is_scalar(kind: Any) -> bool:
    """Return whether a field of this kind holds a number, and not a pointer."""
    return not isinstance(kind, PointerTo) and not issubclass(kind, Struct)


def records(cls: type[Struct], count: int) -> Any:
    """Return a zeroed NumPy array of structs whose fields are all numbers."""
    return np.zeros(count, _record_type(cls))


def aligned(shape: int | tuple[int, ...], dtype: Any, *, zeroed: bool = True) -> NDArray[Any]:
    """Return an array that starts on a cache line, with room for a vector past its end."""
    n_elements = math.prod(shape) if isinstance(shape, tuple) else shape
    n_bytes = n_elements * np.dtype(dtype).itemsize
    allocate = np.zeros if zeroed else np.empty
    buffer = allocate(n_bytes + 8 * CACHE_LINE, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype, buffer, offset)


def round_up(count: Any, multiple: int) -> Any:
    """Round an integer, or an array of them, up to a multiple."""
    return -(-count // multiple) * multiple


def _own_fields(cls: type) -> dict[str, Any]:
    """Return the kind of each field that a class declares itself."""
    annotations = inspect.get_annotations(cls)
    return {name: _kind_of(annotation) for name, annotation in annotations.items()}


def _kind_of(annotation: Any) -> Any:
    if hasattr(annotation, "__metadata__"):  # it is `Annotated`, as `Int32` and `Int32s` are
        return annotation.__metadata__[0]
    return _SCALARS.get(annotation, annotation)


@functools.cache
def _record_type(cls: type[Struct]) -> np.dtype[Any]:
    return np.dtype(list(cls._fields_), align=True)


class _PointerField:
    """A field that gives Python the object that was assigned, and gives kernels its address."""

    def __init__(self, name: str, kind: Any) -> None:
        self._name = name
        self._kind = kind

    def __get__(self, owner: Struct | None, cls: type) -> Any:
        return self if owner is None else vars(owner).get(self._name)

    def __set__(self, owner: Struct, value: Any) -> None:
        vars(owner)[self._name] = value
        setattr(owner, f"_{self._name}", self._address(value))

    def _address(self, value: Any) -> int | None:
        if value is None:
            return None
        kind = self._kind
        if isinstance(value, Struct) and isinstance(value, kind):
            return ctypes.addressof(value)
        dtype = kind.dtype if isinstance(kind, PointerTo) else _record_type(kind)
        if value.dtype != dtype or not value.flags.c_contiguous:
            raise TypeError(f"the field {self._name!r} takes a C-ordered array of {dtype}")
        return int(value.ctypes.data)
