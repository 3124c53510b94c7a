"""Measuring an index by Lance's own search: its recall, its cost, its balance and its drift."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_choice, check_integer
from aliquot_lance._build.options import METRICS
from aliquot_lance._quality.evaluation import Evaluation, OperatingPoint
from aliquot_lance._quality.history import replaced_version
from aliquot_lance._quality.retraining import measure_drift
from aliquot_lance._quality.search import Workload
from aliquot_lance._quality.sweep import Sweep
from aliquot_lance._quality.verdict import check_recall, verdict_of, why_update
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

    Lance's default search is measured first. With `compare`, it is also measured on the index that
    this one replaced. Then `nprobes` doubles from 1 until recall stops rising, unless `nprobes` or
    `search_effort` is given. With `target_recall`, those of `nprobes`, `refine_factor` and a
    graph's `ef` that are not given are varied, to find the quickest setting that reaches it.

    `queries` is an `(n, dim)` array, or for multivectors a list of such arrays. Without it,
    `num_queries` rows of the column are drawn, and each is left out of its own answer. A row as
    near as the true `k`-th counts as right, so duplicates cost no recall. With a `filter`, in SQL
    or as a pyarrow expression, only the rows that pass are answers, as with Lance's `prefilter`.
    """
    registry = registry or aliquot.Registry.default()
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    index = find_index(vectors, "evaluate")
    require_trained(index)
    metric = check_choice("the index's metric", metric_of(index), METRICS)
    reader = VectorReader(vectors, registry.backend(device), metric)
    workload = Workload(
        queries=queries,
        num_queries=check_integer("num_queries", num_queries, 1),
        k=check_integer("k", k, 1),
        filter=check_filter(vectors.dataset, filter),
        seed=check_integer("seed", seed, 0, 2**64 - 1),
        registry=registry,
    )
    rows = IndexRows.of(vectors, index)
    n_partitions = len(rows.sizes)
    sweep = Sweep.checked(
        index,
        n_partitions,
        workload.k,
        nprobes=nprobes,
        search_effort=search_effort,
        refine_factor=refine_factor,
        ef=ef,
    )
    if target_recall is not None:
        check_target(target_recall)
    earlier_column = _column_under_replaced_index(vectors, index) if compare else None

    with reader.backend.active():
        trials = workload.prepare_trials(reader, rows)
        default = trials.at_default()
        replaced = None
        if earlier_column is not None:
            replaced = _measure_default_search(workload, earlier_column, reader.backend)
        points, recommended = sweep.run(trials, target_recall)
        user_points = points if sweep.has_user_settings else []
        low_recall = check_recall(trials, default, user_points, n_partitions)
        with registry.phase("drift"):
            drift, retrain_reason = measure_drift(reader, index, seed)

    if retrain_reason is None and rows.deleted > vectors.n_rows:
        retrain_reason = "most rows of the index are deleted, and searches have to skip them"
    verdict, reason = verdict_of(low_recall, retrain_reason, why_update(index, rows.unindexed))
    return Evaluation(
        name=index.name,
        k=workload.k,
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


def check_target(recall: object) -> float:
    """Return a `target_recall` as a float, or raise an error if it is out of range."""
    if not (isinstance(recall, Real) and 0 < float(recall) <= 1):
        raise aliquot.InvalidValueError(
            f"target_recall must be above 0 and at most 1, not {recall!r}"
        )
    return float(recall)


def _column_under_replaced_index(column: VectorColumn, index: Any) -> VectorColumn:
    """Return the column in the last version that has the index which `index` replaced."""
    version = replaced_version(column.dataset, index)
    if version is None:
        raise aliquot.InvalidValueError(
            f"there is nothing to compare {index.name!r} with: no version that the dataset keeps "
            f"has another index of {column.name!r}"
        )
    return VectorColumn.find(column.dataset.checkout_version(version), column.name)


def _measure_default_search(
    workload: Workload, column: VectorColumn, backend: Backend
) -> OperatingPoint:
    """Measure Lance's default search of the column's index, under that index's own metric."""
    index = find_index(column, "evaluate")
    reader = VectorReader(column, backend, metric_of(index))
    trials = workload.prepare_trials(reader, IndexRows.of(column, index))
    return trials.at_default()
