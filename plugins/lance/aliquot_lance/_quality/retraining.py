"""The reasons why an index's model no longer suits its table, so that it should be retrained."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._build.support import why_unreadable
from aliquot_lance._quality.drift import (
    NO_DRIFT,
    Fit,
    compare_with_fresh,
    measure_fits,
    sample_tenths,
)
from aliquot_lance._quality.evaluation import Drift
from aliquot_lance._quality.history import history_of
from aliquot_lance._quality.verdict import MAX_SEGMENTS
from aliquot_lance._segments.read import pq_codes, read_spec
from aliquot_lance._segments.storage.pq import Pq
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import lance_appends_wrong_codes, partition_size
from aliquot_lance._tables.reader import VectorReader

RESIZE_FACTOR = 4
"""Lance splits or joins partitions once they are this many times too large or too small."""

# The table has drifted if the index's fit is over this many times the fit of fresh centroids.
_MAX_DRIFT = Fit(distance=1.2, crowding=3.0)
# An update trains fresh centroids only if the fit of two tenths differs by more than this ratio.
_MAX_SPREAD = Fit(distance=1.05, crowding=1.5)
# New rows cannot make the centroids unfit while they are at most this fraction of the table.
_NEGLIGIBLE_FRACTION = 0.01
# In any tenth of the table, this fraction of the rows may have a value outside the range of SQ.
_MAX_CLIPPED_FRACTION = 0.1
# A row's code is wrong if its error is over this many times the right code's, plus the mean error.
_MAX_CODE_ERROR_RATIO = 1.5

# The rows of each segment whose codes are checked.
_CHECKED_PARTITIONS = 8
_CHECKED_ROWS_PER_PARTITION = 128


class PartitionCounts(NamedTuple):
    """How many partitions an index has, and how many of their intended size the table now fills."""

    current: int
    suited: int


def measure_drift(reader: VectorReader, index: Any, seed: int) -> tuple[Drift | None, str | None]:
    """Return the index's drift, and why it should be retrained, if it should."""
    dataset = reader.column.dataset
    history = history_of(dataset, index.name)
    samples = []
    if history.rows_added or not history.is_complete:
        samples = sample_tenths(reader, seed)

    ratio = NO_DRIFT
    has_many_new_rows = history.rows_added > _NEGLIGIBLE_FRACTION * reader.column.n_rows
    if samples and (has_many_new_rows or not history.is_complete):
        ratio = compare_with_fresh(reader, samples, _host.centroids_of(dataset, index.name), seed)

    reason = _why_retrain(reader, index, samples, ratio)
    if reason is None and not history.rows_added:
        return None, None
    drift = Drift(
        trained_version=history.trained_version,
        rows_added=history.rows_added,
        distance_ratio=ratio.distance,
        crowding=ratio.crowding,
        retrain=reason is not None,
    )
    return drift, reason


def why_retrain_after_update(reader: VectorReader, index: Any, seed: int) -> str | None:
    """Return why the index should be retrained, if it should, at a cost that suits an update."""
    centroids = _host.centroids_of(reader.column.dataset, index.name)
    samples = sample_tenths(reader, seed)
    ratio = NO_DRIFT
    if samples and _differ_widely(measure_fits(reader, samples, reader.on_device(centroids))):
        ratio = compare_with_fresh(reader, samples, centroids, seed)
    return _why_retrain(reader, index, samples, ratio)


def partition_counts(column: VectorColumn, index: Any) -> PartitionCounts:
    """Return the number of partitions that the index has, and the number that would suit it."""
    current = len(_host.centroids_of(column.dataset, index.name))
    target_size = partition_size(index, current) or _host.default_target_size(index.index_type)
    n_vectors = int(column.n_rows * column.vectors_per_row)
    return PartitionCounts(current, _host.partitions_for(n_vectors, target_size))


def _differ_widely(fits: list[Fit]) -> bool:
    """Return whether the centroids fit one tenth of the table markedly worse than another."""
    distances = [fit.distance for fit in fits]
    if max(distances) > _MAX_SPREAD.distance * min(distances):
        return True
    crowdings = [fit.crowding for fit in fits]
    return max(crowdings) > _MAX_SPREAD.crowding * min(crowdings)


