"""Finding a column's vector index, and the rows that it covers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import lance
import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._tables.column import VectorColumn, vector_names


def find_index(column: VectorColumn, purpose: str, name: str | None = None) -> Any:
    """Return Lance's description of the column's IVF index, or of the one called `name`.

    `purpose` is a verb such as `"retrain"`, which an error message uses.
    """
    indexes = [index for index in column.dataset.describe_indices() if column.is_indexed_by(index)]
    if name is not None:
        indexes = [index for index in indexes if index.name == name]
    if not indexes:
        called = "" if name is None else f" called {name!r}"
        raise aliquot.InvalidValueError(f"column {column.name!r} has no index{called} to {purpose}")
    if len(indexes) > 1:
        names = ", ".join(index.name for index in indexes)
        advice = "give name=, or drop all but one"
        if purpose == "evaluate":
            advice = "a Lance search cannot choose among them; drop all but one"
        raise aliquot.InvalidValueError(f"column {column.name!r} has the indexes {names}: {advice}")
    (index,) = indexes
    if not index.index_type.startswith("IVF"):
        raise aliquot.InvalidValueError(f"{index.name!r} is not an IVF index, or is not trained")
    return index


def coverage(column: VectorColumn, index: Any) -> tuple[list[VectorColumn], VectorColumn]:
    """Return the part of the column that each segment covers, and the part that none does."""
    uncovered = {fragment.fragment_id for fragment in column.fragments}
    covered = []
    for segment in index.segments:
        in_segment = uncovered & set(segment.fragment_ids)
        covered.append(column.within(tuple(sorted(in_segment))))
        uncovered -= in_segment
    return covered, column.within(tuple(sorted(uncovered)))


def vector_indexes(dataset: lance.LanceDataset) -> Iterator[tuple[VectorColumn, Any]]:
    """Yield the column and the description of each IVF index of the dataset."""
    columns = [VectorColumn.find(dataset, name) for name in vector_names(dataset)]
    for index in dataset.describe_indices():
        if index.index_type not in _host.INDEX_TYPES:
            continue
        for column in columns:
            if column.is_indexed_by(index):
                yield column, index


def metric_of(index: Any) -> str:
    return str(index.details["metric_type"]).lower()


def lance_appends_wrong_codes(index: Any) -> bool:
    """Return whether Lance would give wrong codes to the rows that it adds to this index."""
    return _host.appends_wrong_codes(index.index_type, metric_of(index))


def is_trained(index: Any) -> bool:
    """Return whether the index covers any fragment. One made with `train=False` does not."""
    return any(segment.fragment_ids for segment in index.segments)


def require_trained(index: Any) -> None:
    if not is_trained(index):
        raise aliquot.InvalidValueError(f"{index.name!r} is not trained; call retrain")


def partition_size(index: Any, n_partitions: int) -> int | None:
    """Return the target size of partitions that the index records, if it records one.

    An index with a single partition may let that grow to Lance's default size.
    """
    recorded: int | None = index.details.get("target_partition_size")
    default = _host.default_target_size(index.index_type)
    if recorded and n_partitions == 1:
        return max(recorded, default)
    return recorded


class IndexRows(NamedTuple):
    """How the rows of an index differ from those of its table."""

    sizes: NDArray[np.int64]
    """The number of live vectors in each partition."""
    deleted: int = 0
    """The number of vectors that are still in the index, though their rows are deleted."""
    unindexed: int = 0
    """The number of live rows that no segment covers."""

    @classmethod
    def of(cls, column: VectorColumn, index: Any) -> "IndexRows":
        """Count the rows. The index's row ids are read only if some of them may be deleted."""
        dataset = column.dataset
        covered, uncovered = coverage(column, index)
        sizes = _host.partition_sizes(dataset, index.name)
        if not column.multivector and sizes.sum() == column.n_rows - uncovered.n_rows:
            return cls(sizes, deleted=0, unindexed=uncovered.n_rows)

        fragments = [fragment for part in covered for fragment in part.fragments]
        live_ids = _host.row_ids(dataset, parts=fragments) if fragments else np.empty(0, np.uint64)
        live_sizes = np.zeros(len(sizes), np.int64)
        for partition in range(len(sizes)):
            indexed_ids = _host.indexed_ids(dataset, index.name, partition)
            live_sizes[partition] = is_among(indexed_ids, live_ids).sum()
        deleted = int(sizes.sum() - live_sizes.sum())
        return cls(live_sizes, deleted=deleted, unindexed=uncovered.n_rows)

    @property
    def live_share(self) -> float:
        """The fraction of the index's vectors whose rows are not deleted."""
        if not self.deleted:
            return 1.0
        live = self.sizes.sum()
        return float(live / (live + self.deleted))


def is_among(ids: NDArray[np.uint64], ascending: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return whether each of `ids` occurs in the sorted array `ascending`."""
    return np.asarray(ascending.searchsorted(ids, "right") > ascending.searchsorted(ids))
