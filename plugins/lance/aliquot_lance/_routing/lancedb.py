"""Routing LanceDB's `create_index`. Each of its spellings ends in that of `AsyncTable`."""

import asyncio
import inspect
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import lancedb.index
import lancedb.table

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.create_index import build
from aliquot_lance._build.encode import ThisMachine
from aliquot_lance._build.options import METRICS
from aliquot_lance._build.request import IndexRequest, check_request
from aliquot_lance._routing.notes import Notes, fallback_message
from aliquot_lance._tables.column import VectorColumn

TABLE = lancedb.table.AsyncTable

_CALL = "LanceDB's create_index"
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


def route(
    stock: Callable[..., Any], in_force: Callable[[], dict[str, Any] | None], notes: Notes
) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    async def create_index(self: Any, *arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(self, *arguments, **keywords).arguments
        defaults, request, message = in_force(), None, None
        if defaults is not None and not hasattr(self._inner, "_is_native"):
            message = f"aliquot leaves LanceDB {lancedb.__version__} alone; it needs 0.41 or newer"
        elif defaults is not None and (reason := await _why_not(self, given)):
            notes.left(_CALL, reason)
        elif defaults is not None:
            try:
                request = _request(await self.to_lance(), given["column"], given, defaults)
            except aliquot.AliquotError as refusal:
                message = fallback_message("LanceDB", refusal, defaults)
            if isinstance(request, str):
                notes.left(_CALL, request)
        if isinstance(request, IndexRequest):
            notes.took_over(_CALL, request.options.index_type)
            await _built(request)
            return await self.checkout_latest()
        result = await stock(self, *arguments, **keywords)
        if message:
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
        return result

    return create_index


async def _built(request: IndexRequest) -> None:
    """Build on a thread. If this task is cancelled, stop that, and let it delete its files."""
    cancelled = threading.Event()
    task = asyncio.ensure_future(asyncio.to_thread(build, request, ThisMachine(request), cancelled))
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(Exception):
            await task
        raise


async def _why_not(table: Any, given: dict[str, Any]) -> str | None:
    """Return why a call is LanceDB's own affair, as far as its table and its flags tell."""
    if not table._inner._is_native():
        return "the table is on a server"
    flags = (given.get(name) for name in ("replace", "train", "exist_ok"))
    reasons = {
        "the table is in memory": (await table.uri()).startswith("memory:"),
        "a namespace manages the table": table._inner.database().uri.startswith("namespace:"),
        "an argument has a wrong type": not all(isinstance(flag, bool | None) for flag in flags)
        or not isinstance(given["column"], str)
        or not isinstance(given.get("wait_timeout"), timedelta | None),
        "train=False is given": given.get("train") is False,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        return reason
    try:
        with _host.refusing_checked_out() as name:
            await table.drop_index(name)
    except aliquot.InvalidValueError:
        return "a version is checked out"
    return None


def _request(
    dataset: Any, column: str, keywords: dict[str, Any], defaults: dict[str, Any]
) -> IndexRequest | str:
    """Return the build that a call asks for, or why it is LanceDB's own affair."""
    if (config := keywords.get("config")) is None:
        try:
            VectorColumn.find(dataset, column)
        except aliquot.AliquotError:
            return "the index is not of vectors"
        config = lancedb.index.IvfPq()
    if (index_type := _TYPES.get(type(config).__name__)) is None:
        return "the index is not of vectors"
    replace = keywords.get("replace") is not False
    vectors, name = VectorColumn.find(dataset, column), keywords.get("name")
    rivals = (i.name == name or vectors.is_indexed_by(i) for i in dataset.describe_indices())
    if keywords.get("exist_ok") and any(rivals):
        return "exist_ok=True meets an index"
    if dataset.version != dataset.latest_version:
        raise aliquot.InvalidValueError("the table is not at its latest version")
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
    return check_request(dataset, column, index_type, name, replace, None, defaults | options)
