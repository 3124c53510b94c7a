"""Routing LanceDB's `create_index`. Each of its spellings ends in that of `AsyncTable`."""

import asyncio
import warnings
from collections.abc import Callable
from typing import Any

import lancedb.index
import lancedb.table

import aliquot
from aliquot_lance._build.create_index import build
from aliquot_lance._build.encode import ThisMachine
from aliquot_lance._build.request import IndexRequest, check_request
from aliquot_lance._routing.refusal import fallback_message
from aliquot_lance._tables.column import VectorColumn

TABLE = lancedb.table.AsyncTable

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
    stock: Callable[..., Any], in_force: Callable[[], dict[str, Any] | None]
) -> Callable[..., Any]:
    async def create_index(self: Any, column: str, **keywords: Any) -> Any:
        defaults, request, message = in_force(), None, None
        if defaults is not None and keywords.get("train", True) and await _is_local(self):
            try:
                request = _request(await self.to_lance(), column, keywords, defaults)
            except aliquot.AliquotError as refusal:
                message = fallback_message("LanceDB", refusal, defaults)
        if request is not None:
            await asyncio.to_thread(build, request, ThisMachine(request))
            return await self.checkout_latest()
        result = await stock(self, column, **keywords)
        if message:
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
        return result

    return create_index


async def _is_local(table: Any) -> bool:
    """Return whether another handle can open the table: it is on no server, and not in memory."""
    return table._inner._is_native() and not (await table.uri()).startswith("memory:")


def _request(
    dataset: Any, column: str, keywords: dict[str, Any], defaults: dict[str, Any]
) -> IndexRequest | None:
    """Return the build that a call asks for, or `None` if it is LanceDB's own affair."""
    if (config := keywords.get("config")) is None:
        try:
            VectorColumn.find(dataset, column)
        except aliquot.AliquotError:
            return None
        config = lancedb.index.IvfPq()
    if (index_type := _TYPES.get(type(config).__name__)) is None:
        return None
    replace = keywords.get("replace") is not False
    vectors, name = VectorColumn.find(dataset, column), keywords.get("name")
    rivals = (i.name == name or vectors.is_indexed_by(i) for i in dataset.describe_indices())
    if keywords.get("exist_ok") and any(rivals):
        return None
    if dataset.version != dataset.latest_version:
        raise aliquot.InvalidValueError("the table is not at its latest version")
    usual = vars(type(config)())
    options = {
        _RENAMED.get(name, name): value
        for name, value in vars(config).items()
        if name not in _EFFORT or value != usual[name]
    }
    if index_type.endswith("PQ") and options["num_sub_vectors"] is None:  # as LanceDB chooses
        dim = vectors.dim
        count = next((dim // width for width in (16, 8) if dim % width == 0), 1)
        options["num_sub_vectors"] = count if count * options["num_bits"] % 8 == 0 else None
    return check_request(dataset, column, index_type, name, replace, None, defaults | options)
