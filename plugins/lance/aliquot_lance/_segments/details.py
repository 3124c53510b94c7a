"""What the dataset's manifest says of an index. If it is wrong, searches silently scan it all."""

import math
from typing import Any

from numpy.typing import NDArray

from aliquot_lance._segments.messages import DETAILS_TYPE, METRICS, Details
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._segments.storage import Storage

_HINTS = {
    "IVF": {
        "ivf.max_iters": "50",
        "ivf.sample_rate": "256",
        "ivf.shuffle_partition_batches": "10240",
        "ivf.shuffle_partition_concurrency": "2",
        "skip_transpose": "false",
    },
    "HNSW": {"hnsw.prefetch_distance": "2"},
    "PQ": {"pq.kmeans_redos": "1", "pq.max_iters": "50", "pq.sample_rate": "256"},
    "SQ": {"sq.sample_rate": "256"},
}
"""The settings that Lance retrains with, at its defaults."""


def version_of(spec: IndexSpec) -> int:
    return {"IVF_RQ": 2, "IVF_HNSW_RQ": 3}.get(spec.index_type, 1)


def details_of(spec: IndexSpec, storage: Storage, sizes: NDArray[Any]) -> tuple[str, bytes]:
    """Upkeep splits and joins partitions to suit the target size, so by default it is the mean."""
    target = spec.target_partition_size
    hints = (hint for word in spec.index_type.split("_") for hint in _HINTS.get(word, {}).items())
    details = Details(
        metric=METRICS.index(spec.metric),
        target_partition_size=math.ceil(sizes.mean()) if target is None else target,
        hnsw=spec.hnsw if spec.has_graph else None,
        hints=[{"key": f"lance.{key}", "value": value} for key, value in hints],
        **{spec.codes.lower(): storage.details},
    )
    return DETAILS_TYPE, details.SerializeToString()


def with_usual_sample_rates(stored: tuple[str, bytes]) -> tuple[str, bytes]:
    details = Details.FromString(stored[1])
    for hint in details.hints:
        hint.value = "256" if hint.key.endswith(".sample_rate") else hint.value
    return stored[0], details.SerializeToString()
