"""What all the segments of one index have in common."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Backend, Stream

HNSW = {"max_level": 7, "m": 20, "ef_construction": 150}
"""Lance's default settings for a graph, in the order in which Lance writes them."""

QUERIES_HINT = "aliquot.trained_for_queries"
"""The hint which records that the centroids were trained for the user's queries."""


@dataclass(frozen=True, eq=False)
class IndexSpec:
    """The model and the settings that a segment is written from."""

    name: str
    index_type: str
    metric: str
    centroids: NDArray[Any]
    """The centroids, in the column's dtype. The codebook is in that dtype too."""
    codebook: NDArray[Any] | None = None
    shaping: Shaping | None = None
    """How PQ's codes are chosen, or `None` if they are simply the nearest codewords."""
    num_bits: int | None = None
    bounds: tuple[float, float] | None = None
    """The least and the greatest value that SQ's codes stand for."""
    flips: NDArray[np.uint8] | None = None
    """The packed sign flips of RQ's rotation, or `None` to draw them from `seed`."""
    hnsw: dict[str, int] = field(default_factory=HNSW.copy)
    target_partition_size: int | None = None
    """The size of partitions to record. `None` records their mean size, and 0 records no size."""
    hints: dict[str, str] = field(default_factory=dict)
    """Settings to record for retraining, where they are not Lance's defaults."""
    seed: int = 0

    def has_model_of(self, other: "IndexSpec") -> bool:
        """Return whether a row would get the same partition and the same code under both specs."""
        parts = "centroids", "codebook", "bounds", "flips"
        return all(np.array_equal(getattr(self, part), getattr(other, part)) for part in parts)

    @property
    def codes(self) -> str:
        """The quantizer that makes the codes: `"FLAT"`, `"PQ"`, `"SQ"` or `"RQ"`."""
        return self.index_type.rpartition("_")[2]

    @property
    def has_graph(self) -> bool:
        return "HNSW" in self.index_type


def rotation_flips(dim: int, seed: int) -> NDArray[np.uint8]:
    """Return the packed sign flips of RQ's rotation, for which Lance itself takes no seed."""
    stream = Stream(seed, "lance/rotation")
    return np.asarray(Backend().random_integers(stream, np.arange(dim // 2), 256), np.uint8)


def compact(value: Any) -> str:
    """Return JSON without spaces, as Lance writes it. Lance's compaction compares such texts."""
    return json.dumps(value, separators=(",", ":"))
