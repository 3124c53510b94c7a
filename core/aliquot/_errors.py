"""The errors and warnings that aliquot raises, and the checks of arguments that raise them."""

import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

# These are the control characters other than a new line, the marks that change the direction of
# text, and the surrogates, which cannot be encoded.
_CONTROLS = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Return the text with escapes, such as `\\x1b`, for characters that a terminal would obey."""
    return _CONTROLS.sub(_escape, str(text))


def _escape(character: re.Match[str]) -> str:
    quoted = ascii(character[0])
    return quoted[1:-1]


class _Printable(Exception):
    """An exception whose message is safe to print, though it may quote the user's data."""

    def __str__(self) -> str:
        return printable(super().__str__())


class AliquotError(_Printable):
    """Base of every error that aliquot raises."""


class InvalidValueError(AliquotError, ValueError):
    """An argument, or the data, has a value that the call cannot work with."""


class InvalidTypeError(AliquotError, TypeError):
    """An argument or a column has the wrong type."""


class PluginError(AliquotError):
    """A plugin broke its contract, or two plugins claim one name."""


class UnavailableError(AliquotError):
    """A host library or a device that the call needs is missing."""


class FaultyDeviceError(UnavailableError):
    """A device is there, but its kernels fail or give wrong results."""


class StorageError(AliquotError, OSError):
    """A file or a folder cannot be written."""


class AliquotWarning(_Printable, UserWarning):
    """The call went through, but its result may not be what was meant."""


def check_integer(name: str, value: Any, low: int = 0, high: int = 2**63 - 1) -> int:
    """Return the argument called `name` as an `int` in `[low, high]`, or raise."""
    is_plain_int = type(value) is int  # this spares the usual case the slow test for `Integral`
    if not is_plain_int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InvalidTypeError(f"{name} must be a whole number, not {value!r}")
    number = int(value)
    if number < low:
        raise InvalidValueError(f"{name} must be at least {low:,}, not {number:,}")
    if number > high:
        raise InvalidValueError(f"{name} must be at most {high:,}, not {number:,}")
    return number


def check_rate(name: str, value: Any) -> float:
    """Return the argument called `name` as a `float` in `[0, 1]`, or raise."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidTypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) <= 1:
        raise InvalidValueError(f"{name} must lie between 0 and 1, not {value}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the one of `choices` that the argument called `name` spells, in any case, or raise."""
    if isinstance(value, str):
        exact_match_first = sorted(choices, key=lambda choice: choice != value)
        for choice in exact_match_first:
            if choice.lower() == value.lower():
                return choice
    raise InvalidValueError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
