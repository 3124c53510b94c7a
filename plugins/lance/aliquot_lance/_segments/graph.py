"""How `index.idx` stores a partition's graph: a row for each node of each level, lowest first."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from aliquot.backends import Backend
from aliquot.graphs import Hnsw, Level
from aliquot_lance._segments.spec import IndexSpec, compact

SCHEMA = pa.schema(
    {
        "__vector_id": pa.uint32(),
        "__neighbors": pa.list_(pa.uint32()),
        "_distance": pa.list_(pa.float32()),
    }
)
_BATCH_NODES = 1 << 12


def builder_of(spec: IndexSpec, backend: Backend) -> Hnsw:
    """Return the builder of the index's graphs."""
    metric = "l2" if spec.metric == "cosine" else spec.metric  # Cosine's rows have unit length.
    return Hnsw(backend, spec.centroids.shape[1], metric, **spec.hnsw, seed=spec.seed)


def batches_of(levels: Sequence[Level]) -> Iterator[pa.RecordBatch]:
    """Yield the rows that store a graph.

    The distances of the links are left at 0, since neither search nor upkeep reads them.
    """
    for level in levels:
        for start in range(0, len(level.nodes), _BATCH_NODES):
            stop = start + _BATCH_NODES
            offsets = level.offsets[start : stop + 1]
            neighbors = level.neighbors[offsets[0] : offsets[-1]].view(np.uint32)
            list_offsets = pa.array(offsets - offsets[0], pa.int32())
            columns = [
                level.nodes[start:stop].view(np.uint32),
                pa.ListArray.from_arrays(list_offsets, neighbors),
                pa.ListArray.from_arrays(list_offsets, np.zeros(len(neighbors), np.float32)),
            ]
            yield pa.record_batch(columns, schema=SCHEMA)


def describe(levels: Sequence[Level], spec: IndexSpec) -> str:
    """Return the JSON that describes a graph in the file's metadata.

    Lance's compaction needs this very text: these keys in this order, and an offset for every level
    up to `max_level`, even those that the graph does not reach.
    """
    level_sizes = [0] * spec.hnsw["max_level"]
    level_sizes[: len(levels)] = [len(level.nodes) for level in levels]
    top_nodes = levels[-1].nodes
    return compact(
        {
            "entry_point": int(top_nodes[0]) if len(top_nodes) else 0,
            "params": spec.hnsw | {"prefetch_distance": 2},
            "level_offsets": np.cumsum([0, *level_sizes]).tolist(),
        }
    )
