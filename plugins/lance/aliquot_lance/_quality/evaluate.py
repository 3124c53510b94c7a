"""Measuring an index by Lance's own search: its recall, its cost, its balance and its drift."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import check_choice, check_integer
from aliquot_lance import _host
from aliquot_lance._build.options import METRICS
from aliquot_lance._quality.drift import measure_drift
from aliquot_lance._quality.evaluation import Evaluation, OperatingPoint
from aliquot_lance._quality.exact_search import Queries
from aliquot_lance._quality.search import SearchTrials
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.reader import VectorReader

_REFINE_FACTORS = (None, 2, 4, 8, 16, 32, 64, 128)


def evaluate(
    dataset: Any,
    column: str,
    queries: Any = None,
    k: int = 10,
    *,
    nprobes: int | Iterable[int] | None = None,
    refine_factor: int | None = None,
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
    recall stops rising. With `target_recall`, whichever of `nprobes` and `refine_factor` is not
    given is searched for the quickest setting that reaches it.
    """
    registry = registry or aliquot.Registry.default()
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    index = _find_index(vectors)
    metric = check_choice("the index's metric", index.details["metric_type"], METRICS)
    sizes = _host.partition_sizes(vectors.dataset, index.name)
    k, seed, probe_counts = (
        check_integer("k", k, 1),
        check_integer("seed", seed, 0, 2**64 - 1),
        _probe_counts(nprobes, len(sizes)),
    )
    refine_factor = (
        None if refine_factor is None else check_integer("refine_factor", refine_factor, 1)
    )
    if not (target_recall is None or (isinstance(target_recall, Real) and 0 < target_recall <= 1)):
        message = f"target_recall must be above 0 and at most 1, not {target_recall!r}"
        raise aliquot.InvalidValueError(message)

    reader = VectorReader(vectors, registry.backend(device), metric)
    with reader.backend.active():
        with registry.phase("exact search") as phase:
            if queries is None:
                asked = Queries.drawn(reader, check_integer("num_queries", num_queries, 1), seed)
            else:
                asked = Queries.given(reader, queries)
            limits = asked.kth_distances(k, phase.reach)
        unindexed = vectors.dataset.stats.index_stats(index.name)["num_unindexed_rows"]
        trials, points, best = SearchTrials(asked, limits, k, unindexed, registry), [], None
        for probes in probe_counts:
            points.append(trials.at(probes, refine_factor))
            if nprobes is None and _has_levelled(points):
                break
        if target_recall is not None:
            choices = range(1, len(sizes) + 1) if nprobes is None else probe_counts
            factors = _REFINE_FACTORS if refine_factor is None else [refine_factor]
            best = trials.reaching(target_recall, choices, factors, "HNSW" in index.index_type)
        with registry.phase("drift"):
            drift = measure_drift(reader, index.name, seed)
    return Evaluation(
        name=index.name,
        k=k,
        num_queries=len(limits),
        n_rows=vectors.n_rows,
        points=tuple(points),
        target_recall=target_recall,
        recommended=best,
        partition_sizes=sizes,
        drift=drift,
    )


def _find_index(column: VectorColumn) -> Any:
    """Return the description of the index that a search will use."""
    indexes = [index for index in column.dataset.describe_indices() if column.is_indexed_by(index)]
    if not indexes:
        raise aliquot.InvalidValueError(f"column {column.name!r} has no index to evaluate")
    if len(indexes) > 1:
        raise aliquot.InvalidValueError(
            f"column {column.name!r} has the indexes {', '.join(i.name for i in indexes)}, and a "
            "Lance search cannot choose among them; drop all but one"
        )
    if not indexes[0].index_type.startswith("IVF") or not indexes[0].num_rows_indexed:
        raise aliquot.InvalidValueError(f"{indexes[0].name!r} is no IVF index, or is not trained")
    return indexes[0]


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
