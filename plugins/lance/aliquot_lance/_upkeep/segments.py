"""Which segments of an index are written again with its new rows, and writing them."""

import uuid
from dataclasses import replace
from typing import Any, NamedTuple

from aliquot.hosts import temporary_folder
from aliquot_lance._build.encode import SegmentJob
from aliquot_lance._build.report import BuildLog
from aliquot_lance._quality.verdict import MOST_SEGMENTS
from aliquot_lance._segments.drafts import drafting
from aliquot_lance._segments.read import read_spec
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import coverage
from aliquot_lance._tables.reader import VectorReader

_RATIO = 2  # a segment is written again with the new rows unless it is this much larger


class Addition(NamedTuple):
    """One segment that is to be written."""

    rows: VectorColumn
    spec: IndexSpec


def plan_addition(whole: VectorColumn, index: Any, n_merged: int | None = None) -> Addition:
    """Return the new rows, with those of the last `n_merged` segments, or else of the small ones.

    Only segments of the same model are merged. Under another model their rows could be found less.
    """
    covered, new = coverage(whole, index)
    spec = read_spec(whole.dataset, index)
    alike = [
        part
        for part, segment in zip(covered, index.segments, strict=True)
        if not part.n_rows or read_spec(whole.dataset, index, segment).has_model_of(spec)
    ]
    if n_merged is None:
        merged = _small_segments(alike, new.n_rows, MOST_SEGMENTS - (len(covered) - len(alike)))
    else:
        merged = alike[::-1][:n_merged]
    if not new.n_rows and len(merged) < 2:
        merged = []
    ids = (id for part in (new, *merged) for id in part.fragment_ids or ())
    return Addition(whole.within(tuple(sorted(ids))), spec)


def _small_segments(segments: list[VectorColumn], n_new: int, room: int) -> list[VectorColumn]:
    """Return the segments to merge with the new rows.

    The sizes of the rest fall by halves, so a row is written again a logarithmic number of times.
    """
    kept = sorted(segments, key=lambda part: -part.n_rows)
    merged: list[VectorColumn] = []
    n_rows = n_new
    while kept and (len(kept) + bool(n_rows) > room or kept[-1].n_rows <= _RATIO * n_rows):
        merged.append(kept.pop())
        n_rows += merged[-1].n_rows
    return merged


def write_addition(
    addition: Addition, reader: VectorReader, seed: int, log: BuildLog
) -> dict[str, int]:
    """Commit the segment in place of any that have its rows, and return the rows left out."""
    column = addition.rows
    segment_id = str(uuid.uuid4())
    job = SegmentJob(replace(addition.spec, seed=seed), None)
    with temporary_folder() as scratch, drafting(column.dataset, [segment_id]) as drafts:
        with log.phase("encode") as progress:
            stats, write = job.encode(replace(reader, column=column), segment_id, scratch, progress)
        stats.note_faults(column, reader.metric, log)
        log.warn(1)
        with log.phase("write") as progress:
            segments = write(progress)
        log.go_on()
        drafts.commit(addition.spec.name, column.name, segments)
    return dict(stats.left_out)
