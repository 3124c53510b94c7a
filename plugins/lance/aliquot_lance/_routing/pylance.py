"""The routes that take over pylance's `create_index` and `optimize_indices`."""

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

# Arguments of `create_index`.
_REQUEST_ARGUMENTS = ("column", "index_type", "name", "replace", "storage_options")
_KNOWN_OPTIONS = {*Training.__annotations__, *_host.PASSED_THROUGH}
_OPTIONS_LEFT_TO_LANCE = ("ivf_centroids", "pq_codebook", *_host.NOT_A_WHOLE_BUILD)
_INTEGER_OPTIONS = ("num_bits", "max_iters", "sample_rate", "m", "ef_construction", "max_level")

# The arguments of `optimize_indices` that aliquot acts on.
_OPTIMIZE_ARGUMENT_TYPES = {"num_indices_to_merge": int, "index_names": list, "retrain": bool}

_BUILD_STACKLEVEL = 5  # `BuildLog.warn`, `build`, the route, the patched method, the user's line


def create_index(call: Call) -> Any:
    """Build the index with aliquot, or else have Lance build it."""
    given = call.named()
    dataset = given.pop("self")
    extra_keywords = given.pop("kwargs", {})
    given |= extra_keywords
    reason = _why_leave_create(dataset, given, extra_keywords)
    if reason:
        leave_build(call, reason)
        return call.by_host()
    # With an accelerator, Lance would start to train during its checks.
    _host.check_as_lance(call.stock, dataset, given | {"accelerator": None})

    arguments = {name: given.pop(name, None) for name in _REQUEST_ARGUMENTS}
    options = dict(call.options) | given
    try:
        column = VectorColumn.find(open_dataset(dataset, None), arguments["column"])
        options = _build_options(call, column, given)
        request = check_request(dataset, **arguments, keywords=options, is_routed=True)
    except aliquot.AliquotError as error:
        refusal = error
    else:
        for name in given.keys() - _KNOWN_OPTIONS - {"train"}:
            request.for_lance[name] = given[name]
        call.take(f"builds the {request.options.index_type} indexes")
        try:
            with _host.lances_threads():
                build(request, ThisMachine(request), depth=_BUILD_STACKLEVEL)
            return dataset
        except aliquot.InvalidValueError as error:
            refusal = error

    # aliquot has refused either the request or the rows.
    leave_refused(call, refusal, options)
    result = call.by_host()
    warn_of(refusal, "Lance")
    return result


def _build_options(call: Call, column: VectorColumn, given: dict[str, Any]) -> dict[str, Any]:
    """Return the options of a build: the call's own, then `enable`'s defaults, then Lance's."""
    options = defaults_for(call, column)
    if given.get("accelerator") is not None:
        options.pop("device", None)
    options |= {name: given[name] for name in given.keys() & _KNOWN_OPTIONS}
    if isinstance(options.get("num_partitions"), float):  # Lance accepts a float here.
        options["num_partitions"] = int(options["num_partitions"])
    if options.get("model") is None and options.get("start") is None:
        lance_metric = inspect.signature(call.stock).parameters["metric"].default
        options.setdefault("metric", lance_metric)
    return options


def _why_leave_create(
    dataset: lance.LanceDataset, given: dict[str, Any], extra_keywords: dict[str, Any]
) -> str | None:
    """Return why a call of `create_index` is left to Lance, if it is."""
    if str(given["index_type"]).upper() not in _host.INDEX_TYPES:
        return NOT_OF_VECTORS
    if _has_wrong_type(given, extra_keywords):
        return "an argument has a wrong type"
    if given.get("train") is not None and not given["train"]:
        return "train=False is given"
    for name in _OPTIONS_LEFT_TO_LANCE:
        if given.get(name) is not None:
            return f"{name}= is given"
    if _host.is_in_namespace(dataset):
        return "a namespace manages the dataset"
    return None


def _has_wrong_type(given: dict[str, Any], extra_keywords: dict[str, Any]) -> bool:
    """Return whether an argument of `create_index` has a type that is for Lance to judge."""
    for name in "replace", "train":
        if not isinstance(given.get(name), bool | np.bool_ | None):
            return True
    if not isinstance(given.get("storage_options"), dict | None):
        return True
    return any(name in _INTEGER_OPTIONS and value is None for name, value in extra_keywords.items())


def optimize_indices(call: Call) -> Any:
    """Optimize the vector indexes with aliquot where it can, and have Lance optimize the others."""
    given = call.named()
    optimizer = given.pop("self")
    given |= given.pop("kwargs", {})
    given = {name: value for name, value in given.items() if value is not None}
    dataset = _host.dataset_of(optimizer)
    reason = _why_leave_optimize(dataset, given)
    if reason:
        call.leave(reason)
        return call.by_host()

    names = given.get("index_names")
    optimization = Optimization(
        call,
        index_names=names,
        n_segments_to_merge=given.get("num_indices_to_merge"),
        retrain=given.get("retrain", False),
    )
    done = optimization.run(dataset)
    if not done:
        return call.by_host()
    dataset.checkout_latest()
    if names is None:
        names = [index.name for index in dataset.describe_indices()]
    given["index_names"] = [name for name in names if name not in done]
    return call.stock(optimizer, **given)


def _why_leave_optimize(dataset: lance.LanceDataset, given: dict[str, Any]) -> str | None:
    """Return why a call of `optimize_indices` is left to Lance, if it is."""
    unknown = given.keys() - _OPTIMIZE_ARGUMENT_TYPES.keys() - {"max_rows_per_task"}
    if unknown:
        return f"{min(unknown)}= is given"
    has_wrong_type = any(
        not isinstance(given.get(name), expected | None)
        for name, expected in _OPTIMIZE_ARGUMENT_TYPES.items()
    )
    if has_wrong_type or given.get("num_indices_to_merge", 0) < 0:
        return "an argument has a wrong type"
    if _host.is_in_namespace(dataset):
        return "a namespace manages the dataset"
    return None
