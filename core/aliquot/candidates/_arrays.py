"""Taking arrays of any library, and answering in that library, without importing it."""

import functools
import sys
from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends import Array, Backend


def namespace_of(array: Any) -> Any:
    """Return the module that makes arrays like this one, or NumPy if there is none."""
    kind: Any = type(array)
    return _namespace(kind) or getattr(array, "__array_namespace__", lambda: np)()


@functools.lru_cache(maxsize=64)
def _namespace(kind: type) -> Any:
    modules = (sys.modules.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
    return next((module for module in modules if hasattr(module, "from_dlpack")), None)


class ArrayLibrary(NamedTuple):
    """An array library, and the backend of the device that its arrays are on."""

    namespace: Any
    backend: Backend

    def take(self, given: Any, name: str) -> Array:
        """Return an argument of this kind as an array of `backend`, over the same memory."""
        xp = self.backend.xp
        if type(given) is xp.ndarray:
            return given
        if np.ma.is_masked(given):
            raise InvalidValueError(f"{name} has masked values")
        try:
            if self.namespace is np:
                return np.asarray(
                    list(given) if name == "avoid" and isinstance(given, Set) else given
                )
            if xp is np and hasattr(given, "__cuda_array_interface__"):  # its GPU is faulty
                return self.backend.to_device(given)
            with self.backend.active():
                return xp.from_dlpack(given.detach() if hasattr(given, "detach") else given)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            hint = "; for a list for each row, give per_row=True" * (name == "avoid")
            message = f"{name} cannot be read as an array of NumPy's types: {error}{hint}"
            raise InvalidTypeError(message) from error

    def give(self, array: Array) -> Any:
        """Return an array of any backend as one of this kind."""
        if type(array) is not self.backend.xp.ndarray or self.backend.xp is not np:
            array = self.backend.to_device(array)
        if self.namespace is self.backend.xp:
            return array
        if self.backend.xp is np and hasattr(self.namespace, "asnumpy"):  # CuPy takes no other way
            return self.namespace.asarray(array)
        with self.backend.active():
            return self.namespace.from_dlpack(array)


def checked_ids(ids: Array, name: str, range_max: int) -> Array:
    """Return ids as int64, having checked that they lie in the range."""
    if ids.dtype.kind not in "iu":
        if ids.size:
            raise InvalidTypeError(f"{name} must be whole numbers of 64 bits, not {ids.dtype}")
    elif ids.size and int(ids.astype(np.uint64).max()) >= range_max:  # a negative one wraps round
        bad = int(ids.min()) if int(ids.min()) < 0 else int(ids.max())
        raise InvalidValueError(f"{name} has the id {bad:,}, outside the range [0, {range_max:,})")
    return ids.astype(np.int64)
