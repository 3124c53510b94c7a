"""Writing a file so that a failure leaves what was there, and reading an archive back."""

import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError

_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile)


@contextmanager
def stored_arrays(
    path: str | os.PathLike[str], what: str, format: str, version: int
) -> Iterator[np.lib.npyio.NpzFile]:
    """Yield the arrays of an `.npz` file whose array `format` holds `version`. Nothing is run.

    A fault in the file, or one that the block finds, is an error that says it is not `what`.
    """
    path = _as_path(path)
    try:
        with path.open("rb") as file:
            stored = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if (found := stored[format].item()) != version:
                raise ValueError(f"its format is version {found}; upgrade aliquot")
            yield stored
    except _DAMAGE as error:
        raise InvalidValueError(f"{str(path)!r} is not {what} that can be read: {error}") from error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a place to write to, which becomes `path` only if all goes well."""
    check_writable(output := _as_path(path))
    with tempfile.TemporaryDirectory(prefix=".aliquot-", dir=output.parent) as folder:
        yield (draft := Path(folder, output.name))
        draft.replace(output)


def check_writable(output: Path) -> None:
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise InvalidValueError(f"{output} must be a file in a folder that exists")


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"path must be text or a Path, not {path!r}")
    return Path(path)
