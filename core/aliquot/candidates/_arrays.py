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
    array_type: Any = type(array)
    package = _package_with_dlpack(array_type)
    if package is not None:
        return package
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return np


@functools.lru_cache(maxsize=64)
def _package_with_dlpack(array_type: type) -> Any:
    """Return the first package with a `from_dlpack` that defines the type or one of its bases."""
    for base in array_type.__mro__:
        package = sys.modules.get(base.__module__.partition(".")[0])
        if hasattr(package, "from_dlpack"):
            return package
    return None


class ArrayLibrary(NamedTuple):
    """A user's array library, such as PyTorch, and the backend of the device its arrays are on."""

    namespace: Any
    backend: Backend

    def import_array(self, argument: Any, name: str) -> Array:
        """Return the argument called `name` as an array of `backend`, over the same memory."""
        xp = self.backend.xp
        if type(argument) is xp.ndarray:
            return argument
        if np.ma.is_masked(argument):
            raise InvalidValueError(f"{name} has masked values")
        try:
            if self.namespace is np:
                if name == "avoid" and isinstance(argument, Set):  # its order does not matter
                    argument = list(argument)
                return np.asarray(argument)
            if xp is np and hasattr(argument, "__cuda_array_interface__"):
                # The array's GPU is faulty, so the array is copied to the CPU.
                return self.backend.to_device(argument)
            if hasattr(argument, "detach"):  # PyTorch exports no tensor that tracks gradients
                argument = argument.detach()
            with self.backend.active():
                return xp.from_dlpack(argument)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            message = f"{name} cannot be read as an array of NumPy's types: {error}"
            if name == "avoid":
                message += "; for a list for each row, give per_row=True"
            raise InvalidTypeError(message) from error

    def export_array(self, array: Array) -> Any:
        """Return an array of any backend as an array of this library, on this device."""
        xp = self.backend.xp
        if type(array) is not xp.ndarray or xp is not np:  # a GPU array may be on another card
            array = self.backend.to_device(array)
        if self.namespace is xp:
            return array
        if xp is np and hasattr(self.namespace, "asnumpy"):
            return self.namespace.asarray(array)  # CuPy takes main memory in no other way
        with self.backend.active():
            return self.namespace.from_dlpack(array)


def checked_ids(ids: Array, name: str, range_max: int) -> Array:
    """Return a copy of the ids as int64, having checked that they lie in `[0, range_max)`."""
    if not ids.size:  # an empty list becomes an array of floats, which does no harm
        return ids.astype(np.int64)
    if ids.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be whole numbers of 64 bits, not {ids.dtype}")
    # As uint64, a negative id is too large, so one pass checks both ends.
    if int(ids.astype(np.uint64).max()) >= range_max:
        least = int(ids.min())
        outside = least if least < 0 else int(ids.max())
        raise InvalidValueError(
            f"{name} has the id {outside:,}, outside the range [0, {range_max:,})"
        )
    return ids.astype(np.int64)
