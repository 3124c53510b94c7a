"""What the routes share: the defaults given to `enable`, and what follows a refusal."""

import warnings
from collections.abc import Mapping
from typing import Any

import aliquot
from aliquot.hosts import Call
from aliquot_lance._tables.column import VectorColumn

_ALIQUOT_ONLY_OPTIONS = ("filter", "memory_limit", "model", "start", "clusterer")
_USER_STACKLEVEL = 4  # `warn_of`, the route, the patched method, and then the user's line

NOT_OF_VECTORS = "the index is not of vectors"


def defaults_for(call: Call, column: VectorColumn) -> dict[str, Any]:
    """Return the defaults given to `enable`, without queries that do not suit this column."""
    defaults = dict(call.options)
    if "queries" in defaults:
        dim = defaults["queries"].shape[1]
        if column.binary or dim != column.dim:
            del defaults["queries"]
            call.say(
                f"aliquot does not train {column.name!r} for the queries, which have {dim} floats"
            )
    return defaults


def leave_build(call: Call, reason: str) -> None:
    """Leave a build to the host. A scalar index is never an error, even under `strict`."""
    if reason == NOT_OF_VECTORS:
        call.leave_without_error(reason)
    else:
        call.leave(reason)


def leave_refused(call: Call, refusal: aliquot.AliquotError, options: Mapping[str, Any]) -> None:
    """Leave a refused build to the host. Raise the refusal if the host would ignore an option."""
    if any(options.get(name) is not None for name in _ALIQUOT_ONLY_OPTIONS):
        raise refusal
    call.leave(f"aliquot refuses it: {refusal}")


def warn_of(refusal: aliquot.AliquotError, host: str) -> None:
    """Warn that the host built an index that aliquot refused. A route must call this directly."""
    message = f"{host} built this index without aliquot: {refusal}"
    warnings.warn(message, aliquot.AliquotWarning, stacklevel=_USER_STACKLEVEL)
