"""What all the segments of one index have in common."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Backend, Stream

HNSW = {"max_level": 7, "m": 20, "ef_construction": 150}
"""Lance's defaults, in the order in which it writes them."""

QUERIES_HINT = "aliquot.trained_for_queries"


@dataclass(frozen=True, eq=False)
class IndexSpec:
    name: str
    index_type: str
    metric: str
    centroids: NDArray[Any]
    """In the column's type, as `codebook` is."""
    codebook: NDArray[Any] | None = None
    shaping: Shaping | None = None
    """Of PQ's codes, if they are not simply the nearest codewords."""
    num_bits: int | None = None
    bounds: tuple[float, float] | None = None
    """Of SQ's codes."""
    flips: NDArray[np.uint8] | None = None
    """Of RQ's rotation, if they are not the seed's."""
    hnsw: dict[str, int] = field(default_factory=HNSW.copy)
    target_partition_size: int | None = None
    """`None` records the mean size, and 0 records none."""
    hints: dict[str, str] = field(default_factory=dict)
    """Settings to record for retraining, where they are not Lance's defaults."""
    seed: int = 0

    def has_model_of(self, other: "IndexSpec") -> bool:
        """Return whether a row would get the same partition and the same code under both."""
        parts = "centroids", "codebook", "bounds", "flips"
        return all(np.array_equal(getattr(self, part), getattr(other, part)) for part in parts)

    @property
    def codes(self) -> str:
        """`"FLAT"`, `"PQ"`, `"SQ"` or `"RQ"`."""
        return self.index_type.rpartition("_")[2]

    @property
    def has_graph(self) -> bool:
        return "HNSW" in self.index_type


def rotation_flips(dim: int, seed: int) -> NDArray[np.uint8]:
    """Return the signs of RQ's rotation, for which Lance itself takes no seed."""
    stream = Stream(seed, "lance/rotation")
    return np.asarray(Backend().random_integers(stream, np.arange(dim // 2), 256), np.uint8)


def compact(value: Any) -> str:
    """Return JSON as Lance writes it. It compares such texts when it compacts a dataset."""
    return json.dumps(value, separators=(",", ":"))
