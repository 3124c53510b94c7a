"""What listeners are told about work in progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Event:
    """One moment in a phase of work. Every `start` is followed by an `end`, even on an error."""

    kind: Literal["start", "progress", "end"]
    phase: str
    done: float
    """The share of the phase that is finished, from 0 to 1."""
    seconds: float
    """The seconds that have passed since the phase started."""


class Phase:
    """A context manager that times a phase and tells listeners of it; see `Registry.phase`."""

    def __init__(self, name: str, tell: Callable[[Event], None]) -> None:
        self.name = name
        self.seconds = 0.0
        self._tell = tell
        self._done = 0.0

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        self._announce("start")
        return self

    def reach(self, done: float) -> None:
        """Report that the share `done` of the phase is finished."""
        self._done = min(done, 1.0)
        self._announce("progress")

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:
            self._done = 1.0
        self._announce("end")

    def _announce(self, kind: Literal["start", "progress", "end"]) -> None:
        self.seconds = time.perf_counter() - self._started
        self._tell(Event(kind, self.name, self._done, self.seconds))
