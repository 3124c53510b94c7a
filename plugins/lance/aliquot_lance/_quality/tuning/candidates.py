"""Combining what partitions, codes and graphs each miss into the best searches of one index."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot_lance._quality.tuning import cost
from aliquot_lance._quality.tuning.choice import Candidate
from aliquot_lance._quality.tuning.graphs import GraphCurve
from aliquot_lance._quality.tuning.partitions import Partitioning, graph_partition_count
from aliquot_lance._quality.tuning.quantizer import Quantizer
from aliquot_lance._quality.tuning.ranks import Ranks
from aliquot_lance._tables.column import VectorColumn

_REFINE_FACTORS = (None, 2, 3, 5, 8, 12, 20, 32, 50, 100)
_STANDARD_ERRORS = 1.65  # by which a recall must exceed the target, for 95% confidence
_GRID_SIZE = 120  # the number of values of `nprobes` or `ef` tried, evenly on a logarithmic scale
_RECALL_TOLERANCE = (
    1e-3  # where the target is out of reach, a recall this close to the best will do
)


@dataclass(frozen=True)
class Goal:
    """What `tune` was asked for."""

    column: VectorColumn
    metric: str
    k: int
    target_recall: float
    max_bytes: int | None
    seed: int

    def allows(self, quantizer: Quantizer, n_partitions: int, *, has_graph: bool) -> bool:
        """Return whether such an index would fit in `max_bytes`."""
        if not self.max_bytes:
            return True
        size = cost.index_bytes(self.column, quantizer, n_partitions, has_graph=has_graph)
        return size <= self.max_bytes


class _Search(NamedTuple):
    """A setting of Lance's search, and the estimates of what it does."""

    nprobes: int
    refine_factor: int | None
    ef: int | None
    """The width of the search, or `None` if the index has no graph."""
    rows_scanned: float
    recall: float
    low_recall: float
    """The recall less a margin for the number of queries."""


def scan_candidates(
    goal: Goal, quantizer: Quantizer, ranks: Ranks, partitioning: Partitioning
) -> Iterator[Candidate]:
    """Yield the fewest probes that serve at each refine factor, for an index without a graph."""
    n_partitions = partitioning.n_partitions
    probe_counts = np.unique(np.geomspace(1, n_partitions, _GRID_SIZE).round().astype(int))
    is_probed = partitioning.probe_ranks < probe_counts[:, None, None]  # (counts, queries, k)
    for refine_factor, is_kept in _refinements(ranks, goal.k):
        query_recalls = (is_probed & is_kept).mean(axis=2)
        recalls = query_recalls.mean(axis=1)
        margins = _STANDARD_ERRORS * query_recalls.std(axis=1) / len(ranks) ** 0.5
        low_recalls = recalls - margins
        chosen = _first_sufficient(recalls, low_recalls, goal.target_recall)
        nprobes = int(probe_counts[chosen])
        search = _Search(
            nprobes=nprobes,
            refine_factor=refine_factor,
            ef=None,
            rows_scanned=partitioning.rows_scanned[nprobes - 1],
            recall=recalls[chosen],
            low_recall=low_recalls[chosen],
        )
        yield _candidate(goal, quantizer, n_partitions, search)


def graph_candidates(
    goal: Goal, quantizer: Quantizer, ranks: Ranks, curve: GraphCurve
) -> Iterator[Candidate]:
    """Yield the smallest `ef` that serves at each refine factor, with every graph searched."""
    n_partitions = graph_partition_count(goal.column)
    largest_known_ef = curve.ef[-1]
    for refine_factor, is_kept in _refinements(ranks, goal.k):
        min_ef = goal.k * (refine_factor or 1) + 1
        efs = np.ceil(np.geomspace(min_ef, max(largest_known_ef, min_ef), _GRID_SIZE))
        fraction_kept = is_kept.mean()
        recalls = curve.recall_at(efs) * fraction_kept
        low_recalls = curve.low_recall_at(efs) * fraction_kept
        chosen = _first_sufficient(recalls, low_recalls, goal.target_recall)
        ef = efs[chosen]
        # Beyond the curve, the rows scanned are taken to grow in proportion to `ef`.
        extrapolation = max(ef / largest_known_ef, 1)
        search = _Search(
            nprobes=n_partitions,
            refine_factor=refine_factor,
            ef=int(ef),
            rows_scanned=n_partitions * curve.rows_scanned_at(ef) * extrapolation,
            recall=recalls[chosen],
            low_recall=low_recalls[chosen],
        )
        yield _candidate(goal, quantizer, n_partitions, search)


def best_of(candidates: Iterable[Candidate], slack: float = 1) -> Candidate:
    """Return the smallest index that reaches the target within `slack` times the shortest time.

    If none reaches the target, those with about the highest recall are compared instead.
    """
    candidates = list(candidates)
    eligible = [each for each in candidates if each.reaches_target]
    if not eligible:
        min_recall = max(each.recall for each in candidates) - _RECALL_TOLERANCE
        eligible = [each for each in candidates if each.recall >= min_recall]
    max_milliseconds = slack * min(each.milliseconds for each in eligible)
    quick = [each for each in eligible if each.milliseconds <= max_milliseconds]
    return min(quick, key=lambda each: (each.index_bytes, each.milliseconds))


def _refinements(ranks: Ranks, k: int) -> Iterator[tuple[int | None, NDArray[np.bool_]]]:
    """Yield each refine factor that could help, with a mask of the true neighbours it keeps."""
    for refine_factor in _REFINE_FACTORS:
        is_kept = ranks < k * (refine_factor or 1)
        yield refine_factor, is_kept
        if is_kept.all():
            return


def _first_sufficient(
    recalls: NDArray[np.float64], low_recalls: NDArray[np.float64], target: float
) -> int:
    """Return the position of the first setting that reaches the target, or else the best recall."""
    is_sufficient = low_recalls >= target
    if not is_sufficient.any():
        is_sufficient = recalls >= recalls.max() - _RECALL_TOLERANCE
    return int(np.argmax(is_sufficient))


def _candidate(goal: Goal, quantizer: Quantizer, n_partitions: int, search: _Search) -> Candidate:
    column = goal.column
    has_graph = search.ef is not None
    build_options = {
        "index_type": f"IVF_HNSW_{quantizer.kind}" if has_graph else f"IVF_{quantizer.kind}",
        "metric": goal.metric,
        "num_partitions": n_partitions,
        "num_bits": quantizer.num_bits,
        "num_sub_vectors": quantizer.num_sub_vectors,
        "seed": goal.seed or None,
    }
    search_options = {
        "nprobes": search.nprobes,
        "refine_factor": search.refine_factor,
        "ef": search.ef,
    }
    milliseconds = cost.milliseconds(
        quantizer,
        has_graph=has_graph,
        dim=column.dim / 4 if column.binary else column.dim,  # four bytes count as one float
        n_partitions=n_partitions,
        nprobes=search.nprobes,
        rows_scanned=search.rows_scanned,
        rows_refined=goal.k * (search.refine_factor or 0),
    )
    return Candidate(
        build=_without_none(build_options),
        search=_without_none(search_options),
        recall=float(search.recall),
        milliseconds=milliseconds,
        index_bytes=cost.index_bytes(column, quantizer, n_partitions, has_graph=has_graph),
        reaches_target=bool(search.low_recall >= goal.target_recall),
    )


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
