"""Versioned state: the attributes that aliquot gives a booster, and the version of a pickle.

An attribute is JSON with a version and a checksum.
"""

import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import xgboost as xgb

import aliquot

Parsed = TypeVar("Parsed")

# These are what reading a damaged attribute can raise. XGBoost asserts that one is not empty.
_DAMAGE = (ArithmeticError, AssertionError, LookupError, RecursionError, TypeError, ValueError)


def dump_attribute(version: int, **fields: Any) -> str:
    """Return the text of an attribute that holds these fields."""
    stored = {"version": version, **fields}
    stored["checksum"] = _checksum(stored)
    return json.dumps(stored, separators=(",", ":"))


def load_attribute(
    booster: xgb.Booster, key: str, latest_version: int, parse: Callable[[dict[str, Any]], Parsed]
) -> Parsed | None:
    """Return what `parse` makes of an attribute's fields, or `None` if there is no such attribute.

    The attribute is looked for on the Python object, and then in the model that XGBoost saves.
    `parse` must take every version up to the latest.
    """
    try:
        text = vars(booster).get(key) or booster.attr(key)
        if text is None:
            return None
        stored = json.loads(text)
        version = stored["version"]
        if version in range(1, latest_version + 1):
            checksum = stored.pop("checksum", None)
            if checksum is not None and checksum != _checksum(stored):
                raise ValueError("its checksum is wrong")
            return parse(stored)
    except _DAMAGE as error:
        raise aliquot.InvalidValueError(f"the booster's {key} is damaged: {error!r}") from error
    raise aliquot.InvalidValueError(f"the booster's {key} is of version {version}; upgrade aliquot")


def check_pickle_version(owner: object, version: int, latest_version: int) -> None:
    """Refuse the pickled state of a callback or an estimator from a later release."""
    if version > latest_version:
        raise aliquot.InvalidValueError(
            f"this {type(owner).__name__} was pickled in version {version} of its format, and "
            f"this aliquot reads up to version {latest_version}; upgrade aliquot"
        )


def _checksum(stored: object) -> int:
    return zlib.crc32(json.dumps(stored).encode())
