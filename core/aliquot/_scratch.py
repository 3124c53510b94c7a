"""Temporary folders. Those that a killed process has left are removed by a later one.

A process locks its folder and then puts a marker file in it. The system frees the lock however the
process ends, so a marked folder that can be locked has no owner. The marker's name has that of the
machine, since a lock on a network disk may not be seen from another machine.
"""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from aliquot._files import writing

_PREFIX = "aliquot-"


def temporary_folder() -> AbstractContextManager[Path]:
    """Return a context that makes a folder in the temporary directory, and removes it at the end.

    Write to the folder inside `spilling`, so that a full disk gets a clear error.
    """
    for folder in abandoned_folders(_PREFIX):
        shutil.rmtree(folder, ignore_errors=True)
    return owned_folder(_PREFIX)


@contextmanager
def owned_folder(prefix: str) -> Iterator[Path]:
    """Yield a new folder, which `abandoned_folders` will find if this process is killed."""
    with ExitStack() as stack:
        directory = tempfile.tempdir or "that TMPDIR names"
        with writing(f"in the temporary directory {directory}"):
            made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            if _try_to_lock(folder, stack):
                (folder / _marker_name()).touch()
        yield folder


def abandoned_folders(prefix: str) -> Iterator[Path]:
    """Yield each `owned_folder` that a killed process of this user has left, and hold its lock."""
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with ExitStack() as stack:
            # Unlike `Path.exists`, this raises no error for a folder that may not be read.
            is_marked = os.path.exists(folder / _marker_name())  # noqa: PTH110
            if is_marked and _try_to_lock(folder, stack):
                yield folder


def _marker_name() -> str:
    return f".owned-on-{platform.node()}"


def _try_to_lock(folder: Path, stack: ExitStack) -> bool:
    """Lock a folder until the stack closes. Return whether that worked and this user owns it."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.fstat(handle).st_uid == os.getuid()
    return False
