"""What becomes of a routed call that aliquot refuses."""

from typing import Any

import aliquot

_ALIQUOT_ONLY = ("filter", "memory_limit", "model", "start", "clusterer")


def fallback_message(host: str, refusal: aliquot.AliquotError, options: dict[str, Any]) -> str:
    """Return the warning for leaving it to the host, or raise if that would ignore an option."""
    if any(options.get(name) is not None for name in _ALIQUOT_ONLY):
        raise refusal
    return f"{host} built this index without aliquot: {refusal}"
