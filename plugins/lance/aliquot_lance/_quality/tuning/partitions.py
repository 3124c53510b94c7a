"""What partitions cost in recall: how many a query must probe to reach each true neighbour."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot_lance import _host
from aliquot_lance._quality.tuning.neighbours import Neighbours
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader

_PARTITION_SIZES = (4096, 1024, 256)  # the sizes that are tried, in rows


class Partitioning(NamedTuple):
    """Centroids, and what the queries find in the partitions in the order that they probe them."""

    centroids: NDArray[Any]
    probe_ranks: NDArray[np.int64]
    """For each true neighbour, how many partitions its query probes before the neighbour's."""
    rows_scanned: NDArray[np.float64]
    """The mean number of rows in a query's first partition, in its first two, and so on."""

    @classmethod
    def of(
        cls, neighbours: Neighbours, centroids: NDArray[Any], reader: VectorReader
    ) -> "Partitioning":
        """Work out the probes for centroids that are in the column's own form."""
        backend = reader.backend
        is_dot = reader.metric == "dot"
        points = reader.on_device(centroids)
        labels = backend.nearest(neighbours.rows, points, dot=is_dot)[:, 0]

        queries = neighbours.queries
        if is_dot:
            biases = np.zeros(len(points))
        else:  # Distances keep their precision in float32 if the origin lies among the rows.
            origin = points.mean(axis=0)
            points = points - origin
            queries = queries - origin
            biases = backend.squared_lengths(points)
        probe_order = (biases - 2 * backend.matmul(queries, points.T)).argsort(axis=1)

        true_labels = labels[neighbours.true_positions]
        probe_ranks = np.take_along_axis(probe_order.argsort(axis=1), true_labels, 1)
        sizes = np.bincount(labels, neighbours.weights, len(points))
        return cls(centroids, probe_ranks, sizes[probe_order].mean(axis=0).cumsum())

    @property
    def n_partitions(self) -> int:
        return len(self.centroids)


def partition_counts_to_try(column: VectorColumn) -> list[int]:
    """Return the numbers of partitions to try for an index without a graph, in ascending order."""
    return sorted({_host.partitions_for(column.n_rows, size) for size in _PARTITION_SIZES})


def each_size_has_its_own_count(column: VectorColumn) -> bool:
    """Return whether every partition size that is tried gives another number of partitions."""
    return len(partition_counts_to_try(column)) == len(_PARTITION_SIZES)


def graph_partition_count(column: VectorColumn) -> int:
    """Return the number of partitions that Lance would give an index with a graph."""
    return _host.partitions_for(column.n_rows, _host.default_target_size("IVF_HNSW_SQ"))
