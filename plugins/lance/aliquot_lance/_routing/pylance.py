"""Routing `LanceDataset.create_index` and `optimize_indices`."""

import inspect
from typing import Any

import lance
import numpy as np

import aliquot
from aliquot.hosts import Call
from aliquot_lance import _host
from aliquot_lance._build.create_index import ThisMachine, build
from aliquot_lance._build.options import Training
from aliquot_lance._build.request import check_request
from aliquot_lance._routing.defaults import (
    NOT_OF_VECTORS,
    defaults_for,
    leave_build,
    leave_refused,
    warn_of,
)
from aliquot_lance._routing.optimize import Optimization
from aliquot_lance._tables.column import VectorColumn, open_dataset

_SUPPLIED = ("ivf_centroids", "pq_codebook", *_host.NOT_A_WHOLE_BUILD)
_COUNTS = ("num_bits", "max_iters", "sample_rate", "m", "ef_construction", "max_level")
_REQUEST = ("column", "index_type", "name", "replace", "storage_options")
_KNOWN = {*Training.__annotations__, *_host.PASSED_THROUGH}
_OPTIMIZING = {"num_indices_to_merge": int, "index_names": list, "retrain": bool}


def create_index(call: Call) -> Any:
    given = call.named()
    dataset = given.pop("self")
    further = given.pop("kwargs", {})
    given |= further
    if reason := _why_not_create(dataset, given, further):
        leave_build(call, reason)
        return call.by_host()
    # With an accelerator Lance would start to train at once.
    _host.check_as_lance(call.stock, dataset, given | {"accelerator": None})
    named = {name: given.pop(name, None) for name in _REQUEST}
    options = dict(call.options) | given
    try:
        column = VectorColumn.find(open_dataset(dataset, None), named["column"])
        options = _options(call, defaults_for(call, column), given)
        request = check_request(dataset, **named, keywords=options, is_routed=True)
    except aliquot.AliquotError as error:
        refusal = error
    else:
        request.for_lance.update({name: given[name] for name in given.keys() - _KNOWN - {"train"}})
        call.take(f"builds the {request.options.index_type} indexes")
        try:
            with _host.lances_threads():
                build(request, ThisMachine(request), depth=5)
            return dataset
        except aliquot.InvalidValueError as error:
            refusal = error
    leave_refused(call, refusal, options)
    result = call.by_host()
    warn_of(refusal, "Lance")
    return result


def _options(call: Call, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if given.get("accelerator") is not None:
        defaults.pop("device", None)
    options = defaults | {name: given[name] for name in given.keys() & _KNOWN}
    if isinstance(options.get("num_partitions"), float):  # as in Lance
        options["num_partitions"] = int(options["num_partitions"])
    if options.get("model") is None and options.get("start") is None:
        options.setdefault("metric", inspect.signature(call.stock).parameters["metric"].default)
    return options


def _why_not_create(
    dataset: lance.LanceDataset, given: dict[str, Any], further: dict[str, Any]
) -> str | None:
    """Return why a call is Lance's own affair, if it is."""
    flags = (given.get(name, False) for name in ("replace", "train"))
    has_wrong_type = (
        not all(isinstance(flag, bool | np.bool_ | None) for flag in flags)
        or not isinstance(given.get("storage_options"), dict | None)
        or any(further.get(name, 0) is None for name in _COUNTS)
    )
    reasons = {
        NOT_OF_VECTORS: str(given["index_type"]).upper() not in _host.INDEX_TYPES,
        "an argument has a wrong type": has_wrong_type,
        "train=False is given": given.get("train") is not None and not given["train"],
        **{f"{name}= is given": given.get(name) is not None for name in _SUPPLIED},
        "a namespace manages the dataset": _host.is_in_namespace(dataset),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def optimize_indices(call: Call) -> Any:
    """aliquot sees to the vector indexes, and Lance to the rest."""
    given = call.named()
    optimizer = given.pop("self")
    given |= given.pop("kwargs", {})
    given = {name: value for name, value in given.items() if value is not None}
    dataset = _host.dataset_of(optimizer)
    if reason := _why_not_optimize(dataset, given):
        call.leave(reason)
        return call.by_host()
    names = given.get("index_names")
    merged = given.get("num_indices_to_merge")
    done = Optimization(call, names, merged, given.get("retrain", False)).run(dataset)
    if not done:
        return call.by_host()
    dataset.checkout_latest()
    names = [index.name for index in dataset.describe_indices()] if names is None else names
    rest = [name for name in names if name not in done]
    return call.stock(optimizer, **given | {"index_names": rest})


def _why_not_optimize(dataset: lance.LanceDataset, given: dict[str, Any]) -> str | None:
    if unknown := given.keys() - _OPTIMIZING.keys() - {"max_rows_per_task"}:
        return f"{min(unknown)}= is given"
    has_wrong_type = any(
        not isinstance(given.get(name), kind | None) for name, kind in _OPTIMIZING.items()
    )
    if has_wrong_type or given.get("num_indices_to_merge", 0) < 0:
        return "an argument has a wrong type"
    return "a namespace manages the dataset" if _host.is_in_namespace(dataset) else None
