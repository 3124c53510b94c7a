"""What the user is told of a routed call, and what becomes of one that aliquot refuses."""

import logging
from typing import Any

import aliquot

_ALIQUOT_ONLY = ("filter", "memory_limit", "model", "start", "clusterer")


def fallback_message(host: str, refusal: aliquot.AliquotError, options: dict[str, Any]) -> str:
    """Return the warning for leaving it to the host, or raise if that would ignore an option."""
    if any(options.get(name) is not None for name in _ALIQUOT_ONLY):
        raise refusal
    return f"{host} built this index without aliquot: {refusal}"


class Notes:
    """Says each thing that routing does once, in the log `aliquot_lance`."""

    def __init__(self) -> None:
        self._said = set[str]()

    def took_over(self, call: str, index_type: str) -> None:
        self._say(f"aliquot builds the {index_type} indexes of {call}")

    def left(self, call: str, reason: str) -> None:
        self._say(f"aliquot leaves {call} alone where {reason}")

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("aliquot_lance").warning(message)
