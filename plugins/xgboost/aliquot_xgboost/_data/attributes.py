"""aliquot's attributes of a booster, which XGBoost saves with it: JSON with a version."""

import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import xgboost as xgb

import aliquot

Parsed = TypeVar("Parsed")

_DAMAGE = (ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError)


def dumped(version: int, **fields: Any) -> str:
    stored = {"version": version, **fields}
    return json.dumps(stored | {"checksum": _checksum(stored)}, separators=(",", ":"))


def loaded(
    booster: xgb.Booster, key: str, version: int, parse: Callable[[dict[str, Any]], Parsed]
) -> Parsed | None:
    """Return what `parse` makes of the attribute, which the object or else its model holds.

    `version` is the latest, and `parse` must take the earlier ones too.
    """
    try:  # XGBoost asserts that an attribute is not empty
        if (text := vars(booster).get(key) or booster.attr(key)) is None:
            return None
        stored = json.loads(text)
        if (found := stored["version"]) in range(1, version + 1):
            if stored.pop("checksum", None) not in (None, _checksum(stored)):
                raise ValueError("its checksum is wrong")
            return parse(stored)
    except _DAMAGE as error:
        raise aliquot.InvalidValueError(f"the booster's {key} is damaged: {error!r}") from error
    raise aliquot.InvalidValueError(f"the booster's {key} is of version {found}; upgrade aliquot")


def _checksum(stored: object) -> int:
    return zlib.crc32(json.dumps(stored).encode())
