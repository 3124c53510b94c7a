"""The log of what `enable` does."""

import logging
from collections.abc import Callable

_LOG = logging.getLogger("aliquot_xgboost")


class Notes:
    """Says each thing once, in the log `aliquot_xgboost`."""

    def __init__(self, *, silent: bool = False) -> None:
        self._is_silent = silent
        self._said: set[tuple[str, str | None]] = set()

    def about(self, call: str) -> Callable[[str | None], None]:
        """Return a function that is told why a call is left alone, or `None` if it is not."""

        def announce(reason: str | None) -> None:
            if self._is_silent or (call, reason) in self._said:
                return
            self._said.add((call, reason))
            if reason is None:
                _LOG.warning(f"aliquot grows the trees of {call}")
            else:
                _LOG.warning(f"aliquot leaves {call} alone, because {reason}")

        return announce
