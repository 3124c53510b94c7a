"""The kernels' machine code on disk. A cache that is damaged or full costs only time."""

import functools
import hashlib
import pickle
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from aliquot._errors import AliquotError
from aliquot._files import atomic_write

_HERE = Path(__file__).parent
_SHARED = ("_bitonic_sort", "_hash_table", "_parallel", "_radix_sort", "_simd", "_top", "_words")
"""A kernel's helpers must be in its own file or in one of these, or an edit goes unnoticed."""


@functools.cache
def _announce_compiling() -> None:
    if sys.stderr and sys.stderr.isatty():
        print(
            "aliquot: compiling kernels, which is needed only once after an install",
            file=sys.stderr,
        )


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's, but with a checked file for each signature, in place of an index of them."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own would first import all that it needs to compile, which takes a second."""
        rtsys.initialize(context)
        if (found := self._load_overload(signature, context)) is None:
            _announce_compiling()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, AliquotError):
            super().save_overload(signature, compiled)


class _Files:
    def __init__(self, folder: Path, function: Any) -> None:
        self._folder, self._source = folder, Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__qualname__}"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            if stored[:4] == self._checksum(key, stored[4:]):
                return pickle.loads(stored[4:])
        return None

    def save(self, key: Any, data: Any) -> None:
        with atomic_write(self._path(key)) as draft:
            draft.write_bytes(self._checksum(key, body := dumps(data)) + body)

    def _path(self, key: Any) -> Path:
        """`key` is the signature, the processor, and the bytecode, which varies with Python."""
        digest = hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()
        return self._folder / f"{self._name}.{digest}.nbc"

    def _checksum(self, key: Any, body: bytes) -> bytes:
        """It covers the source too, so that stale code reads as damaged."""
        seed = zlib.crc32(f"{self._name}{key}".encode(), _source_checksum(self._source))
        return zlib.crc32(body, seed).to_bytes(4, "little")


@functools.cache
def _source_checksum(source: Path) -> int:
    files = source, *(_HERE / f"{name}.py" for name in _SHARED)
    return zlib.crc32(numba.__version__.encode() + b"".join(file.read_bytes() for file in files))
