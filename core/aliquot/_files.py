"""Writing files atomically, reading `.npz` archives safely, and the errors of both."""

import errno
import io
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, StorageError

_DISK_FULL_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]

_MEMBER_COUNT_FROM_END = 12  # bytes from a zip file's count of members to its closing comment


@contextmanager
def stored_arrays(
    path: str | os.PathLike[str], what: str, format: str, version: int
) -> Iterator[dict[str, NDArray[Any]]]:
    """Yield the arrays of an `.npz` file by name. Nothing in the file is unpickled.

    The array called `format` must hold `version`. A fault in the file, or one that the `with` block
    runs into, raises `InvalidValueError`. Its message says that the file is not `what`, which is
    a phrase such as "a model".
    """
    path = _as_path(path)
    try:
        stored = _read_archive(path)
        stored_version = stored[format].item()
        if stored_version != version:
            raise ValueError(f"its format is version {stored_version}; upgrade aliquot")
        yield stored
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{str(path)!r} is not {what} that can be read: {error}") from error


def _read_archive(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an `.npz` file. Any damage raises `ValueError`."""
    try:
        members = _read_members(path)
        arrays = {}
        for name in list(members):
            with io.BytesIO(members.pop(name)) as member:  # each is freed once it is an array
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
        return arrays
    except Exception as error:  # damage comes up as the errors of zlib, of tokenize, and more
        raise ValueError(str(error) or type(error).__name__) from error


def _read_members(path: Path) -> dict[str, bytes]:
    """Read every member of a zip file whole, since only then are its name and checksum checked."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        claimed_bytes = sum(member.compress_size for member in archive.infolist())
        if claimed_bytes > path.stat().st_size:
            raise ValueError("its directory is damaged")
        members = {member.filename: archive.read(member) for member in archive.infolist()}
        # `zipfile` ignores the count of members, and so would not notice that some are lost.
        file.seek(-_MEMBER_COUNT_FROM_END - len(archive.comment), os.SEEK_END)
        claimed_count = int.from_bytes(file.read(2), "little")
        if claimed_count != len(members):
            raise ValueError("its directory is damaged")
    return members


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block raises no error."""
    output = _as_path(path)
    with writing(output), _folder_beside(output) as folder:
        draft = Path(folder, output.name)
        yield draft
        draft.replace(output)


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Report an `OSError` as a `StorageError` that names the place."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise _storage_error(place, error) from error


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the error that `atomic_write` would meet at its start, before any work is done."""
    output = _as_path(path)
    with writing(output):
        _folder_beside(output).cleanup()


@contextmanager
def spilling() -> Iterator[None]:
    """Report a full disk as a `StorageError` that names the temporary directory.

    Libraries raise errors of their own types for it, so it is recognized by the system's message.
    """
    try:
        yield
    except StorageError:
        raise
    except Exception as error:
        if not any(message in str(error) for message in _DISK_FULL_MESSAGES):
            raise
        place = f"in the temporary directory {tempfile.gettempdir()}, which TMPDIR sets"
        raise _storage_error(place, error) from error


def _folder_beside(output: Path) -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder next to a file, from which a rename to that file is atomic."""
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InvalidValueError(f"{output} must be a file in a folder that exists")
    return tempfile.TemporaryDirectory(prefix=".aliquot-", dir=output.parent)


def _storage_error(place: object, error: Exception) -> StorageError:
    reason = getattr(error, "strerror", None) or error
    storage_error = StorageError(f"cannot write {place}: {reason}")
    storage_error.errno = getattr(error, "errno", None)
    return storage_error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"path must be text or a Path, not {path!r}")
    return Path(path)
