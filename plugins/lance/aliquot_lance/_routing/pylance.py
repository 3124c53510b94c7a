"""Routing `LanceDataset.create_index`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import lance
import numpy as np

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.create_index import build
from aliquot_lance._build.encode import ThisMachine
from aliquot_lance._build.options import Training
from aliquot_lance._build.request import check_request
from aliquot_lance._routing.notes import Notes, fallback_message

_CALL = "LanceDataset.create_index"
_SUPPLIED = ("ivf_centroids", "pq_codebook", *_host.NOT_A_WHOLE_BUILD)
_COUNTS = ("num_bits", "max_iters", "sample_rate", "m", "ef_construction", "max_level")
_REQUEST = ("column", "index_type", "name", "replace", "storage_options")
_KNOWN = {*Training.__annotations__, *_host.PASSED_THROUGH}


def route(
    stock: Callable[..., Any], in_force: Callable[[], dict[str, Any] | None], notes: Notes
) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    def create_index(self: lance.LanceDataset, *arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(self, *arguments, **keywords).arguments
        given |= (further := given.pop("kwargs", {}))
        del given["self"]
        if (defaults := in_force()) is None or (reason := _why_not(self, given, further)):
            if defaults is not None:
                notes.left(_CALL, reason or "")
            return stock(self, *arguments, **keywords)
        # With an accelerator Lance would start to train at once.
        _host.check_as_lance(stock, self, given | {"accelerator": None})
        if isinstance(given.get("num_partitions"), float):  # as in Lance
            given["num_partitions"] = int(given["num_partitions"])
        if given.get("accelerator") is not None:
            defaults.pop("device", None)
        named = {name: given.pop(name, None) for name in _REQUEST}
        options = defaults | {name: given[name] for name in given.keys() & _KNOWN}
        if options.get("model") is None and options.get("start") is None:
            options.setdefault("metric", signature.parameters["metric"].default)
        try:
            request = check_request(self, **named, keywords=options)
        except aliquot.AliquotError as refusal:
            message = fallback_message("Lance", refusal, options)
        else:
            request.for_lance.update({k: given[k] for k in given.keys() - _KNOWN - {"train"}})
            notes.took_over(_CALL, request.options.index_type)
            build(request, ThisMachine(request))
            return self
        result = stock(self, *arguments, **keywords)
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
        return result

    return create_index


def _why_not(
    dataset: lance.LanceDataset, given: dict[str, Any], further: dict[str, Any]
) -> str | None:
    """Return why a call is Lance's own affair, if it is."""
    flags = (given.get(name, False) for name in ("replace", "train"))
    reasons = {
        "the index is not of vectors": str(given["index_type"]).upper() not in _host.INDEX_TYPES,
        "an argument has a wrong type": not all(
            isinstance(f, bool | np.bool_ | None) for f in flags
        )
        or not isinstance(given.get("storage_options"), dict | None)
        or any(further.get(name, 0) is None for name in _COUNTS),
        "train=False is given": given.get("train") is not None and not given["train"],
        **{f"{name}= is given": given.get(name) is not None for name in _SUPPLIED},
        "a namespace manages the dataset": _host.is_in_namespace(dataset),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
