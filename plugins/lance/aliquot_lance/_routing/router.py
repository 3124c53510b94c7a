"""What the routes share: a host's call, the defaults in force, and what the user is told."""

import inspect
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import aliquot
from aliquot_lance._tables.column import VectorColumn

_ALIQUOT_ONLY = ("filter", "memory_limit", "model", "start", "clusterer")
_USERS_LINE = 4  # frames up from `warn_of`: a route, the patch, and its caller


@dataclass(frozen=True, repr=False)  # its arguments may hold credentials
class Call:
    """A call of one of a host's methods."""

    stock: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def named(self) -> dict[str, Any]:
        """Return the arguments that were given, by name."""
        return dict(inspect.signature(self.stock).bind(*self.arguments, **self.keywords).arguments)

    def by_host(self) -> Any:
        return self.stock(*self.arguments, **self.keywords)


class Notes:
    """Says each thing that routing does once, in the log `aliquot_lance`."""

    def __init__(self) -> None:
        self._said = set[str]()

    def took_over(self, call: str, index_type: str, verb: str = "builds") -> None:
        self.say(f"aliquot {verb} the {index_type} indexes of {call}")

    def left(self, call: str, reason: str) -> None:
        self.say(f"aliquot leaves {call} alone where {reason}")

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("aliquot_lance").warning(message)


@dataclass(frozen=True)
class Router:
    """One `enable`."""

    defaults: Mapping[str, Any]
    notes: Notes

    def defaults_for(self, column: VectorColumn) -> dict[str, Any]:
        defaults = dict(self.defaults)
        if "queries" in defaults and (column.binary or defaults["queries"].shape[1] != column.dim):
            width = defaults.pop("queries").shape[1]
            self.notes.say(
                f"aliquot does not train {column.name!r} for the queries, which have {width} floats"
            )
        return defaults


def check_host_can_serve(refusal: aliquot.AliquotError, options: Mapping[str, Any]) -> None:
    """Raise aliquot's refusal, if the host would ignore one of these options."""
    if any(options.get(name) is not None for name in _ALIQUOT_ONLY):
        raise refusal


def warn_of(refusal: aliquot.AliquotError, host: str) -> None:
    message = f"{host} built this index without aliquot: {refusal}"
    warnings.warn(message, aliquot.AliquotWarning, stacklevel=_USERS_LINE)
