"""Telling Lance of an index, and making its segments visible in one step.

Lance cannot be interrupted while it writes. Writing and committing in two calls lets a Ctrl-C
arrive between them, while nothing is yet visible.
"""

from typing import Any

import lance

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.model import Model
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._segments.write import rq_rotation
from aliquot_lance._tables.column import VectorColumn


def index_arguments(request: IndexRequest, model: Model) -> dict[str, Any]:
    """Return what tells Lance of the index and its model, which is the same for every segment."""
    options, dim = request.options, request.column.dim
    arguments = {
        "index_type": options.index_type,
        "name": request.name,
        "metric": model.metric,
        "replace": True,
        "ivf_centroids": _host.as_lists(model.centroids),
        "num_partitions": len(model.centroids),
        "target_partition_size": options.target_partition_size,
    }
    if model.codebook is not None:
        arguments["pq_codebook"] = model.codebook
        arguments["num_sub_vectors"] = options.num_sub_vectors
    if options.num_bits is not None:
        arguments["num_bits"] = options.num_bits
    if options.index_type.endswith("RQ"):
        arguments["rabitq_model"] = rq_rotation(dim, options.num_bits, options.seed)
    return arguments | request.for_lance


def commit(column: VectorColumn, name: str, segments: list[lance.Index]) -> None:
    """Make the segments the index called `name`, and move the column to the new version."""
    try:
        column.dataset.commit_existing_index_segments(name, column.name, [*segments])
    except Exception as error:
        if not _host.is_conflict(error):
            raise
        raise aliquot.AliquotError(
            f"the index was built on version {column.dataset.version}, and a later write conflicts "
            "with it (a compaction, an overwrite or another index); call checkout_latest(), and "
            "retry"
        ) from error
