"""A partition's graph, as rows of `index.idx`: each level's nodes in turn, from the lowest."""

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
    metric = "l2" if spec.metric == "cosine" else spec.metric
    return Hnsw(backend, spec.centroids.shape[1], metric, **spec.hnsw, seed=spec.seed)


def batches_of(levels: Sequence[Level]) -> Iterator[pa.RecordBatch]:
    """The links' distances are left at 0: neither search nor upkeep reads them."""
    for nodes, offsets, neighbors in levels:
        for start in range(0, len(nodes), _BATCH_NODES):
            edges = offsets[start : start + _BATCH_NODES + 1]
            links = neighbors[edges[0] : edges[-1]].view(np.uint32)
            ends = pa.array(edges - edges[0], pa.int32())
            lists = (pa.ListArray.from_arrays(ends, v) for v in (links, np.zeros(len(links), "f4")))
            ids = nodes[start : start + _BATCH_NODES].view(np.uint32)
            yield pa.record_batch([ids, *lists], schema=SCHEMA)


def describe(levels: Sequence[Level], spec: IndexSpec) -> str:
    """Compaction needs this very text: these keys in this order, and an offset for every level."""
    sizes = [len(level.nodes) for level in levels] + [0] * (spec.hnsw["max_level"] - len(levels))
    return compact(
        {
            "entry_point": int(levels[-1].nodes[:1].sum()),
            "params": spec.hnsw | {"prefetch_distance": 2},
            "level_offsets": np.cumsum([0, *sizes]).tolist(),
        }
    )
