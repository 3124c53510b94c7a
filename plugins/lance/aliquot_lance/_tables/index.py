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
    """Return the description of the column's IVF index. `purpose` is a verb, for the error."""
    indexes = [index for index in column.dataset.describe_indices() if column.is_indexed_by(index)]
    indexes = [index for index in indexes if name in (None, index.name)]
    if not indexes:
        called = "" if name is None else f" called {name!r}"
        raise aliquot.InvalidValueError(f"column {column.name!r} has no index{called} to {purpose}")
    if len(indexes) > 1:
        advice = "give name=, or drop all but one"
        if purpose == "evaluate":
            advice = "a Lance search cannot choose among them; drop all but one"
        raise aliquot.InvalidValueError(
            f"column {column.name!r} has the indexes {', '.join(i.name for i in indexes)}: {advice}"
        )
    if not indexes[0].index_type.startswith("IVF"):
        raise aliquot.InvalidValueError(f"{indexes[0].name!r} is no IVF index, or is not trained")
    return indexes[0]


def coverage(column: VectorColumn, index: Any) -> tuple[list[VectorColumn], VectorColumn]:
    """Return the part of the column that each segment covers, and the part that none does."""
    left, covered = {fragment.fragment_id for fragment in column.fragments}, []
    for segment in index.segments:
        covered.append(column.within(tuple(sorted(own := left & set(segment.fragment_ids)))))
        left -= own
    return covered, column.within(tuple(sorted(left)))


def vector_indexes(dataset: lance.LanceDataset) -> Iterator[tuple[VectorColumn, Any]]:
    """Yield the description of each IVF index, after its column."""
    columns = [VectorColumn.find(dataset, name) for name in vector_names(dataset)]
    for index in dataset.describe_indices():
        if index.index_type in _host.INDEX_TYPES:
            yield from ((column, index) for column in columns if column.is_indexed_by(index))


def metric_of(index: Any) -> str:
    return str(index.details["metric_type"]).lower()


def is_exposed(index: Any) -> bool:
    """Return whether Lance would give wrong codes to the rows that it adds to this index."""
    return _host.appends_wrong_codes(index.index_type, metric_of(index))


def is_trained(index: Any) -> bool:
    return any(segment.fragment_ids for segment in index.segments)


def require_trained(index: Any) -> None:
    if not is_trained(index):
        raise aliquot.InvalidValueError(f"{index.name!r} is not trained; call retrain")


def partition_size(index: Any, n_partitions: int) -> int | None:
    """Return the size recorded for partitions, if any. A lone one may grow to the usual size."""
    size: int | None = index.details.get("target_partition_size")
    usual = _host.default_target_size(index.index_type)
    return max(size, usual) if size and n_partitions == 1 else size


class IndexRows(NamedTuple):
    """How an index's rows differ from its table's."""

    sizes: NDArray[np.int64]
    """The live vectors in each partition."""
    deleted: int = 0
    """The other vectors that the index has."""
    unindexed: int = 0

    @classmethod
    def of(cls, column: VectorColumn, index: Any) -> "IndexRows":
        dataset = column.dataset
        covered, new = coverage(column, index)
        sizes = _host.partition_sizes(dataset, index.name)
        if not column.multivector and sizes.sum() == column.n_rows - new.n_rows:
            return cls(sizes, 0, new.n_rows)
        fragments = [fragment for part in covered for fragment in part.fragments]
        ids = _host.row_ids(dataset, parts=fragments) if fragments else np.empty(0, np.uint64)
        each = (_host.indexed_ids(dataset, index.name, part) for part in range(len(sizes)))
        live = np.array([is_among(held, ids).sum() for held in each], np.int64)
        return cls(live, int(sizes.sum() - live.sum()), new.n_rows)

    @property
    def live_share(self) -> float:
        return float(self.sizes.sum() / (self.sizes.sum() + self.deleted)) if self.deleted else 1.0


def is_among(ids: NDArray[np.uint64], ascending: NDArray[np.uint64]) -> NDArray[np.bool_]:
    return np.asarray(ascending.searchsorted(ids, "right") > ascending.searchsorted(ids))
