"""Measuring an index by Lance's own search: its recall, its cost, its balance and its drift."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_choice, check_integer
from aliquot_lance._build.options import METRICS
from aliquot_lance._quality.evaluation import Evaluation, OperatingPoint
from aliquot_lance._quality.history import replaced_version
from aliquot_lance._quality.search import Exam
from aliquot_lance._quality.sweep import Sweep
from aliquot_lance._quality.verdict import MOST_SEGMENTS, judge_recall, measure_drift, verdict_of
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import IndexRows, find_index, metric_of, require_trained
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import check_filter


def evaluate(
    dataset: Any,
    column: str,
    queries: Any = None,
    k: int = 10,
    *,
    nprobes: int | Iterable[int] | None = None,
    search_effort: float | Iterable[float] | None = None,
    refine_factor: int | None = None,
    ef: int | Iterable[int] | None = None,
    filter: Any = None,
    target_recall: float | None = None,
    compare: bool = False,
    num_queries: int = 1000,
    seed: int = 0,
    device: str | Backend = "auto",
    storage_options: dict[str, str] | None = None,
    registry: aliquot.Registry | None = None,
) -> Evaluation:
    """Search the column's IVF index, and compare the answers with the exact `k` nearest rows.

    It starts with Lance's default search. With `compare`, it runs that on the index that this one
    replaced too. Then `nprobes` doubles from 1 until recall stops rising, unless that or
    `search_effort` is given. With `target_recall`, whichever of `nprobes`, `refine_factor` and a
    graph's `ef` is not given is searched for the quickest setting that reaches it.

    `queries` is an `(n, dim)` array, or for multivectors a list of such. Without it, `num_queries`
    rows of the column are drawn, and each is left out of its own answer. A row as near as the true
    `k`-th counts as right, so duplicates cost no recall. With a `filter`, in SQL or as a pyarrow
    expression, only the rows that pass are answers, as with Lance's `prefilter`.
    """
    registry = registry or aliquot.Registry.default()
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    require_trained(index := find_index(vectors, "evaluate"))
    metric = check_choice("the index's metric", metric_of(index), METRICS)
    reader = VectorReader(vectors, registry.backend(device), metric)
    exam = Exam(
        queries=queries,
        num_queries=check_integer("num_queries", num_queries, 1),
        k=check_integer("k", k, 1),
        filter=check_filter(vectors.dataset, filter),
        seed=check_integer("seed", seed, 0, 2**64 - 1),
        registry=registry,
    )
    rows = IndexRows.of(vectors, index)
    sweep = Sweep.checked(index, len(rows.sizes), exam.k, nprobes, search_effort, refine_factor, ef)
    if target_recall is not None:
        check_target(target_recall)
    earlier = _replaced_column(vectors, index) if compare else None

    with reader.backend.active():
        trials = exam.trials(reader, rows)
        default = trials.at_effort(None, None)
        replaced = _default_search(exam, replace(reader, column=earlier)) if earlier else None
        points, recommended = sweep.run(trials, target_recall)
        shortfall = judge_recall(trials, default, points if sweep.is_users else [], len(rows.sizes))
        with registry.phase("drift"):
            drift, why_retrain = measure_drift(reader, index, seed)
    if rows.deleted > vectors.n_rows:
        why_retrain = why_retrain or "most rows of the index are deleted, and searches pass them by"
    verdict, reason = verdict_of(shortfall, why_retrain, _why_update(index, rows.unindexed))
    return Evaluation(
        name=index.name,
        k=exam.k,
        num_queries=trials.n_queries,
        n_rows=vectors.n_rows,
        default=default,
        replaced=replaced,
        points=tuple(points),
        target_recall=target_recall,
        recommended=recommended,
        partition_sizes=rows.sizes,
        drift=drift,
        rows_unindexed=rows.unindexed,
        rows_deleted=rows.deleted,
        verdict=verdict,
        reason=reason,
    )


def _replaced_column(column: VectorColumn, index: Any) -> VectorColumn:
    """Return the column as it was under the index that this one replaced."""
    if (version := replaced_version(column.dataset, index)) is None:
        raise aliquot.InvalidValueError(
            f"there is nothing to compare {index.name!r} with: no version that the dataset keeps "
            f"has another index of {column.name!r}"
        )
    return VectorColumn.find(column.dataset.checkout_version(version), column.name)


def _default_search(exam: Exam, reader: VectorReader) -> OperatingPoint:
    index = find_index(reader.column, "evaluate")
    rows = IndexRows.of(reader.column, index)
    return exam.trials(replace(reader, metric=metric_of(index)), rows).at_effort(None, None)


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