def _why_retrain(reader: VectorReader, index: Any, samples: list[Array], ratio: Fit) -> str | None:
    """Return the first reason to retrain. `ratio` compares the centroids with fresh ones."""
    column = reader.column
    is_readable = not why_unreadable(column, index)
    if is_readable and lance_appends_wrong_codes(index) and _has_wrong_codes(reader, index):
        return "optimize_indices has given rows wrong codes, as Lance does for PQ under dot"
    if ratio.distance > _MAX_DRIFT.distance:
        return f"some rows are {ratio.distance:.2f} times as far from their centroids as need be"
    if ratio.crowding > _MAX_DRIFT.crowding:
        return f"some rows are in partitions {ratio.crowding:.1f} times as large as need be"
    if is_readable and _clips_many_rows(column, index, samples):
        return "many rows have values outside the range of SQ's codes"
    if is_readable and _count_segments_with_other_models(column, index) >= MAX_SEGMENTS:
        return "the segments have so many different models that an update cannot merge them"
    counts = partition_counts(column, index)
    if counts.suited >= RESIZE_FACTOR * counts.current:
        return (
            f"the table has grown, and would now have {counts.suited:,} partitions "
            f"in place of {counts.current:,}"
        )
    return None


def _clips_many_rows(column: VectorColumn, index: Any, samples: list[Array]) -> bool:
    """Return whether the index has SQ codes whose range is too narrow for one of the samples."""
    bounds = read_spec(column.dataset, index).bounds
    if not bounds:
        return False
    low, high = bounds
    margin = (high - low) / 16
    for rows in samples:
        is_outside = (rows < low - margin) | (rows > high + margin)
        if is_outside.any(axis=1).mean() > _MAX_CLIPPED_FRACTION:
            return True
    return False


def _count_segments_with_other_models(column: VectorColumn, index: Any) -> int:
    """Return how many segments have a model other than the largest segment's."""
    main_spec = read_spec(column.dataset, index)
    specs = (read_spec(column.dataset, index, segment) for segment in index.segments)
    return sum(not spec.has_model_of(main_spec) for spec in specs)


def _has_wrong_codes(reader: VectorReader, index: Any) -> bool:
    """Return whether any of a sample of the index's rows has a wrong PQ code."""
    dataset = reader.column.dataset
    for segment in index.segments:
        storage = Pq(read_spec(dataset, index, segment), reader.backend)
        for row_ids, codes in pq_codes(dataset, segment, _CHECKED_PARTITIONS):
            if _partition_has_wrong_codes(reader, storage, row_ids, codes):
                return True
    return False


def _partition_has_wrong_codes(
    reader: VectorReader, storage: Pq, row_ids: NDArray[np.uint64], codes: NDArray[Any]
) -> bool:
    """Encode some rows of a partition again, and compare the new codes with the stored ones.

    The rows are spread over the whole partition, since those that were added last are at its end.
    Rounding may have given a row another code that is as good, so it is the errors that count.
    """
    column = reader.column
    positions = np.linspace(0, len(row_ids) - 1, _CHECKED_ROWS_PER_PARTITION).astype(int)
    positions = np.unique(positions)
    code_by_id = dict(zip(row_ids[positions].tolist(), codes[positions], strict=True))
    rows = reader.decode(_host.take_live_rows(column.dataset, row_ids[positions], column.name))
    if len(rows.row_ids) == 0:
        return False

    stored_codes = np.array([code_by_id[id] for id in rows.row_ids.tolist()])
    (right_codes,) = storage.encode(rows.values, rows.stored, None)
    stored_errors = np.linalg.norm(storage.decode(stored_codes) - rows.stored, axis=1)
    right_errors = np.linalg.norm(storage.decode(right_codes) - rows.stored, axis=1)
    max_errors = _MAX_CODE_ERROR_RATIO * right_errors + right_errors.mean()
    return bool((stored_errors > max_errors).any())
