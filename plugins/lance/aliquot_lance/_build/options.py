"""The options of training: as a user gives them, and as the one value that the steps take."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict

from numpy.typing import NDArray

import aliquot
from aliquot._indexes import Shaping
from aliquot.backends import Backend
from aliquot.cluster import Clusterer
from aliquot.rows import RowSampler, SamplerLike
from aliquot_lance._build.model import Model
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader

METRICS = ("l2", "cosine", "dot", "hamming")

RANGE_ROWS = 65_536
"""The size of the sample that sets the range of SQ's codes, as in Lance."""

_CODEBOOK_ROWS = 65_536  # The size of the sample that trains a PQ codebook.


class Defaults(TypedDict, total=False):
    """The keywords of `enable`, which suit any table."""

    sampler: SamplerLike
    clusterer: str | Clusterer
    seed: int
    memory_limit: int | str | None
    device: str | Backend
    registry: aliquot.Registry | None
    queries: Any


class Training(Defaults, total=False):
    """The keywords of `train`, which `create_index` takes too. `None` asks for the default."""

    metric: str | None
    num_partitions: int | None
    target_partition_size: int | None
    num_sub_vectors: int | None
    num_bits: int | None
    sample_rate: int | None
    max_iters: int | None
    model: Model | str | os.PathLike[str] | None
    ivf_centroids: Any
    pq_codebook: Any
    start: Any
    filter: Any
    accelerator: Any


@dataclass(frozen=True, eq=False)
class Options:
    """What to train, and with what."""

    index_type: str
    metric: str
    num_partitions: int
    target_partition_size: int | None
    """The size that the index records, by which Lance splits partitions that appends have grown."""
    num_sub_vectors: int | None
    """The number of PQ's sub-vectors, or `None` for an index without PQ."""
    num_bits: int | None
    """The bits of a code, or `None` if the index has no codes or takes Lance's default."""
    sample_rate: int
    max_iters: int | None
    centroids: NDArray[Any] | None
    """Centroids that the user supplies, which are used without training."""
    codebook: NDArray[Any] | None
    """A codebook that the user supplies, which is used without training."""
    shaping: Shaping | None
    """How codes are chosen from the supplied codebook, if it came in a `model` that says."""
    start: NDArray[Any] | None
    """Centroids to continue training from."""
    queries: NDArray[Any] | None
    """The queries to train for, or `None` to train for the rows themselves."""
    filter: Any
    sampler: RowSampler
    clusterer: Clusterer
    seed: int
    memory_limit: int | None
    backend: Backend
    registry: aliquot.Registry
    hints: dict[str, str]
    """The hints in which the index records these options."""
    is_routed: bool
    """Whether `enable` took the call over from Lance or LanceDB, whose limits then hold too."""

    @property
    def cluster_rows(self) -> int:
        """The number of rows to sample for clustering, or 0 if the centroids are supplied."""
        if self.centroids is not None:
            return 0
        return self.num_partitions * self.sample_rate

    @property
    def codebook_rows(self) -> int:
        """The number of rows to sample for the codebook, or 0 if none is trained."""
        if self.num_sub_vectors is None or self.codebook is not None:
            return 0
        return _CODEBOOK_ROWS

    @property
    def range_rows(self) -> int:
        """The number of rows to sample for SQ's range, or 0 if the training sample is unfit."""
        is_sq = self.index_type.endswith("SQ")
        return RANGE_ROWS if is_sq and self.cluster_rows and self.filter is None else 0

    def reader(self, column: VectorColumn) -> VectorReader:
        return VectorReader(column, self.backend, self.metric, self.memory_limit)

    def check_rows(self, rows: int, holder: str) -> None:
        """Refuse to train on too few rows.

        `holder` is the phrase before the number in an error message, such as `"the dataset has"`.
        """
        if self.codebook_rows and self.num_bits and rows < 2**self.num_bits:
            fewer_bits = "num_bits=4, which needs 16, or " if self.num_bits == 8 else ""
            raise aliquot.InvalidValueError(
                f"{self.index_type} with {self.num_bits} bits needs at least {2**self.num_bits} "
                f"rows, but {holder} {rows:,}; use {fewer_bits}IVF_FLAT"
            )
        if self.cluster_rows and rows < self.num_partitions:
            raise aliquot.InvalidValueError(
                f"num_partitions={self.num_partitions} needs at least that many rows, but "
                f"{holder} {rows:,}"
            )
