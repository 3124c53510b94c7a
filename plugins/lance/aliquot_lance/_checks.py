"""Checks of single arguments."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import aliquot


def count(name: str, value: Any, least: int = 1) -> int:
    """Return the argument `name` as an `int` that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise aliquot.InvalidTypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) < 2**64:
        raise aliquot.InvalidValueError(f"{name} must be from {least} to 2**64 - 1, not {value}")
    return int(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return the one of `choices` that the argument `name` spells, in any case."""
    for option in choices:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise aliquot.InvalidValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
