"""Temporary folders. Those that a killed process has left are removed by a later one.

A process locks its folder and then marks it. The system frees the lock however the process ends, so
a marked folder that can be locked has no owner. The mark names the machine, since a lock on a
network's disk may not be seen from another.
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
    """Yield a new folder in the temporary directory, and remove it. See also `spilling`."""
    for folder in abandoned_folders(_PREFIX):
        shutil.rmtree(folder, ignore_errors=True)
    return owned_folder(_PREFIX)


@contextmanager
def owned_folder(prefix: str) -> Iterator[Path]:
    """Yield a new folder, which `abandoned_folders` will find if this process is killed."""
    with ExitStack() as stack:
        with writing(f"in the temporary directory {tempfile.tempdir or 'that TMPDIR names'}"):
            made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            if _lock(folder, stack):
                (folder / _mark()).touch()
        yield folder


def abandoned_folders(prefix: str) -> Iterator[Path]:
    """Yield, under its lock, each such folder that this user's killed processes have left."""
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with ExitStack() as stack:
            if os.path.exists(folder / _mark()) and _lock(folder, stack):  # noqa: PTH110
                yield folder


def _mark() -> str:
    return f".owned-on-{platform.node()}"


def _lock(folder: Path, stack: ExitStack) -> bool:
    """Lock a folder of this user's until the stack closes, and return whether that was done."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.fstat(handle).st_uid == os.getuid()
    return False
