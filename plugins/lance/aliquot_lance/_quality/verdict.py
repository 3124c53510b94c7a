"""Whether an index is fine, or should be updated, or retrained."""

from typing import Any

import numpy as np

from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._quality.drift import Fit, against_fresh, fits, sample_parts
from aliquot_lance._quality.evaluation import Drift
from aliquot_lance._quality.history import history_of
from aliquot_lance._segments.read import pq_codes, read_spec, why_unreadable
from aliquot_lance._segments.storage import storage_of
from aliquot_lance._tables.index import partition_size
from aliquot_lance._tables.reader import VectorReader

MOST_SEGMENTS = 8

_DRIFTED = Fit(1.2, 3.0)  # times the fit to fresh centroids
_UNEVEN = Fit(1.05, 1.5)  # from one tenth to another; under this, an update trains none to compare
_GROWN = 4  # times the size that partitions were built with, at which Lance would split them
_FEW = 0.01  # of the rows; so few new ones cannot make the centroids unfit
_CLIPPED = 0.1  # of the rows of a tenth
_CHECKED_PARTITIONS, _CHECKED_CODES = 8, 128


def judge(reader: VectorReader, index: Any, seed: int) -> tuple[Drift | None, str | None]:
    """Return the index's drift, and why it should be retrained, if it should."""
    dataset, fit, parts = reader.column.dataset, Fit(1, 1), []
    history = history_of(dataset, index.name)
    if history.rows_added or not history.is_whole:
        parts = sample_parts(reader, seed)
    if parts and (history.rows_added > _FEW * reader.column.n_rows or not history.is_whole):
        fit = against_fresh(reader, parts, _host.centroids_of(dataset, index.name), seed)
    reason = _why_retrain(reader, index, parts, fit)
    drift = Drift(
        trained_version=history.trained_version,
        rows_added=history.rows_added,
        distance_ratio=fit.distance,
        crowding=fit.share,
        retrain=reason is not None,
    )
    return (drift if reason or history.rows_added else None), reason


def why_retrain_after_update(reader: VectorReader, index: Any, seed: int) -> str | None:
    centroids, fit = _host.centroids_of(reader.column.dataset, index.name), Fit(1, 1)
    if parts := sample_parts(reader, seed):
        each = np.array(fits(reader, parts, reader.on_device(centroids)))
        if (each.max(axis=0) > _UNEVEN * each.min(axis=0)).any():
            fit = against_fresh(reader, parts, centroids, seed)
    return _why_retrain(reader, index, parts, fit)


def _why_retrain(reader: VectorReader, index: Any, parts: list[Array], fit: Fit) -> str | None:
    column, is_readable = reader.column, not why_unreadable(reader.column.dataset, index)
    is_exposed = is_readable and _host.appends_wrong_codes(index.index_type, reader.metric)
    if is_exposed and _has_wrong_codes(reader, index):
        return "optimize_indices has given rows wrong codes, as Lance does for PQ under dot"
    if fit.distance > _DRIFTED.distance:
        return f"some rows are {fit.distance:.2f} times as far from their centroids as need be"
    if fit.share > _DRIFTED.share:
        return f"some rows are in partitions {fit.share:.1f} times as large as need be"
    if is_readable and (bounds := read_spec(column.dataset, index).bounds):
        margin = (bounds[1] - bounds[0]) / 16
        outside = (((p < bounds[0] - margin) | (p > bounds[1] + margin)).any(axis=1) for p in parts)
        if any(rows.mean() > _CLIPPED for rows in outside):
            return "many rows have values outside the range of SQ's codes"
    k = len(_host.centroids_of(column.dataset, index.name))
    target = partition_size(index, k) or _host.default_target_size(index.index_type)
    if (suited := _host.partitions_for(column.n_rows, target)) >= _GROWN * k:
        return f"the table has grown, and would now have {suited:,} partitions in place of {k:,}"
    return None


def _has_wrong_codes(reader: VectorReader, index: Any) -> bool:
    """Encode some rows again. Those that were added last are at the end of a partition."""
    column = reader.column
    for segment in index.segments:
        storage = storage_of(read_spec(column.dataset, index, segment), reader.backend)
        for row_ids, codes in pq_codes(column.dataset, segment, _CHECKED_PARTITIONS):
            places = np.unique(np.linspace(0, len(row_ids) - 1, _CHECKED_CODES).astype(int))
            by_id = dict(zip(row_ids[places].tolist(), codes[places], strict=True))
            rows = reader.decode(_host.take_live_rows(column.dataset, row_ids[places], column.name))
            if len(rows.row_ids):
                (right,) = storage.encode(rows.values, rows.stored, None)
                stored = np.array([by_id[id] for id in rows.row_ids.tolist()])
                if ((stored != right).mean(axis=1) > 0.5).any():
                    return True
    return False
