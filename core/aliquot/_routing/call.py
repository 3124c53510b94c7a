"""One call of a host's function, as its route sees it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from aliquot._errors import AliquotError, printable
from aliquot._routing.record import Entry, current_record


class Call:
    """One call of a host's function, which is given to its route.

    It counts as taken over, unless the route calls `leave` or `leave_without_error`.

    Attributes:
        stock: The host's own function.
        arguments: The positional arguments, which for a method start with `self`.
        keywords: The keyword arguments.
        options: The options that were given to the plugin's own `enable`.
        say: A function that puts a message in the plugin's log, unless it is already there.
    """

    def __init__(
        self,
        name: str,
        stock: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        options: Mapping[str, Any],
        is_strict: bool,
        say: Callable[[str], None],
    ) -> None:
        self.stock = stock
        self.arguments = arguments
        self.keywords = keywords
        self.options = options
        self.say = say
        self._name = name
        self._is_strict = is_strict
        self._reason: str | None = None
        self._is_taken = False
        self._n_open_recordings = 0

    def named(self) -> dict[str, Any]:
        """Return the arguments that were given, by name."""
        import inspect

        return dict(inspect.signature(self.stock).bind(*self.arguments, **self.keywords).arguments)

    def by_host(self) -> Any:
        """Have the host make the call, and return its result."""
        return self.stock(*self.arguments, **self.keywords)

    def take(self, doing: str) -> None:
        """Log what aliquot does for the call, in words such as "grows the trees"."""
        if not current_record().is_worker:
            self.say(f"aliquot {doing} of {self._name}")
        self._is_taken = True

    def leave(self, reason: str) -> None:
        """Record that the host does the work. `reason` is a clause that can follow "because".

        Under `strict` this raises `AliquotError`, so call it before the host has done anything.
        """
        if self._is_strict:
            self._reason = f"{reason}; under strict, that was an error"
            raise AliquotError(
                f"aliquot is strict, and would have to leave {self._name} alone, because {reason}"
            )
        self.leave_without_error(reason)

    def leave_without_error(self, reason: str) -> None:
        """Record why a call has nothing to speed up. Even under `strict`, that is no error."""
        self._reason = self._reason or reason
        self.say(printable(f"aliquot leaves {self._name} alone, because {reason}"))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Time the call and record it. A job that outlasts its call opens one more of these.

        A call that fails before it is taken or left, as with a misspelt argument, is left out.
        """
        started = time.perf_counter()
        self._n_open_recordings += 1
        has_returned = False
        try:
            yield
            has_returned = True
        finally:
            self._n_open_recordings -= 1
            has_outcome = has_returned or self._is_taken or self._reason
            if has_outcome and not self._n_open_recordings:
                seconds = time.perf_counter() - started
                current_record().add(Entry(self._name, self._reason, seconds))
