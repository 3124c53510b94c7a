"""Choosing the segments of an index to merge with its new rows, and writing the merged segment."""

import uuid
from dataclasses import replace
from typing import Any, NamedTuple

from aliquot._plumbing import temporary_folder
from aliquot_lance._build.encode import SegmentJob
from aliquot_lance._build.report import BuildLog
from aliquot_lance._quality.verdict import MAX_SEGMENTS
from aliquot_lance._segments.drafts import drafting
from aliquot_lance._segments.read import read_spec
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import coverage
from aliquot_lance._tables.reader import VectorReader

_SIZE_RATIO = 2  # a segment is merged with the new rows unless it has over this many times as many


class Addition(NamedTuple):
    """A segment that is to be written: its rows, and the model to encode them with."""

    rows: VectorColumn
    spec: IndexSpec


def plan_addition(column: VectorColumn, index: Any, n_to_merge: int | None = None) -> Addition:
    """Plan a segment of the new rows and the last `n_to_merge` segments, or else the small ones.

    Only segments with the same model are merged, since another model could lower their recall.
    """
    covered, unindexed = coverage(column, index)
    spec = read_spec(column.dataset, index)
    mergeable = []
    for rows, segment in zip(covered, index.segments, strict=True):
        if not rows.n_rows or read_spec(column.dataset, index, segment).has_model_of(spec):
            mergeable.append(rows)

    if n_to_merge is None:
        n_unmergeable = len(covered) - len(mergeable)
        merged = _small_segments(mergeable, unindexed.n_rows, MAX_SEGMENTS - n_unmergeable)
    else:
        latest_first = mergeable[::-1]
        merged = latest_first[:n_to_merge]
    if not unindexed.n_rows and len(merged) < 2:  # Writing one segment again would change nothing.
        merged = []

    fragment_ids: list[int] = []
    for rows in [unindexed, *merged]:
        fragment_ids += rows.fragment_ids or ()
    return Addition(column.within(tuple(sorted(fragment_ids))), spec)


def _small_segments(
    segments: list[VectorColumn], n_new_rows: int, max_segments: int
) -> list[VectorColumn]:
    """Return the segments to merge with the new rows, so that at most `max_segments` remain.

    Each segment that remains is over twice the size of the next, so a row is written again only a
    logarithmic number of times.
    """
    kept = sorted(segments, key=lambda segment: -segment.n_rows)
    merged: list[VectorColumn] = []
    n_rows = n_new_rows
    while kept:
        smallest = kept[-1]
        n_segments = len(kept) + 1 if n_rows else len(kept)
        if n_segments <= max_segments and smallest.n_rows > _SIZE_RATIO * n_rows:
            break
        merged.append(kept.pop())
        n_rows += smallest.n_rows
    return merged


def write_addition(
    addition: Addition, reader: VectorReader, seed: int, log: BuildLog
) -> dict[str, int]:
    """Write the segment, and commit it in place of any segments that have its rows.

    Return the number of rows that were left out, by reason.
    """
    column = addition.rows
    segment_id = str(uuid.uuid4())
    job = SegmentJob(replace(addition.spec, seed=seed), None)
    with temporary_folder() as scratch, drafting(column.dataset, [segment_id]) as drafts:
        with log.phase("encode") as progress:
            stats, write = job.encode(replace(reader, column=column), segment_id, scratch, progress)
        stats.note_faults(column, reader.metric, log)
        log.warn(1)  # This comes before the commit, since the user may have made warnings errors.
        with log.phase("write") as progress:
            segments = write(progress)
        log.raise_if_cancelled()
        drafts.commit(addition.spec.name, column.name, segments)
    return dict(stats.left_out)
