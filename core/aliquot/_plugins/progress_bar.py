"""The progress bar: a listener that draws on standard error, if that is a terminal."""

import sys
import threading
from contextlib import ExitStack

from aliquot._plugins.events import Event


class ProgressBar:
    """Shows the phase that is running, and leaves nothing on the screen when it ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._owner: tuple[int, str] | None = None  # a terminal has room for one live display
        self._display = ExitStack()

    def __call__(self, event: Event) -> None:
        source = threading.get_ident(), event.phase
        with self._lock:
            if event.kind == "start" and self._owner is None and sys.stderr and sys.stderr.isatty():
                self._open(event.phase)
                self._owner = source
            elif source == self._owner and event.kind == "progress":
                self._bar.update(self._task, total=1.0, completed=event.done)
            elif source == self._owner and event.kind == "end":
                self._owner = None
                self._display.close()

    def _open(self, phase: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

        columns = "aliquot: {task.description}", BarColumn(), TaskProgressColumn()
        console = Console(stderr=True)
        self._bar = Progress(
            *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
        )
        self._task = self._bar.add_task(phase, total=None)
        self._display.enter_context(self._bar)
