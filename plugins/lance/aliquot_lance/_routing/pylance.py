"""Routing `LanceDataset.create_index`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import lance

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.create_index import build
from aliquot_lance._build.encode import ThisMachine
from aliquot_lance._build.options import Training
from aliquot_lance._build.request import check_request
from aliquot_lance._routing.refusal import fallback_message

_SUPPLIED = ("ivf_centroids", "pq_codebook", *_host.NOT_A_WHOLE_BUILD)
_REQUEST = ("column", "index_type", "name", "replace", "storage_options")
_KNOWN = {*Training.__annotations__, *_host.PASSED_THROUGH}


def route(
    stock: Callable[..., Any], in_force: Callable[[], dict[str, Any] | None]
) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    def create_index(self: lance.LanceDataset, *arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(self, *arguments, **keywords).arguments
        given |= given.pop("kwargs", {})
        if (defaults := in_force()) is None or not _is_ours(given):
            return stock(self, *arguments, **keywords)
        if isinstance(given.get("num_partitions"), float):  # as in Lance
            given["num_partitions"] = int(given["num_partitions"])
        if given.get("accelerator") is not None:
            defaults.pop("device", None)
        named = {name: given.pop(name, None) for name in _REQUEST}
        options = defaults | {name: given[name] for name in given.keys() & _KNOWN}
        try:
            request = check_request(given.pop("self"), **named, keywords=options)
        except aliquot.AliquotError as refusal:
            message = fallback_message("Lance", refusal, options)
        else:
            request.for_lance.update({k: given[k] for k in given.keys() - _KNOWN - {"train"}})
            build(request, ThisMachine(request))
            return self
        result = stock(self, *arguments, **keywords)
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
        return result

    return create_index


def _is_ours(given: dict[str, Any]) -> bool:
    return (
        str(given["index_type"]).upper() in _host.INDEX_TYPES
        and given.get("train", True)
        and all(given.get(name) is None for name in _SUPPLIED)
    )
