"""Whether an index is fine, or should be searched otherwise, updated or retrained."""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._build.support import why_unreadable
from aliquot_lance._quality.drift import Fit, against_fresh, fits, sample_parts
from aliquot_lance._quality.evaluation import Drift, OperatingPoint, Verdict
from aliquot_lance._quality.history import history_of
from aliquot_lance._quality.search import SearchTrials
from aliquot_lance._segments.read import pq_codes, read_spec
from aliquot_lance._segments.storage.pq import Pq
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import is_exposed, partition_size
from aliquot_lance._tables.reader import VectorReader

MOST_SEGMENTS = 8
RESIZED = 4  # the factor in the size of partitions at which Lance would split or join them

_LEAST_RECALL = 0.8  # that Lance aims at, at its least `search_effort`
_WIDER = 8
_LEAST_WIDE_RECALL = 0.5
_DRIFTED = Fit(1.2, 3.0)  # times the fit to fresh centroids
_UNEVEN = Fit(1.05, 1.5)  # from one tenth to another; under this, an update trains none to compare
_FEW = 0.01  # of the rows; so few new ones cannot make the centroids unfit
_CLIPPED = 0.1  # of the rows of a tenth
_WRONG_CODES = 1.5  # times the error of the right ones, beside the mean error
_CHECKED_PARTITIONS, _CHECKED_CODES = 8, 128


class Shortfall(NamedTuple):
    """A recall that is too low."""

    reason: str
    is_lasting: bool
    """Whether even a much wider search does not cure it."""


def judge_recall(
    trials: SearchTrials, default: OperatingPoint, named: list[OperatingPoint], n_partitions: int
) -> Shortfall | None:
    """Judge the best of the default search and those that the user `named`."""
    best = max([default, *named], key=lambda point: point.recall)
    if best.recall_interval[1] >= _LEAST_RECALL:
        return None
    which = "the default search" if best is default else "the best search that was asked for"
    found = f"{which} finds only {best.recall:.2f} of the nearest rows"
    wide = trials.at(min(_WIDER * max(best.nprobes, default.nprobes, 1), n_partitions), _WIDER)
    setting = f"nprobes={wide.nprobes}, refine_factor={_WIDER} finds {wide.recall:.2f}"
    if wide.recall_interval[1] < _LEAST_WIDE_RECALL:
        return Shortfall(
            f"{found}, and even {setting}; it needs a new model, or longer codes", True
        )
    return Shortfall(f"{found}, and {setting}", False)


def verdict_of(
    shortfall: Shortfall | None, why_retrain: str | None, why_update: str | None
) -> tuple[Verdict, str | None]:
    """Return what to do first, and why. A low recall leads the reason."""
    reason = "; ".join(filter(None, [shortfall and shortfall.reason, why_retrain or why_update]))
    if why_retrain or (shortfall and shortfall.is_lasting):
        return "retrain", reason
    if why_update:
        return "update", reason
    return ("tune", reason) if shortfall else ("fine", None)


def measure_drift(reader: VectorReader, index: Any, seed: int) -> tuple[Drift | None, str | None]:
    """Return the index's drift, and why it should be retrained, if it should."""
    dataset = reader.column.dataset
    fit = Fit(1, 1)
    parts = []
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
    centroids = _host.centroids_of(reader.column.dataset, index.name)
    fit = Fit(1, 1)
    if parts := sample_parts(reader, seed):
        each = np.array(fits(reader, parts, reader.on_device(centroids)))
        if (each.max(axis=0) > _UNEVEN * each.min(axis=0)).any():
            fit = against_fresh(reader, parts, centroids, seed)
    return _why_retrain(reader, index, parts, fit)


def _why_retrain(reader: VectorReader, index: Any, parts: list[Array], fit: Fit) -> str | None:
    column = reader.column
    is_readable = not why_unreadable(column, index)
    if is_readable and is_exposed(index) and _has_wrong_codes(reader, index):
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
    if is_readable and _count_other_models(column, index) >= MOST_SEGMENTS:
        return "its segments have so many different models that an update cannot merge them"
    k, suited = partition_counts(column, index)
    if suited >= RESIZED * k:
        return f"the table has grown, and would now have {suited:,} partitions in place of {k:,}"
    return None


def partition_counts(column: VectorColumn, index: Any) -> tuple[int, int]:
    """Return how many partitions an index has, and how many of their size the table would fill."""
    k = len(_host.centroids_of(column.dataset, index.name))
    target = partition_size(index, k) or _host.default_target_size(index.index_type)
    return k, _host.partitions_for(int(column.n_rows * column.vectors_per_row), target)


def _count_other_models(column: VectorColumn, index: Any) -> int:
    """Return how many segments have another model than the largest has."""
    spec = read_spec(column.dataset, index)
    others = (read_spec(column.dataset, index, segment) for segment in index.segments)
    return sum(not other.has_model_of(spec) for other in others)


def _has_wrong_codes(reader: VectorReader, index: Any) -> bool:
    """Encode some rows again. Those that were added last are at the end of a partition.

    Rounding may have led a row to other codes that are as good, so it is the errors that count.
    """
    column = reader.column
    for segment in index.segments:
        spec = read_spec(column.dataset, index, segment)
        storage = Pq(spec, reader.backend)
        for row_ids, codes in pq_codes(column.dataset, segment, _CHECKED_PARTITIONS):
            places = np.unique(np.linspace(0, len(row_ids) - 1, _CHECKED_CODES).astype(int))
            by_id = dict(zip(row_ids[places].tolist(), codes[places], strict=True))
            rows = reader.decode(_host.take_live_rows(column.dataset, row_ids[places], column.name))
            if len(rows.row_ids):
                stored = np.array([by_id[id] for id in rows.row_ids.tolist()])
                (right,) = storage.encode(rows.values, rows.stored, None)
                found, least = (
                    np.linalg.norm(storage.decode(each) - rows.stored, axis=1)
                    for each in (stored, right)
                )
                if (found > _WRONG_CODES * least + least.mean()).any():
                    return True
    return False
