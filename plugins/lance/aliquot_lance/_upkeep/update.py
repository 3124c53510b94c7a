"""Indexing the rows that were added since a build, with the model that the index has."""

from dataclasses import asdict, dataclass
from typing import Any

import aliquot
from aliquot._plumbing import printable
from aliquot.backends import Backend
from aliquot.hosts import check_integer
from aliquot_lance import _host
from aliquot_lance._build.check import check_memory_limit
from aliquot_lance._build.report import BuildLog, describe_left_out, describe_seconds
from aliquot_lance._build.support import why_lance_adds
from aliquot_lance._quality.retraining import why_retrain_after_update
from aliquot_lance._quality.verdict import MAX_SEGMENTS
from aliquot_lance._tables.column import VectorColumn, open_latest
from aliquot_lance._tables.index import (
    coverage,
    find_index,
    lance_appends_wrong_codes,
    metric_of,
    require_trained,
)
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._upkeep.segments import plan_addition, write_addition


@dataclass(frozen=True, repr=False, kw_only=True)
class Update:
    """What `update_index` did. It prints as a summary."""

    name: str
    version: int
    """The version of the dataset after the update."""
    rows_added: int
    """The live rows that the index did not cover."""
    rows_merged: int
    """The rows of small segments that were written again, together with the added rows."""
    rows_left_out: dict[str, int]
    """The added or merged rows that no search will find, by reason, as in `Report`."""
    num_segments: int
    seconds: dict[str, float]
    """The time of each phase that ran."""
    why_retrain: str | None
    """Why `retrain` would now be better, if it would."""
    why_lance_wrote: str | None
    """Why the update was left to Lance's `optimize_indices`, if it was."""

    def to_dict(self) -> dict[str, Any]:
        """Return the update as a dictionary that `json.dumps` accepts."""
        return asdict(self)

    def __repr__(self) -> str:
        unit = "segments" if self.num_segments > 1 else "segment"
        lines = [
            f"index       {self.name}, in {self.num_segments} {unit}",
            f"rows        {self.rows_added:,} added, {self.rows_merged:,} merged with them, "
            f"{describe_left_out(self.rows_left_out)}",
        ]
        if self.seconds:
            lines.append(f"seconds     {describe_seconds(self.seconds)}")
        if self.why_lance_wrote:
            lines.append(f"writer      Lance, because {self.why_lance_wrote}")
        if self.why_retrain:
            lines.append(f"retrain     {self.why_retrain}")
        return printable("\n".join(lines))


def update_index(
    dataset: Any,
    column: str,
    *,
    name: str | None = None,
    memory_limit: int | str | None = None,
    seed: int = 0,
    device: str | Backend = "auto",
    storage_options: dict[str, str] | None = None,
    registry: aliquot.Registry | None = None,
) -> Update:
    """Index the rows that the column's index does not cover yet, and train nothing.

    The new rows become a segment of the index. Segments with the same model and at most twice its
    size are merged into it, and the index keeps at most eight segments. If the model no longer
    suits the table, a warning says so, and so does the result. `name` chooses among several indexes
    of the column; the other arguments are those of `create_index`.
    """
    registry = registry or aliquot.Registry.default()
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    vectors = VectorColumn.find(open_latest(dataset, storage_options), column)
    index = find_index(vectors, "update", name)
    require_trained(index)
    reader = reader_for(vectors, index, registry.backend(device), memory_limit)
    log = BuildLog(registry, depth=3)

    _, unindexed = coverage(vectors, index)
    with reader.backend.active():
        why_lance_wrote = why_lance_adds(reader, index)
    if why_lance_wrote:
        addition = None
        rows_merged = 0
        has_work = bool(unindexed.fragment_ids) or len(index.segments) > MAX_SEGMENTS
    else:
        addition = plan_addition(vectors, index)
        rows_merged = addition.rows.n_rows - unindexed.n_rows
        has_work = bool(addition.rows.fragment_ids)

    why_retrain = None
    rows_left_out = {}
    if has_work:
        with reader.backend.active():
            with log.phase("drift"):
                why_retrain = why_retrain_after_update(reader, index, seed)
            if why_retrain:
                log.warnings.append(f"retrain would be better than an update: {why_retrain}")
            if addition is None:
                _update_by_lance(vectors, index, log)
            else:
                rows_left_out = write_addition(addition, reader, seed, log)
    if hasattr(dataset, "checkout_latest"):
        dataset.checkout_latest()

    return Update(
        name=index.name,
        version=vectors.dataset.version,
        rows_added=unindexed.n_rows,
        rows_merged=rows_merged,
        rows_left_out=rows_left_out,
        num_segments=len(find_index(vectors, "update", index.name).segments),
        seconds=log.seconds,
        why_retrain=why_retrain,
        why_lance_wrote=why_lance_wrote,
    )


def reader_for(
    column: VectorColumn, index: Any, backend: Backend, memory_limit: int | str | None
) -> VectorReader:
    """Return a reader of the column under the index's metric, after checking the memory limit."""
    n_partitions = len(_host.centroids_of(column.dataset, index.name))
    limit_bytes = check_memory_limit(memory_limit, n_partitions, column)
    return VectorReader(column, backend, metric_of(index), limit_bytes)


def _update_by_lance(column: VectorColumn, index: Any, log: BuildLog) -> None:
    """Have Lance's `optimize_indices` add the new rows, unless it would give them wrong codes."""
    if lance_appends_wrong_codes(index):
        raise aliquot.InvalidValueError(
            f"only Lance can add to {index.name!r}, and it gives wrong codes to rows that it adds "
            "to a PQ index under dot; call retrain"
        )
    log.warn(1)
    options: dict[str, Any] = {"index_names": [index.name]}
    if len(index.segments) >= MAX_SEGMENTS:
        options["num_indices_to_merge"] = len(index.segments) - 1
    with log.phase("write"):
        _host.optimize_by_lance(column.dataset, **options)
