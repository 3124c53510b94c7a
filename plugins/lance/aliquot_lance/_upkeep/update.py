"""Indexing the rows that were added since a build, with the model that the index has."""

from dataclasses import asdict, dataclass
from typing import Any

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_integer
from aliquot_lance import _host
from aliquot_lance._build.check import check_memory_limit
from aliquot_lance._build.report import BuildLog, describe_left_out, describe_seconds
from aliquot_lance._build.support import why_lance_adds
from aliquot_lance._quality.verdict import MOST_SEGMENTS, why_retrain_after_update
from aliquot_lance._tables.column import VectorColumn, open_latest
from aliquot_lance._tables.index import coverage, find_index, is_exposed, metric_of, require_trained
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._upkeep.segments import plan_addition, write_addition


@dataclass(frozen=True, repr=False, kw_only=True)
class Update:
    """What `update_index` did. It prints as a summary."""

    name: str
    version: int
    rows_added: int
    """The live rows that the index did not cover."""
    rows_merged: int
    """Those of the small segments that were written again with them."""
    rows_left_out: dict[str, int]
    """Of both, as in `Report`."""
    num_segments: int
    seconds: dict[str, float]
    why_retrain: str | None
    """Why `retrain` would now be better, if it would."""
    why_lance_wrote: str | None
    """Why this was left to Lance's `optimize_indices`, if it was."""

    def to_dict(self) -> dict[str, Any]:
        """Return the update as JSON's types."""
        return asdict(self)

    def __repr__(self) -> str:
        lines = {
            "index": f"{self.name}, in {self.num_segments} segment{'s' * (self.num_segments > 1)}",
            "rows": f"{self.rows_added:,} added, {self.rows_merged:,} merged with them, "
            + describe_left_out(self.rows_left_out),
            "seconds": self.seconds and describe_seconds(self.seconds),
            "writer": self.why_lance_wrote and f"Lance, because {self.why_lance_wrote}",
            "retrain": self.why_retrain,
        }
        return aliquot.hosts.printable("\n".join(f"{k:12}{v}" for k, v in lines.items() if v))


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

    The new rows become a segment of the index. Segments of the same model that are not over twice
    its size are merged into it, so that there are at most eight. If the model no longer suits the
    table, a warning says so, and so does the result. `name` chooses among several indexes of the
    column; the other arguments are those of `create_index`.
    """
    registry = registry or aliquot.Registry.default()
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    whole = VectorColumn.find(open_latest(dataset, storage_options), column)
    require_trained(index := find_index(whole, "update", name))
    reader = reader_for(whole, index, registry.backend(device), memory_limit)
    log = BuildLog(registry, depth=3)
    new = coverage(whole, index)[1]
    with reader.backend.active():
        reason = why_lance_adds(reader, index)
    addition = None if reason else plan_addition(whole, index)
    written = addition.rows if addition else new
    why_retrain = None
    left_out = {}

    if written.fragment_ids or (reason and len(index.segments) > MOST_SEGMENTS):
        with reader.backend.active():
            with log.phase("drift"):
                why_retrain = why_retrain_after_update(reader, index, seed)
            if why_retrain:
                log.warnings.append(f"retrain would be better than an update: {why_retrain}")
            if addition:
                left_out = write_addition(addition, reader, seed, log)
            else:
                _leave_to_lance(whole, index, log)
    if hasattr(dataset, "checkout_latest"):
        dataset.checkout_latest()
    return Update(
        name=index.name,
        version=whole.dataset.version,
        rows_added=new.n_rows,
        rows_merged=written.n_rows - new.n_rows,
        rows_left_out=left_out,
        num_segments=len(find_index(whole, "update", index.name).segments),
        seconds=log.seconds,
        why_retrain=why_retrain,
        why_lance_wrote=reason,
    )


def reader_for(column: VectorColumn, index: Any, backend: Backend, limit: Any) -> VectorReader:
    n_partitions = len(_host.centroids_of(column.dataset, index.name))
    return VectorReader(
        column, backend, metric_of(index), check_memory_limit(limit, n_partitions, column)
    )


def _leave_to_lance(column: VectorColumn, index: Any, log: BuildLog) -> None:
    if is_exposed(index):
        raise aliquot.InvalidValueError(
            f"only Lance can add to {index.name!r}, and it gives wrong codes to rows that it adds "
            "to a PQ index under dot; call retrain"
        )
    log.warn(1)
    count = len(index.segments)
    merged: Any = {"num_indices_to_merge": count - 1} if count >= MOST_SEGMENTS else {}
    with log.phase("write"):
        _host.optimize_by_lance(column.dataset, index_names=[index.name], **merged)
