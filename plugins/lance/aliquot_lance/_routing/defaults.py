"""What the routes share: the defaults given to `enable`, and what follows a refusal."""

import warnings
from collections.abc import Mapping
from typing import Any

import aliquot
from aliquot.hosts import Call
from aliquot_lance._tables.column import VectorColumn

_ALIQUOT_ONLY = ("filter", "memory_limit", "model", "start", "clusterer")
_USERS_LINE = 4  # frames up from `warn_of`: a route, the patch, and its caller

NOT_OF_VECTORS = "the index is not of vectors"


def defaults_for(call: Call, column: VectorColumn) -> dict[str, Any]:
    defaults = dict(call.options)
    if "queries" in defaults and (column.binary or defaults["queries"].shape[1] != column.dim):
        width = defaults.pop("queries").shape[1]
        call.say(
            f"aliquot does not train {column.name!r} for the queries, which have {width} floats"
        )
    return defaults


def leave_build(call: Call, reason: str) -> None:
    if reason == NOT_OF_VECTORS:
        call.leave_without_error(reason)
    else:
        call.leave(reason)


def leave_refused(call: Call, refusal: aliquot.AliquotError, options: Mapping[str, Any]) -> None:
    """Leave a refused build to the host. Raise the refusal if the host would ignore an option."""
    if any(options.get(name) is not None for name in _ALIQUOT_ONLY):
        raise refusal
    call.leave(f"aliquot refuses it: {refusal}")


def warn_of(refusal: aliquot.AliquotError, host: str) -> None:
    message = f"{host} built this index without aliquot: {refusal}"
    warnings.warn(message, aliquot.AliquotWarning, stacklevel=_USERS_LINE)
