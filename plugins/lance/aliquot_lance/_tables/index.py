"""Finding a column's vector index, and the rows that it covers."""

from typing import Any

import aliquot
from aliquot_lance import _host
from aliquot_lance._tables.column import VectorColumn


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


def require_trained(index: Any) -> None:
    if not any(segment.fragment_ids for segment in index.segments):
        raise aliquot.InvalidValueError(f"{index.name!r} is not trained; call retrain")


def partition_size(index: Any, n_partitions: int) -> int | None:
    """Return the size recorded for partitions, if any. A lone one may grow to the usual size."""
    size: int | None = index.details.get("target_partition_size")
    usual = _host.default_target_size(index.index_type)
    return max(size, usual) if size and n_partitions == 1 else size
