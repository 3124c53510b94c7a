"""From a request and its model to what the segments are written from."""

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
    """Return the size to record. A build counts a partition's rows, and upkeep its vectors."""
    rows = request.options.target_partition_size
    return rows and max(round(rows * request.column.vectors_per_row), 1)


def _graph_options(request: IndexRequest) -> dict[str, Any]:
    return {name: int(request.for_lance.get(name, usual)) for name, usual in HNSW.items()}


def check_graphs_fit(request: IndexRequest, n_shards: int) -> None:
    """Refuse now a limit under which not even a partition of the mean size could have a graph."""
    column, options = request.column, request.options
    if "HNSW" in options.index_type and options.memory_limit and not request.why_lance_writes:
        metric = "hamming" if column.binary else "l2"
        row_bytes = Hnsw(options.backend, column.dim, metric, **_graph_options(request)).node_bytes
        rows = int(column.n_rows * column.vectors_per_row) // options.num_partitions // n_shards
        budget = Budget(options.memory_limit)
        budget.check_partition(rows, row_bytes, options.num_partitions, "the graph of a partition")
