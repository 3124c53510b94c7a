"""The progress bar: a listener that draws on standard error, if that is a terminal."""

import os
import sys
import threading
from typing import Any

from aliquot._errors import printable
from aliquot._locks import hold_over_fork
from aliquot._plugins.events import Event


class ProgressBar:
    """Shows the phase that is running, and leaves nothing on the screen when it ends.

    All drawing is under one lock, so that a fork never inherits rich's own locks taken.
    """

    def __init__(self) -> None:
        self._lock = hold_over_fork(threading.RLock())
        self._owner: tuple[int, int, str] | None = None  # a terminal has room for one live display

    def __call__(self, event: Event) -> None:
        source = os.getpid(), threading.get_ident(), event.phase
        with self._lock:
            if event.kind == "start" and self._owner is None and sys.stderr and sys.stderr.isatty():
                self._open(event.phase)
                self._owner = source
            elif source == self._owner and event.kind == "progress":
                self._bar.update(self._task, total=1.0, completed=event.done)
            elif source == self._owner and event.kind == "end":
                self._owner = None
                self._ended.set()
                self._bar.stop()

    def _open(self, phase: str) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = "aliquot: {task.description}", BarColumn(), TaskProgressColumn()
        options: dict[str, Any] = {"auto_refresh": False, "redirect_stdout": False}
        self._bar = Progress(
            *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, **options
        )
        self._task = self._bar.add_task(escape(printable(phase)), total=None)
        self._bar.start()
        self._ended = threading.Event()
        threading.Thread(target=self._redraw, args=[self._ended], daemon=True).start()

    def _redraw(self, ended: threading.Event) -> None:
        while not ended.wait(0.1):
            with self._lock:
                if not ended.is_set():
                    self._bar.refresh()
