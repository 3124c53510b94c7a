"""Routing LanceDB's `create_index` and `optimize` to aliquot.

Every way of calling them, synchronous or not, ends in a method of `AsyncTable`. The public
functions here take the place of those methods.
"""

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
from aliquot_lance._tables.index import lance_appends_wrong_codes, vector_indexes

# The type of index that each of LanceDB's config classes builds.
_INDEX_TYPES = {
    "IvfPq": "IVF_PQ",
    "IvfFlat": "IVF_FLAT",
    "IvfSq": "IVF_SQ",
    "IvfRq": "IVF_RQ",
    "HnswPq": "IVF_HNSW_PQ",
    "HnswFlat": "IVF_HNSW_FLAT",
    "HnswSq": "IVF_HNSW_SQ",
}
_OPTION_NAMES = {"distance_type": "metric", "max_iterations": "max_iters"}  # LanceDB's to aliquot's

# Where a config leaves one of these at LanceDB's default, aliquot uses its own default.
_TRAINING_EFFORT = ("max_iterations", "sample_rate")


async def create_index(call: Call) -> Any:
    """Build the index with aliquot. If aliquot refuses, LanceDB builds it, with a warning."""
    plan = await _plan(call)
    if plan is None:
        return await call.by_host()
    refusal = await _try_build(call, plan) if isinstance(plan, IndexRequest) else plan
    if refusal is None:
        return None
    result = await call.by_host()
    warn_of(refusal, "LanceDB")
    return result


async def create_index_async(call: Call) -> Any:
    """Start aliquot's build in the background, and return it as one of LanceDB's jobs."""
    plan = await _plan(call)
    if not isinstance(plan, IndexRequest):
        return await call.by_host()

    # The call is recorded until the job ends, which is after this function has returned.
    recording = ExitStack()
    recording.enter_context(call.recording())

    async def work() -> None:
        with recording:
            refusal = await _try_build(call, plan)
            if refusal is not None:
                lancedb_job = await call.by_host()
                await lancedb_job.wait()
                warn_of(refusal, "LanceDB")

    return lancedb.job.AsyncJob(LocalJob(work()))


async def optimize(call: Call) -> Any:
    """Add the new rows to the vector indexes first, so that LanceDB finds none to add."""
    table = call.arguments[0]
    reason = await _why_leave_table(table)
    if reason:
        call.leave(reason)
        return await call.by_host()
    await table.checkout_latest()
    dataset = await table.to_lance()
    job = Optimization(call)
    done = await on_thread(lambda: job.run(dataset), job.cancelled)
    if any(lance_appends_wrong_codes(index) for _, index in vector_indexes(dataset)):
        stats = await on_thread(lambda: optimize_in_steps(dataset, done, call), job.cancelled)
    else:
        await table.checkout_latest()
        stats = await call.by_host()
    await table.checkout_latest()
    return stats


async def _plan(call: Call) -> IndexRequest | aliquot.AliquotError | None:
    """Decide who builds the index that a call asks for, and record the decision on the call.

    Returns the request if aliquot builds it, and the error if aliquot refuses its options. Returns
    `None` if the call is of a kind that is left to LanceDB.
    """
    given = call.named()
    table = given["self"]
    reason = _why_leave_call(given) or await _why_leave_table(table)
    if reason:
        leave_build(call, reason)
        return None
    try:
        request = _request_or_reason(await table.to_lance(), given, call)
    except aliquot.AliquotError as refusal:
        leave_refused(call, refusal, call.options)
        return refusal
    if isinstance(request, str):
        leave_build(call, request)
        return None
    call.take(f"builds the {request.options.index_type} indexes")
    return request


async def _try_build(call: Call, request: IndexRequest) -> aliquot.AliquotError | None:
    """Build the index and return `None`, or return the error if aliquot refuses the rows."""
    cancelled = threading.Event()

    def work() -> None:
        with _host.lances_threads():
            build(request, ThisMachine(request), cancelled)

    try:
        await on_thread(work, cancelled)
    except aliquot.InvalidValueError as refusal:
        leave_refused(call, refusal, call.options)
        return refusal
    table = call.arguments[0]
    await table.checkout_latest()
    return None


def _why_leave_call(given: dict[str, Any]) -> str | None:
    """Return why a call with these arguments is left to LanceDB, if it is."""
    flags = (given.get(name) for name in ("replace", "train", "exist_ok"))
    has_wrong_type = (
        not all(isinstance(flag, bool | None) for flag in flags)
        or not isinstance(given["column"], str)
        or not isinstance(given.get("wait_timeout"), timedelta | None)
    )
    if has_wrong_type:
        return "an argument has a wrong type"
    if given.get("train") is False:
        return "train=False is given"
    return None


async def _why_leave_table(table: Any) -> str | None:
    """Return why calls on this table are left to LanceDB, if they are."""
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


def _request_or_reason(dataset: Any, given: dict[str, Any], call: Call) -> IndexRequest | str:
    """Return the build that a call asks for, or the reason to leave the call to LanceDB."""
    column = given["column"]
    config = given.get("config")
    if config is None:
        if not _has_vectors(dataset, column):
            return NOT_OF_VECTORS
        config = lancedb.index.IvfPq()
    index_type = _INDEX_TYPES.get(type(config).__name__)
    if index_type is None:
        return NOT_OF_VECTORS

    vectors = VectorColumn.find(dataset, column)
    name = given.get("name")
    if given.get("exist_ok") and _has_existing_index(vectors, name):
        return "exist_ok=True meets an index"
    if not _is_valid_for_lancedb(config):
        return "its config has a value that LanceDB does not take"

    options = _options_in(config)
    if index_type.endswith("PQ") and options["num_sub_vectors"] is None:
        options["num_sub_vectors"] = _lancedbs_sub_vectors(vectors.dim, options["num_bits"])
    options = defaults_for(call, vectors) | options
    replace = given.get("replace") is not False
    return check_request(dataset, column, index_type, name, replace, None, options, is_routed=True)


def _has_vectors(dataset: Any, column: str) -> bool:
    try:
        VectorColumn.find(dataset, column)
    except aliquot.AliquotError:
        return False
    return True


def _has_existing_index(vectors: VectorColumn, name: str | None) -> bool:
    """Return whether an index already has this name, or already indexes this column."""
    indexes = vectors.dataset.describe_indices()
    return any(index.name == name or vectors.is_indexed_by(index) for index in indexes)


def _is_valid_for_lancedb(config: Any) -> bool:
    """Return whether a config has a known metric, and `None` only where that is the default."""
    defaults = vars(type(config)())
    for name, value in vars(config).items():
        if value is None and defaults[name] is not None:
            return False
    return str(config.distance_type).lower() in METRICS


def _options_in(config: Any) -> dict[str, Any]:
    """Return the settings of one of LanceDB's configs as options of aliquot's `create_index`."""
    defaults = vars(type(config)())
    options = {}
    for name, value in vars(config).items():
        if name in _TRAINING_EFFORT and value == defaults[name]:
            continue
        options[_OPTION_NAMES.get(name, name)] = value
    return options


def _lancedbs_sub_vectors(dim: int, num_bits: int) -> int:
    """Return the number of sub-vectors that LanceDB chooses by default."""
    if dim % 16 == 0:
        count = dim // 16
    elif dim % 8 == 0:
        count = dim // 8
    else:
        count = 1
    if num_bits == 4 and count % 2:  # Codes of 4 bits are stored in pairs.
        count += 1
    return count
