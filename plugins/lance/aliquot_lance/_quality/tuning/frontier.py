"""Estimating the frontier from samples: the best index and search for each quantizer."""

import math
from collections.abc import Callable
from typing import Any

import aliquot
from aliquot._plumbing import temporary_folder
from aliquot_lance._build.train import train
from aliquot_lance._quality.tuning import cost
from aliquot_lance._quality.tuning.candidates import (
    Goal,
    best_of,
    graph_candidates,
    scan_candidates,
)
from aliquot_lance._quality.tuning.choice import Candidate
from aliquot_lance._quality.tuning.graphs import estimate_graph_curve
from aliquot_lance._quality.tuning.neighbours import Neighbours
from aliquot_lance._quality.tuning.partitions import (
    Partitioning,
    each_size_has_its_own_count,
    graph_partition_count,
    partition_counts_to_try,
)
from aliquot_lance._quality.tuning.quantizer import FLAT, Quantizer
from aliquot_lance._quality.tuning.ranks import (
    Ranks,
    exact_ranks,
    train_quantizer,
    true_neighbour_ranks,
)
from aliquot_lance._tables.reader import VectorReader


def estimate_frontier(
    goal: Goal,
    neighbours: Neighbours,
    reader: VectorReader,
    quantizers: list[Quantizer],
    registry: aliquot.Registry,
) -> list[Candidate]:
    """Return the best candidate for each quantizer without a graph, and for some with one."""
    with registry.phase("partitions") as phase:
        partitionings = _train_partitionings(goal, neighbours, reader, phase.reach)

    frontier = []
    ranks = {}
    with registry.phase("codes") as phase:
        for quantizer in quantizers:
            best, ranks[quantizer] = _best_scan(goal, neighbours, reader, quantizer, partitionings)
            frontier.append(best)
            phase.reach(len(frontier) / len(quantizers))

    graph_quantizers = _quantizers_for_graphs(goal, neighbours, quantizers)
    if graph_quantizers:
        rows_per_graph = goal.column.n_rows // graph_partition_count(goal.column)
        with registry.phase("graphs"), temporary_folder() as folder:
            curve = estimate_graph_curve(
                neighbours, reader, rows_per_graph, goal.target_recall, goal.seed, folder
            )
        for quantizer in graph_quantizers:
            frontier.append(best_of(graph_candidates(goal, quantizer, ranks[quantizer], curve)))
    return frontier


def _train_partitionings(
    goal: Goal, neighbours: Neighbours, reader: VectorReader, progress: Callable[[float], None]
) -> list[Partitioning]:
    """Train ever more centroids, until ranking them would take longer than a whole search."""
    column = goal.column
    options: Any = {
        "metric": goal.metric,
        "seed": goal.seed,
        "device": reader.backend,
        "registry": aliquot.Registry(),
    }
    counts = partition_counts_to_try(column)
    partitionings = []
    best_milliseconds = math.inf
    for count in counts:
        if cost.min_milliseconds(count) > best_milliseconds:
            break
        # These are the very centroids that the build will train.
        model = train(column.dataset, column.name, "IVF_FLAT", num_partitions=count, **options)
        partitioning = Partitioning.of(neighbours, model.centroids, reader)
        partitionings.append(partitioning)
        # FLAT gains the most from more partitions, so its time decides whether to go on.
        best_flat = best_of(scan_candidates(goal, FLAT, exact_ranks(neighbours), partitioning))
        best_milliseconds = min(best_milliseconds, best_flat.milliseconds)
        progress(len(partitionings) / len(counts))
    return partitionings


def _best_scan(
    goal: Goal,
    neighbours: Neighbours,
    reader: VectorReader,
    quantizer: Quantizer,
    partitionings: list[Partitioning],
) -> tuple[Candidate, Ranks]:
    """Return a quantizer's best candidate without a graph, and its ranks with the fewest centroids.

    The fewest centroids leave the largest residuals to encode, so their ranks stand in for those of
    every partitioning. But RQ makes similar errors on rows that are close together, so chance
    matters, and RQ's best candidate is judged again with its own centroids.
    """
    allowed = {
        partitioning.n_partitions: partitioning
        for partitioning in partitionings
        if goal.allows(quantizer, partitioning.n_partitions, has_graph=False)
    }

    def measure_ranks(n_partitions: int) -> Ranks:
        centroids = allowed[n_partitions].centroids
        spec = train_quantizer(quantizer, centroids, neighbours, reader, goal.seed)
        return true_neighbour_ranks(neighbours, spec, reader.backend)

    fewest = min(allowed)
    measured = {fewest: measure_ranks(fewest)}
    while True:
        candidates: list[Candidate] = []
        for n_partitions, partitioning in allowed.items():
            ranks = measured.get(n_partitions, measured[fewest])
            candidates += scan_candidates(goal, quantizer, ranks, partitioning)
        best = best_of(candidates)
        best_count = best.build["num_partitions"]
        if quantizer.kind != "RQ" or best_count in measured:
            return best, measured[fewest]
        measured[best_count] = measure_ranks(best_count)


def _quantizers_for_graphs(
    goal: Goal, neighbours: Neighbours, quantizers: list[Quantizer]
) -> list[Quantizer]:
    """Return the quantizers to try with a graph. On a small table there are none."""
    n_spare_rows = len(neighbours.sample_positions) - len(neighbours.queries)
    if n_spare_rows <= 8 * goal.k or not each_size_has_its_own_count(goal.column):
        return []
    n_partitions = graph_partition_count(goal.column)
    return [
        quantizer
        for quantizer in quantizers
        if quantizer.kind in cost.GRAPH_KINDS
        and goal.allows(quantizer, n_partitions, has_graph=True)
    ]
