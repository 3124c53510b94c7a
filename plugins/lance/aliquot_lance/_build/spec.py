"""Turning a request and its trained model into the `IndexSpec` that segments are written from."""

from typing import Any

from aliquot.graphs import Hnsw
from aliquot_lance._build.memory import Budget
from aliquot_lance._build.model import Model
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._segments.spec import HNSW, IndexSpec


def index_spec(request: IndexRequest, model: Model) -> IndexSpec:
    options = request.options
    return IndexSpec(
        name=request.name,
        index_type=options.index_type,
        metric=model.metric,
        centroids=model.centroids,
        codebook=model.codebook,
        shaping=model._shaping,
        num_bits=options.num_bits,
        hnsw=_graph_options(request),
        target_partition_size=_vectors_in_partition(request),
        hints=options.hints,
        seed=options.seed,
    )


def _vectors_in_partition(request: IndexRequest) -> int | None:
    """Return the target size to record. A build takes it in rows, and Lance's upkeep in vectors."""
    rows = request.options.target_partition_size
    if rows is None:
        return None
    return max(round(rows * request.column.vectors_per_row), 1)


def _graph_options(request: IndexRequest) -> dict[str, Any]:
    return {name: int(request.for_lance.get(name, default)) for name, default in HNSW.items()}


def check_graphs_fit(request: IndexRequest, n_shards: int) -> None:
    """Refuse, before any work, a `memory_limit` too small for the graph of an average partition."""
    column = request.column
    options = request.options
    if "HNSW" not in options.index_type or not options.memory_limit or request.why_lance_writes:
        return
    metric = "hamming" if column.binary else "l2"
    builder = Hnsw(options.backend, column.dim, metric, **_graph_options(request))
    n_vectors = int(column.n_rows * column.vectors_per_row)
    mean_size = n_vectors // options.num_partitions // n_shards
    Budget(options.memory_limit).check_partition(
        mean_size, builder.node_bytes, options.num_partitions, "the graph of a partition"
    )
