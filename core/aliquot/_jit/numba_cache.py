"""Numba's cache of a kernel that Python calls with arrays, kept in checked files."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from aliquot._jit.cache import announce_compiling, read_code, write_code


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, but with a checked file for each signature, in place of an index of them."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own would first import all that it needs to compile, which takes a second."""
        rtsys.initialize(context)
        found = self._load_overload(signature, context)
        if found is None:
            announce_compiling()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _Files:
    """A `key` is the signature, the processor, and the bytecode, which varies with Python."""

    def __init__(self, folder: Path, function: Any) -> None:
        self._folder = folder
        self._name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}"

    def load(self, key: Any) -> Any:
        code = read_code(self._path(key), f"{self._name}{key}")
        return None if code is None else pickle.loads(code)

    def save(self, key: Any, data: Any) -> None:
        write_code(self._path(key), f"{self._name}{key}", dumps(data))

    def _path(self, key: Any) -> Path:
        digest = hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()
        return self._folder / f"{self._name}.{digest}.nbc"
