"""Writing a file so that a failure leaves what was there, and reading an archive back."""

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

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def stored_arrays(
    path: str | os.PathLike[str], what: str, format: str, version: int
) -> Iterator[dict[str, NDArray[Any]]]:
    """Yield the arrays of an `.npz` file whose array `format` holds `version`. Nothing is run.

    A fault in the file, or one that the block finds, is an error that says it is not `what`.
    """
    path = _as_path(path)
    try:
        stored = _read_archive(path)
        if (found := stored[format].item()) != version:
            raise ValueError(f"its format is version {found}; upgrade aliquot")
        yield stored
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{str(path)!r} is not {what} that can be read: {error}") from error


def _read_archive(path: Path) -> dict[str, NDArray[Any]]:
    """Read every member whole, since only then are its name and its checksum checked."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            if sum(member.compress_size for member in archive.infolist()) > path.stat().st_size:
                raise ValueError("its directory is damaged")
            members = {member.filename: archive.read(member) for member in archive.infolist()}
            file.seek(-12 - len(archive.comment), os.SEEK_END)
            if int.from_bytes(file.read(2), "little") != len(members):  # which zipfile ignores
                raise ValueError("its directory is damaged")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(members.pop(name)))
            for name in list(members)
        }
    except Exception as error:  # damage comes up as the errors of zlib, of tokenize, and more
        raise ValueError(str(error) or type(error).__name__) from error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a place to write to, which becomes `path` only if all goes well."""
    output = _as_path(path)
    with writing(output), _beside(output) as folder:
        yield (draft := Path(folder, output.name))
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
    """Refuse now a file that `atomic_write` could not begin."""
    with writing(output := _as_path(path)):
        _beside(output).cleanup()


@contextmanager
def spilling() -> Iterator[None]:
    """Report a full disk, in the words of any library, as a fault of the temporary directory."""
    try:
        yield
    except Exception as error:
        if isinstance(error, StorageError) or not any(text in str(error) for text in _NO_ROOM):
            raise
        place = f"in the temporary directory {tempfile.gettempdir()}, which TMPDIR sets"
        raise _storage_error(place, error) from error


def _beside(output: Path) -> tempfile.TemporaryDirectory[str]:
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InvalidValueError(f"{output} must be a file in a folder that exists")
    return tempfile.TemporaryDirectory(prefix=".aliquot-", dir=output.parent)


def _storage_error(place: object, error: Exception) -> StorageError:
    named = StorageError(f"cannot write {place}: {getattr(error, 'strerror', None) or error}")
    named.errno = getattr(error, "errno", None)
    return named


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"path must be text or a Path, not {path!r}")
    return Path(path)
