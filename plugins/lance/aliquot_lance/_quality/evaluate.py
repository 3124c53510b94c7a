"""Measuring an index by Lance's own search: its recall, its cost, its balance and its drift."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_choice, check_integer
from aliquot_lance import _host
from aliquot_lance._build.options import METRICS
from aliquot_lance._quality.evaluation import Evaluation, OperatingPoint
from aliquot_lance._quality.exact_search import Queries, is_among
from aliquot_lance._quality.search import IndexRows, SearchTrials
from aliquot_lance._quality.verdict import MOST_SEGMENTS, judge
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import coverage, find_index, require_trained
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import check_filter

_REFINE_FACTORS = (None, 2, 4, 8, 16, 32, 64, 128)


def evaluate(
    dataset: Any,
    column: str,
    queries: Any = None,
    k: int = 10,
    *,
    nprobes: int | Iterable[int] | None = None,
    refine_factor: int | None = None,
    ef: int | Iterable[int] | None = None,
    filter: Any = None,
    target_recall: float | None = None,
    num_queries: int = 1000,
    seed: int = 0,
    device: str | Backend = "auto",
    storage_options: dict[str, str] | None = None,
    registry: aliquot.Registry | None = None,
) -> Evaluation:
    """Search the column's IVF index, and compare the answers with the exact `k` nearest rows.

    `queries` is an `(n, dim)` array, or for multivectors a list of such. Without it, `num_queries`
    rows of the column are drawn, and each is left out of its own answer. A row as near as the true
    `k`-th counts as right, so duplicates cost no recall. By default `nprobes` doubles from 1 until
    recall stops rising. With `target_recall`, whichever of `nprobes`, `refine_factor` and a graph's
    `ef` is not given is searched for the quickest setting that reaches it. With a `filter`, in SQL
    or as a pyarrow expression, only the rows that pass are answers, as with Lance's `prefilter`.
    """
    registry = registry or aliquot.Registry.default()
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    require_trained(index := find_index(vectors, "evaluate"))
    metric = check_choice("the index's metric", index.details["metric_type"], METRICS)
    unindexed, is_graph = coverage(vectors, index)[1], "HNSW" in index.index_type
    sizes, deleted = _live_sizes(vectors, index, unindexed)
    k, seed, probe_counts = (
        check_integer("k", k, 1),
        check_integer("seed", seed, 0, 2**64 - 1),
        _probe_counts(nprobes, len(sizes)),
    )
    refine_factor = (
        None if refine_factor is None else check_integer("refine_factor", refine_factor, 1)
    )
    widths, filter = _widths(ef, k, is_graph), check_filter(vectors.dataset, filter)
    if target_recall is not None:
        check_target(target_recall)

    reader = VectorReader(vectors, registry.backend(device), metric)
    with reader.backend.active():
        with registry.phase("exact search") as phase:
            if queries is None:
                asked = Queries.drawn(reader, check_integer("num_queries", num_queries, 1), seed)
            else:
                asked = Queries.given(reader, queries)
            asked = replace(asked, filter=filter)
            limits = asked.kth_distances(k, phase.reach)
        rows = IndexRows(unindexed.n_rows, float(sizes.sum() / max(sizes.sum() + deleted, 1)))
        trials, points, found = SearchTrials(asked, limits, k, registry, rows), [], []
        for trials.ef in widths:
            curve = []
            for probes in probe_counts:
                curve.append(trials.at(probes, refine_factor))
                if nprobes is None and _has_levelled(curve):
                    break
            points += curve
            if target_recall is not None:
                choices = range(1, len(sizes) + 1) if nprobes is None else probe_counts
                factors = _REFINE_FACTORS if refine_factor is None else [refine_factor]
                if best := trials.reaching(target_recall, choices, factors, is_graph):
                    found.append(
                        trials.narrowed(target_recall, best) if is_graph and ef is None else best
                    )
        with registry.phase("drift"):
            drift, why_retrain = judge(reader, index, seed)
    if deleted > vectors.n_rows:
        why_retrain = why_retrain or "most rows of the index are deleted, and searches pass them by"
    why_update = _why_update(index, unindexed.n_rows)
    return Evaluation(
        name=index.name,
        k=k,
        num_queries=len(limits),
        n_rows=vectors.n_rows,
        points=tuple(points),
        target_recall=target_recall,
        recommended=min(found, key=lambda point: point.milliseconds, default=None),
        partition_sizes=sizes,
        drift=drift,
        rows_unindexed=unindexed.n_rows,
        rows_deleted=deleted,
        verdict="retrain" if why_retrain else "update" if why_update else "fine",
        reason=why_retrain or why_update,
    )


def check_target(recall: object) -> float:
    if not (isinstance(recall, Real) and 0 < float(recall) <= 1):
        raise aliquot.InvalidValueError(
            f"target_recall must be above 0 and at most 1, not {recall!r}"
        )
    return float(recall)


def _why_update(index: Any, unindexed: int) -> str | None:
    if unindexed:
        return f"every search scans the {unindexed:,} rows that are not yet indexed"
    if len(index.segments) > MOST_SEGMENTS:
        return f"every search reads {len(index.segments):,} segments"
    return None


def _live_sizes(column: VectorColumn, index: Any, unindexed: VectorColumn) -> tuple[Any, int]:
    """Return the live vectors in each partition, and how many others the index has."""
    dataset, sizes = column.dataset, _host.partition_sizes(column.dataset, index.name)
    skipped = set(unindexed.fragment_ids or ())
    covered = [part for part in column.fragments if part.fragment_id not in skipped]
    if not column.multivector and sizes.sum() == column.n_rows - unindexed.n_rows:
        return sizes, 0
    ids = _host.row_ids(dataset, parts=covered) if covered else np.empty(0, np.uint64)
    each = (_host.indexed_ids(dataset, index.name, part) for part in range(len(sizes)))
    live = np.array([is_among(held, ids).sum() for held in each], np.int64)
    return live, int(sizes.sum() - live.sum())


def _widths(ef: int | Iterable[int] | None, k: int, is_graph: bool) -> list[int | None]:
    if ef is None:
        return [None]
    if not is_graph:
        raise aliquot.InvalidValueError(
            "ef is the width of a search in a graph; this index has none"
        )
    if not (
        asked := {check_integer("ef", n, k) for n in (ef if isinstance(ef, Iterable) else [ef])}
    ):
        raise aliquot.InvalidValueError("ef is empty")
    return [*sorted(asked)]


def _probe_counts(nprobes: int | Iterable[int] | None, partitions: int) -> list[int]:
    if nprobes is None:
        nprobes = [2**power for power in range(partitions.bit_length() + 1)]
    asked = nprobes if isinstance(nprobes, Iterable) else [nprobes]
    if not (
        probe_counts := sorted({min(check_integer("nprobes", n, 1), partitions) for n in asked})
    ):
        raise aliquot.InvalidValueError("nprobes is empty")
    return probe_counts


def _has_levelled(points: list[OperatingPoint]) -> bool:
    """Return whether four times the probes have bought next to no recall."""
    return points[-1].recall == 1 or (
        len(points) > 2 and points[-1].recall - points[-3].recall < 0.002
    )
