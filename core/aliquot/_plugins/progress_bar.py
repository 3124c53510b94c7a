"""The progress bar: a listener that draws on standard error, if that is a terminal."""

import os
import sys
import threading
from typing import NamedTuple

from aliquot._errors import printable
from aliquot._locks import hold_over_fork
from aliquot._plugins.events import Event

_REDRAW_SECONDS = 0.1


class _Sender(NamedTuple):
    """The phase that an event belongs to, and where that phase runs."""

    process: int
    thread: int
    phase: str


class ProgressBar:
    """Shows the phase that is running, and leaves nothing on the screen when it ends.

    All drawing is under one lock, so that a fork never inherits rich's own locks taken.
    """

    def __init__(self) -> None:
        self._lock = hold_over_fork(threading.RLock())
        # A terminal has room for one live display, so the first phase to start owns it.
        self._owner: _Sender | None = None

    def __call__(self, event: Event) -> None:
        sender = _Sender(os.getpid(), threading.get_ident(), event.phase)
        with self._lock:
            if event.kind == "start" and self._owner is None and sys.stderr and sys.stderr.isatty():
                self._open(event.phase)
                self._owner = sender
            elif sender == self._owner and event.kind == "progress":
                self._bar.update(self._task, total=1.0, completed=event.done)
            elif sender == self._owner and event.kind == "end":
                self._owner = None
                self._ended.set()
                self._bar.stop()

    def _open(self, phase: str) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        self._bar = Progress(
            "aliquot: {task.description}",
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(escape(printable(phase)), total=None)
        self._bar.start()
        self._ended = threading.Event()
        # The clock must go on ticking while every thread of the pool is busy.
        threading.Thread(target=self._redraw, args=[self._ended], daemon=True).start()

    def _redraw(self, ended: threading.Event) -> None:
        while not ended.wait(_REDRAW_SECONDS):
            with self._lock:
                if not ended.is_set():
                    self._bar.refresh()
