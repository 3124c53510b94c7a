"""The cache of machine code on disk. If it is damaged, stale or full, that costs only time."""

import functools
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from aliquot._errors import AliquotError
from aliquot._files import atomic_write

PACKAGE = Path(__file__).parents[1]

_CHECKSUM_BYTES = 4

not_stored: set[str] = set()
"""Names of the files that could not be written. Jobs go on, but `aliquot compile` fails."""


def cached(file_name: str, make: Callable[[], bytes]) -> bytes:
    """Return the bytes that are stored under this name, or else call `make` and store those."""
    code = load_code(file_name)
    if code is None:
        code = make()
        store_code(file_name, code)
    return code


def cache_folders() -> list[Path]:
    """Return the folders in which code may be stored, in order of preference.

    The package's own folder comes last, since `pip uninstall` would leave our files in it.
    """
    version = Path("aliquot", f"{_source_checksum():08x}")
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    if chosen:
        return [chosen / version]
    users_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [users_cache / version, PACKAGE / "__pycache__"]


def load_code(file_name: str) -> bytes | None:
    """Return the code that is stored under this name, unless it is damaged or stale."""
    for folder in cache_folders():
        with suppress(OSError):
            stored = (folder / file_name).read_bytes()
            code = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(file_name, code):
                return code
    return None


def store_code(file_name: str, code: bytes) -> None:
    """Write machine code to the first folder that allows it, or else note it in `not_stored`."""
    for folder in cache_folders():
        with suppress(OSError, AliquotError):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / file_name) as draft:
                draft.write_bytes(_checksum(file_name, code) + code)
            return
    not_stored.add(file_name)


def writable_folder() -> Path | None:
    """Return the folder that `store_code` would use."""
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


@functools.cache
def announce_compiling() -> None:
    """Tell a terminal, once, why the first call is slow."""
    if sys.stderr and sys.stderr.isatty():
        message = "aliquot: compiling kernels, which is needed only once after an install"
        print(message, file=sys.stderr)


def _checksum(key: str, code: bytes) -> bytes:
    """Return a file's checksum. It covers the source too, so that stale code reads as damaged."""
    seed = zlib.crc32(key.encode(), _source_checksum())
    return zlib.crc32(code, seed).to_bytes(_CHECKSUM_BYTES, "little")


@functools.cache
def _source_checksum() -> int:
    """Return a checksum of all the package's source, and of Numba's version.

    A kernel may use a helper or a constant from any module. Numba's version is read as a file,
    since importing Numba or its metadata is slow.
    """
    numba_spec: Any = find_spec("numba")
    numba_version = Path(numba_spec.origin).with_name("_version.py")
    checksum = 0
    for file in numba_version, *sorted(PACKAGE.rglob("*.py")):
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum
