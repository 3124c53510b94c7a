"""Routing LanceDB's `create_index` and `optimize`. Each spelling ends in one of `AsyncTable`."""

import threading
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import lancedb.index
import lancedb.table

import aliquot
from aliquot.hosts import Call
from aliquot_lance import _host
from aliquot_lance._build.create_index import ThisMachine, build
from aliquot_lance._build.options import METRICS
from aliquot_lance._build.request import IndexRequest, check_request
from aliquot_lance._routing.defaults import (
    NOT_OF_VECTORS,
    defaults_for,
    leave_build,
    leave_refused,
    warn_of,
)
from aliquot_lance._routing.jobs import LocalJob, on_thread
from aliquot_lance._routing.optimize import Optimization
from aliquot_lance._routing.steps import optimize_in_steps
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import is_exposed, vector_indexes

_TYPES = {
    "IvfPq": "IVF_PQ",
    "IvfFlat": "IVF_FLAT",
    "IvfSq": "IVF_SQ",
    "IvfRq": "IVF_RQ",
    "HnswPq": "IVF_HNSW_PQ",
    "HnswFlat": "IVF_HNSW_FLAT",
    "HnswSq": "IVF_HNSW_SQ",
}
_RENAMED = {"distance_type": "metric", "max_iterations": "max_iters"}
_EFFORT = ("max_iterations", "sample_rate")  # left at LanceDB's defaults, they become ours


async def create_index(call: Call) -> Any:
    plan = await _plan(call)
    if plan is None:
        return await call.by_host()
    refusal = await _built(call, plan) if isinstance(plan, IndexRequest) else plan
    if refusal is None:
        return None
    result = await call.by_host()
    warn_of(refusal, "LanceDB")
    return result


async def create_index_async(call: Call) -> Any:
    plan = await _plan(call)
    if not isinstance(plan, IndexRequest):
        return await call.by_host()

    recording = ExitStack()
    recording.enter_context(call.recording())

    async def work() -> None:
        with recording:
            if refusal := await _built(call, plan):
                await (await call.by_host()).wait()
                warn_of(refusal, "LanceDB")

    return lancedb.job.AsyncJob(LocalJob(work()))


async def optimize(call: Call) -> Any:
    """aliquot adds the new rows first, so that LanceDB finds none to add."""
    table = call.arguments[0]
    if reason := await _why_not_table(table):
        call.leave(reason)
        return await call.by_host()
    await table.checkout_latest()
    dataset = await table.to_lance()
    job = Optimization(call)
    done = await on_thread(lambda: job.run(dataset), job.cancelled)
    if any(is_exposed(index) for _, index in vector_indexes(dataset)):
        stats = await on_thread(lambda: optimize_in_steps(dataset, done, call), job.cancelled)
    else:
        await table.checkout_latest()
        stats = await call.by_host()
    await table.checkout_latest()
    return stats


async def _plan(call: Call) -> IndexRequest | aliquot.AliquotError | None:
    """Return the build that a call asks for, or aliquot's refusal, or else log why it is left."""
    given = call.named()
    table = given["self"]
    plan: IndexRequest | str | None = _why_not_call(given) or await _why_not_table(table)
    try:
        plan = plan or _request(await table.to_lance(), given["column"], given, call)
    except aliquot.AliquotError as refusal:
        leave_refused(call, refusal, call.options)
        return refusal
    if isinstance(plan, str):
        leave_build(call, plan)
        return None
    call.take(f"builds the {plan.options.index_type} indexes")
    return plan


async def _built(call: Call, request: IndexRequest) -> aliquot.AliquotError | None:
    """Build the index, or else return why aliquot refuses the table's rows."""
    cancelled = threading.Event()

    def work() -> None:
        with _host.lances_threads():
            build(request, ThisMachine(request), cancelled)

    try:
        await on_thread(work, cancelled)
    except aliquot.InvalidValueError as refusal:
        leave_refused(call, refusal, call.options)
        return refusal
    await call.arguments[0].checkout_latest()
    return None


def _why_not_call(given: dict[str, Any]) -> str | None:
    flags = (given.get(name) for name in ("replace", "train", "exist_ok"))
    has_wrong_type = (
        not all(isinstance(flag, bool | None) for flag in flags)
        or not isinstance(given["column"], str)
        or not isinstance(given.get("wait_timeout"), timedelta | None)
    )
    if has_wrong_type:
        return "an argument has a wrong type"
    return "train=False is given" if given.get("train") is False else None


async def _why_not_table(table: Any) -> str | None:
    if not hasattr(table._inner, "_is_native"):
        return f"LanceDB is {lancedb.__version__}, and not 0.41 or newer"
    if not table._inner._is_native():
        return "the table is on a server"
    if (await table.uri()).startswith("memory:"):
        return "the table is in memory"
    if table._inner.database().uri.startswith("namespace:"):
        return "a namespace manages the table"
    if await _host.is_checked_out_async(table):
        return "a version is checked out"
    return None


def _request(dataset: Any, column: str, keywords: dict[str, Any], call: Call) -> IndexRequest | str:
    """Return the build that a call asks for, or why it is LanceDB's own affair."""
    if (config := keywords.get("config")) is None:
        try:
            VectorColumn.find(dataset, column)
        except aliquot.AliquotError:
            return NOT_OF_VECTORS
        config = lancedb.index.IvfPq()
    if (index_type := _TYPES.get(type(config).__name__)) is None:
        return NOT_OF_VECTORS
    replace = keywords.get("replace") is not False
    vectors, name = VectorColumn.find(dataset, column), keywords.get("name")
    rivals = (i.name == name or vectors.is_indexed_by(i) for i in dataset.describe_indices())
    if keywords.get("exist_ok") and any(rivals):
        return "exist_ok=True meets an index"
    usual = vars(type(config)())
    is_unset = any(
        value is None and usual[name] is not None for name, value in vars(config).items()
    )
    if is_unset or str(config.distance_type).lower() not in METRICS:
        return "its config has a value that LanceDB does not take"
    options = {
        _RENAMED.get(name, name): value
        for name, value in vars(config).items()
        if name not in _EFFORT or value != usual[name]
    }
    if index_type.endswith("PQ") and options["num_sub_vectors"] is None:  # as LanceDB chooses
        dim = vectors.dim
        count = next((dim // width for width in (16, 8) if dim % width == 0), 1)
        options["num_sub_vectors"] = count + count % 2 * (options["num_bits"] == 4)
    options = defaults_for(call, vectors) | options
    return check_request(dataset, column, index_type, name, replace, None, options, is_routed=True)
