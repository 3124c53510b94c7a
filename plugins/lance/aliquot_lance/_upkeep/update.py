"""Indexing the rows that were added since a build, with the model that the index has."""

import uuid
from dataclasses import asdict, dataclass, replace
from typing import Any

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_integer, temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.check import check_memory_limit
from aliquot_lance._build.commit import commit
from aliquot_lance._build.encode import SegmentJob
from aliquot_lance._build.report import BuildLog, describe_left_out, describe_seconds
from aliquot_lance._quality.verdict import MOST_SEGMENTS, why_retrain_after_update
from aliquot_lance._segments.read import read_spec, why_unreadable
from aliquot_lance._segments.store import deleting_uncommitted
from aliquot_lance._tables.column import VectorColumn, open_latest
from aliquot_lance._tables.index import coverage, find_index, require_trained
from aliquot_lance._tables.reader import VectorReader

_RATIO = 2  # a segment is written again with the new rows unless it is this much larger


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

    The new rows become a segment of the index. Segments that are not over twice its size are merged
    into it, and there are never more than eight. If the model no longer suits the table, a warning
    says so, and so does the result. `name` chooses among several indexes of the column; the other
    arguments are those of `create_index`.
    """
    registry = registry or aliquot.Registry.default()
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    whole = VectorColumn.find(open_latest(dataset, storage_options), column)
    require_trained(index := find_index(whole, "update", name))
    covered, new = coverage(whole, index)
    part, log = _with_small_segments(new, covered), BuildLog(registry, depth=3)
    limit = check_memory_limit(
        memory_limit, len(_host.centroids_of(whole.dataset, index.name)), whole
    )
    reader = VectorReader(
        whole, registry.backend(device), index.details["metric_type"].lower(), limit
    )
    reason, why_retrain, left_out = why_unreadable(whole.dataset, index), None, {}

    if part.fragment_ids:
        with reader.backend.active():
            with log.phase("drift"):
                why_retrain = why_retrain_after_update(reader, index, seed)
            if why_retrain:
                log.warnings.append(f"retrain would be better than an update: {why_retrain}")
            if reason is None:
                left_out = _write(replace(reader, column=part), index, seed, log)
            else:
                _leave_to_lance(whole, index, log)
    if hasattr(dataset, "checkout_latest"):
        dataset.checkout_latest()
    return Update(
        name=index.name,
        version=whole.dataset.version,
        rows_added=new.n_rows,
        rows_merged=0 if reason else part.n_rows - new.n_rows,
        rows_left_out=left_out,
        num_segments=len(find_index(whole, "update", index.name).segments),
        seconds=log.seconds,
        why_retrain=why_retrain,
        why_lance_wrote=reason,
    )


def _with_small_segments(new: VectorColumn, covered: list[VectorColumn]) -> VectorColumn:
    """Sizes then fall by halves, so a row is written again only a logarithmic number of times."""
    kept, ids = sorted(covered, key=lambda part: -part.n_rows), [*(new.fragment_ids or ())]
    n_rows = new.n_rows
    while kept and (len(kept) + bool(ids) > MOST_SEGMENTS or kept[-1].n_rows <= _RATIO * n_rows):
        n_rows += kept[-1].n_rows
        ids += kept.pop().fragment_ids or ()
    return new.within(tuple(sorted(ids)))


def _write(reader: VectorReader, index: Any, seed: int, log: BuildLog) -> dict[str, int]:
    column, segment_id = reader.column, str(uuid.uuid4())
    job = SegmentJob(replace(read_spec(column.dataset, index), seed=seed), None)
    with temporary_folder() as scratch, deleting_uncommitted(column.dataset, [segment_id]):
        with log.phase("encode") as progress:
            stats, write = job.encode(reader, segment_id, scratch, progress)
        stats.note_faults(column, reader.metric, log)
        log.warn(1)
        with log.phase("write") as progress:
            commit(column, index.name, write(progress))
    return dict(stats.left_out)


def _leave_to_lance(column: VectorColumn, index: Any, log: BuildLog) -> None:
    if _host.appends_wrong_codes(index.index_type, index.details["metric_type"]):
        raise aliquot.InvalidValueError(
            f"only Lance can add to {index.name!r}, and it gives wrong codes to rows that it adds "
            "to a PQ index under dot; call retrain"
        )
    log.warn(1)
    count = len(index.segments)
    merged: Any = {"num_indices_to_merge": count - 1} if count >= MOST_SEGMENTS else {}
    with log.phase("write"):
        column.dataset.optimize.optimize_indices(index_names=[index.name], **merged)
