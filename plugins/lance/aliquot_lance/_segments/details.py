"""What the dataset's manifest says of an index. If it is wrong, searches silently scan it all."""

import math
import zlib
from typing import Any

from numpy.typing import NDArray

from aliquot._indexes import Shaping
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

_SHAPING_HINT = "aliquot.pq_shaping"


def version_of(spec: IndexSpec) -> int:
    return {"IVF_RQ": 2, "IVF_HNSW_RQ": 3}.get(spec.index_type, 1)


def details_of(spec: IndexSpec, storage: Storage, sizes: NDArray[Any]) -> tuple[str, bytes]:
    """Upkeep splits and joins partitions to suit the target size, so by default it is the mean."""
    target = spec.target_partition_size
    details = Details(
        metric=METRICS.index(spec.metric),
        target_partition_size=math.ceil(sizes.mean()) if target is None else target,
        hnsw=spec.hnsw if spec.has_graph else None,
        hints=_entries(_usual_hints(spec.index_type) | _own_hints(spec)),
        **{spec.codes.lower(): storage.details},
    )
    return DETAILS_TYPE, details.SerializeToString()


def hints_for(index_type: str, **given: int | None) -> dict[str, str]:
    """Return the hints in which Lance would record these options of a build."""
    usual = _usual_hints(index_type)
    return {
        key: str(value)
        for name, value in given.items()
        for key in usual
        if value is not None and key.endswith(f".{name}")
    }


def with_hints_of(spec: IndexSpec, stored: tuple[str, bytes]) -> tuple[str, bytes]:
    """Return the details of a segment that Lance wrote, as if it had trained the model too."""
    details = Details.FromString(stored[1])
    hints = {hint.key: hint.value for hint in details.hints}
    hints |= hints_for(spec.index_type, sample_rate=256) | _own_hints(spec)
    del details.hints[:]
    details.MergeFrom(Details(hints=_entries(hints)))
    return stored[0], details.SerializeToString()


def shaping_in(hints: dict[str, str], codebook: NDArray[Any] | None, metric: str) -> Shaping | None:
    """Return the shaping that the hints record for this very codebook."""
    recorded = hints.get(_SHAPING_HINT, "").split()
    if codebook is None or recorded[:1] != [_checksum(codebook)]:
        return None
    return Shaping(metric == "dot", *map(float, recorded[1:]))


def _own_hints(spec: IndexSpec) -> dict[str, str]:
    if spec.shaping is None or spec.codebook is None:
        return spec.hints
    recorded = f"{_checksum(spec.codebook)} {spec.shaping.bias} {spec.shaping.gain}"
    return spec.hints | {_SHAPING_HINT: recorded}


def _checksum(codebook: NDArray[Any]) -> str:
    return f"{zlib.crc32(codebook.tobytes()):08x}"


def _usual_hints(index_type: str) -> dict[str, str]:
    parts = (_HINTS.get(word, {}) for word in index_type.split("_"))
    return {f"lance.{key}": value for part in parts for key, value in part.items()}


def _entries(hints: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in hints.items()]
