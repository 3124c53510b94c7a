"""The record of routed calls. A process keeps its own in memory, and its workers append to a file.

The file exists only once a worker has made a call, and its owner removes it as it ends.
"""

import atexit
import functools
import os
from contextlib import suppress
from typing import NamedTuple

from aliquot._routing.environment import RECORD

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)


class Entry(NamedTuple):
    """One routed call: the name of its function, its outcome and its time."""

    call: str
    reason: str | None
    """Why the call was left alone, or `None` if it was taken over."""
    seconds: float


class Record:
    """The calls of the process with the id `owner`, and of its workers, which write to `path`."""

    def __init__(self, owner: int, path: str) -> None:
        self._owner = owner
        self._path = path
        self.own_entries: list[Entry] = []

    @property
    def address(self) -> str:
        """The value of the variable by which a worker finds the record."""
        return f"{self._owner}:{self._path}"

    @property
    def is_worker(self) -> bool:
        return os.getpid() != self._owner

    def add(self, entry: Entry) -> None:
        """Record a call.

        A worker writes a whole line at once, so lines do not mix, and a kill loses none.
        """
        import json

        self.own_entries.append(entry)
        if self.is_worker:
            with suppress(OSError):  # the call's result matters more than its record
                file = os.open(self._path, _APPEND, 0o600)
                with open(file, "wb", buffering=0) as lines:
                    lines.write(json.dumps(entry).encode() + b"\n")

    def read_worker_entries(self) -> list[Entry]:
        """Return the calls that workers have written so far. A worker itself gets none."""
        import json

        if self.is_worker or not os.path.exists(self._path):
            return []
        with open(self._path, "rb") as lines:
            whole_lines = (line for line in lines if line.endswith(b"\n"))
            return [Entry(*json.loads(line)) for line in whole_lines]

    def remove_file(self) -> None:
        if not self.is_worker:
            with suppress(OSError):
                os.unlink(self._path)


@functools.cache
def current_record() -> Record:
    """Return the record of the process that enabled aliquot in this one, or else a new one."""
    owner, _, path = os.environ.get(RECORD, "").partition(":")
    if not path:
        owner = str(os.getpid())
        # `tempfile` would remember this folder, and so ignore a program that then sets `TMPDIR`.
        folder = os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp"
        path = os.path.abspath(f"{folder}/aliquot_calls-{os.urandom(12).hex()}")
    record = Record(int(owner), path)
    atexit.register(record.remove_file)
    return record
