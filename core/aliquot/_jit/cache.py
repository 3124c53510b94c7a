"""Machine code on disk. A cache that is damaged, stale or full costs only time."""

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


def cached(file_name: str, make: Callable[[], bytes]) -> bytes:
    """Return what `make` did in an earlier process, or else call it and keep the result."""
    paths = [folder / file_name for folder in cache_folders()]
    for path in paths:
        if stored := read_code(path, file_name):
            return stored
    made = make()
    for path in paths:
        if write_code(path, file_name, made):
            break
    return made


def cache_folders() -> list[Path]:
    """Return where code may be kept, in the order in which Numba chooses for its own."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "aliquot")]
    users_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return [PACKAGE / "__pycache__", Path(users_cache, "aliquot")]


def read_code(path: Path, key: str) -> bytes | None:
    """Return what `write_code` stored under this key, if today's source would give the same."""
    with suppress(OSError):
        stored = path.read_bytes()
        code = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(key, code):
            return code
    return None


def write_code(path: Path, key: str, code: bytes) -> bool:
    """Store machine code, and return whether that could be done."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as draft:
            draft.write_bytes(_checksum(key, code) + code)
    except (OSError, AliquotError):
        return False
    return True


@functools.cache
def announce_compiling() -> None:
    """Tell a terminal, once, why the first call is slow."""
    if sys.stderr and sys.stderr.isatty():
        message = "aliquot: compiling kernels, which is needed only once after an install"
        print(message, file=sys.stderr)


def _checksum(key: str, code: bytes) -> bytes:
    """The checksum covers the source too, so that stale code reads as damaged."""
    seed = zlib.crc32(key.encode(), _source_checksum())
    return zlib.crc32(code, seed).to_bytes(_CHECKSUM_BYTES, "little")


@functools.cache
def _source_checksum() -> int:
    """A kernel may use a helper or a constant from anywhere in the package, so all of it counts.

    Numba's version counts too. It is read as a file, since importing it or its metadata is slow.
    """
    numba: Any = find_spec("numba")
    checksum = 0
    for file in Path(numba.origin).with_name("_version.py"), *sorted(PACKAGE.rglob("*.py")):
        checksum = zlib.crc32(file.read_bytes(), checksum)
    return checksum
