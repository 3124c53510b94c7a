"""An index's details: what the dataset's manifest records about it.

If the details are wrong, searches silently scan the whole table. They include *hints*, which are
settings of the build, stored as text.
"""

import math
import zlib
from typing import Any

from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot_lance._segments.messages import DETAILS_TYPE, METRICS, Details
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._segments.storage import Storage

_DEFAULT_HINTS = {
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
"""The hints that Lance records by default for each word of an index's type, and retrains with."""

_SHAPING_HINT = "aliquot.pq_shaping"
"""The hint that holds the codebook's checksum, and then the shaping's bias and gain."""


def version_of(spec: IndexSpec) -> int:
    """Return the `index_version` that Lance gives to this type of index."""
    return {"IVF_RQ": 2, "IVF_HNSW_RQ": 3}.get(spec.index_type, 1)


def details_of(spec: IndexSpec, storage: Storage, sizes: NDArray[Any]) -> tuple[str, bytes]:
    """Return the type URL and the serialized details of a segment with partitions of `sizes`."""
    target_size = spec.target_partition_size
    if target_size is None:
        # Lance's upkeep splits and joins partitions to suit the target, so the mean keeps them.
        target_size = math.ceil(sizes.mean())
    hints = _default_hints(spec.index_type) | _own_hints(spec)
    quantizer_field = {spec.codes.lower(): storage.details}
    details = Details(
        metric=METRICS.index(spec.metric),
        target_partition_size=target_size,
        hnsw=spec.hnsw if spec.has_graph else None,
        hints=_map_entries(hints),
        **quantizer_field,
    )
    return DETAILS_TYPE, details.SerializeToString()


def hints_for(index_type: str, **given: int | None) -> dict[str, str]:
    """Return the hints in which Lance would record these options of a build."""
    keys = _default_hints(index_type)
    hints = {}
    for option, value in given.items():
        if value is None:
            continue
        for key in keys:
            if key.endswith(f".{option}"):
                hints[key] = str(value)
    return hints


def with_hints_of(spec: IndexSpec, stored: tuple[str, bytes]) -> tuple[str, bytes]:
    """Return the details of a segment that Lance wrote, as if Lance had trained the model too."""
    type_url, serialized = stored
    details = Details.FromString(serialized)
    hints = {hint.key: hint.value for hint in details.hints}
    hints |= hints_for(spec.index_type, sample_rate=256)
    hints |= _own_hints(spec)
    del details.hints[:]
    details.MergeFrom(Details(hints=_map_entries(hints)))
    return type_url, details.SerializeToString()


def shaping_in(hints: dict[str, str], codebook: NDArray[Any] | None, metric: str) -> Shaping | None:
    """Return the shaping that the hints record, or `None` unless it is for this very codebook."""
    recorded = hints.get(_SHAPING_HINT, "").split()
    if codebook is None or not recorded:
        return None
    checksum, *bias_and_gain = recorded
    if checksum != _checksum(codebook):
        return None
    return Shaping(metric == "dot", *map(float, bias_and_gain))


def _own_hints(spec: IndexSpec) -> dict[str, str]:
    """Return the hints that this index has beyond, or in place of, Lance's defaults."""
    if spec.shaping is None or spec.codebook is None:
        return spec.hints
    recorded = f"{_checksum(spec.codebook)} {spec.shaping.bias} {spec.shaping.gain}"
    return spec.hints | {_SHAPING_HINT: recorded}


def _checksum(codebook: NDArray[Any]) -> str:
    return f"{zlib.crc32(codebook.tobytes()):08x}"


def _default_hints(index_type: str) -> dict[str, str]:
    hints = {}
    for word in index_type.split("_"):
        for key, value in _DEFAULT_HINTS.get(word, {}).items():
            hints[f"lance.{key}"] = value
    return hints


def _map_entries(hints: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in hints.items()]
