"""`tune`: check the request, estimate candidates from samples, and confirm the best of them."""

import shlex
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._plumbing import as_bytes
from aliquot.hosts import check_integer
from aliquot_lance._build.check import check_metric
from aliquot_lance._build.sample import why_unsearchable
from aliquot_lance._quality.evaluate import check_target
from aliquot_lance._quality.exact_search import too_few_rows
from aliquot_lance._quality.queries import Queries
from aliquot_lance._quality.search import Workload
from aliquot_lance._quality.tuning import cost
from aliquot_lance._quality.tuning.candidates import Goal
from aliquot_lance._quality.tuning.choice import Candidate, Choice, describe_missed_target
from aliquot_lance._quality.tuning.confirm import confirm_best
from aliquot_lance._quality.tuning.frontier import estimate_frontier
from aliquot_lance._quality.tuning.neighbours import Neighbours, find_neighbours
from aliquot_lance._quality.tuning.partitions import partition_counts_to_try
from aliquot_lance._quality.tuning.quantizer import Quantizer, quantizers_for
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import metric_of, vector_indexes
from aliquot_lance._tables.reader import VectorReader

_MAX_QUERIES = 10_000
_MAX_K = 1000


def tune(
    dataset: Any,
    column: str,
    *,
    metric: str | None = None,
    target_recall: float = 0.95,
    queries: Any = None,
    k: int = 10,
    max_bytes: int | str | None = None,
    num_queries: int = 1000,
    seed: int = 0,
    storage_options: dict[str, str] | None = None,
    registry: aliquot.Registry | None = None,
) -> Choice:
    """Choose an index for `column`, and its search, that find `target_recall` of the `k` nearest.

    Each type of index is estimated from samples. The best is then built in the temporary directory,
    where Lance searches it. The table is never changed. By default, `metric` is the metric of the
    column's index.

    `queries` is an `(n, dim)` array of real queries. Without it, `num_queries` rows are drawn, and
    each is left out of its own answer. `max_bytes`, such as `"2GB"`, bounds the size of the index.
    If the target is out of reach, a warning says so, and the choice is the best that can be had.
    """
    registry = registry or aliquot.Registry.default()
    target_recall = check_target(target_recall)
    k = check_integer("k", k, 1, _MAX_K)
    seed = check_integer("seed", seed, 0, 2**64 - 2)  # `seed + 1` is used as a seed too
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    if vectors.multivector:
        raise aliquot.InvalidValueError(
            "tune does not take multivectors; build an index, and measure it with evaluate"
        )
    if vectors.n_rows <= k:
        raise too_few_rows(k)
    goal = Goal(
        column=vectors,
        metric=check_metric(metric or _indexed_metric(vectors), "IVF_FLAT", vectors),
        k=k,
        target_recall=target_recall,
        max_bytes=None if max_bytes is None else as_bytes(max_bytes),
        seed=seed,
    )
    quantizers = _quantizers_that_fit(goal)
    reader = VectorReader(vectors, registry.backend("cpu"), goal.metric)
    workload = Workload(
        queries=None if queries is None else _thin_queries(queries, reader),
        num_queries=check_integer("num_queries", num_queries, 1, _MAX_QUERIES),
        k=k,
        filter=None,
        seed=seed + 1,
        registry=registry,
    )

    with registry.phase("exact search") as phase:
        neighbours = find_neighbours(workload.queries_for(reader), k, seed, phase.reach)
    quantizers = _searchable_quantizers(quantizers, neighbours, goal.metric)
    # The warnings of trial builds are not about any index of the user's.
    with warnings.catch_warnings(action="ignore", category=aliquot.AliquotWarning):
        frontier = estimate_frontier(goal, neighbours, reader, quantizers, registry)
        best, frontier = confirm_best(frontier, reader, workload, target_recall)

    choice = Choice(
        **vars(best),
        target_recall=target_recall,
        k=k,
        num_queries=len(neighbours.queries),
        held_out=queries is None,
        max_bytes=goal.max_bytes,
        command=_build_command(vectors, best),
        frontier=tuple(sorted(frontier, key=lambda candidate: candidate.index_bytes)),
    )
    if not choice.reaches_target:
        warnings.warn(describe_missed_target(choice), aliquot.AliquotWarning, stacklevel=2)
    return choice


def _indexed_metric(column: VectorColumn) -> str | None:
    """Return the metric of the column's indexes, or `None` if it has no index."""
    indexes = [index for _, index in vector_indexes(column.dataset) if column.is_indexed_by(index)]
    metrics = sorted({metric_of(index) for index in indexes})
    if len(metrics) > 1:
        named = " and ".join(metrics)
        raise aliquot.InvalidValueError(f"{column.name!r} has indexes under {named}; give metric=")
    return metrics[0] if metrics else None


def _thin_queries(queries: Any, reader: VectorReader) -> NDArray[Any]:
    """Check the user's queries, and thin them evenly if there are over `_MAX_QUERIES`."""
    given = Queries.given(reader, queries)
    step = len(given.vectors) // (_MAX_QUERIES + 1) + 1
    return np.array([given.for_lance(query) for query in given.vectors[::step]])


def _quantizers_that_fit(goal: Goal) -> list[Quantizer]:
    """Return the quantizers that fit in `max_bytes`. Of PQ's sizes, only the largest is kept."""
    column = goal.column
    quantizers = quantizers_for(column)
    n_partitions = min(partition_counts_to_try(column))
    fitting = [each for each in quantizers if goal.allows(each, n_partitions, has_graph=False)]
    if not fitting:
        sizes = (
            cost.index_bytes(column, each, n_partitions, has_graph=False) for each in quantizers
        )
        raise aliquot.InvalidValueError(
            f"no index fits in max_bytes={goal.max_bytes:,}; "
            f"the smallest takes {min(sizes):,} bytes"
        )
    pq_sizes = [each for each in fitting if each.kind == "PQ"]
    others = [each for each in fitting if each.kind != "PQ"]
    return others + pq_sizes[-1:]


def _searchable_quantizers(
    quantizers: list[Quantizer], neighbours: Neighbours, metric: str
) -> list[Quantizer]:
    """Leave out the types that a build would refuse because Lance cannot search such vectors.

    The build draws other rows, so for a margin those that are checked here are a fifth shorter.
    """
    rows = 0.8 * neighbours.sample(1024)
    reasons = [why_unsearchable(rows, f"IVF_{each.kind}", metric) for each in quantizers]
    if all(reasons):
        raise aliquot.InvalidValueError(reasons[0])
    return [each for each, reason in zip(quantizers, reasons, strict=True) if not reason]


def _build_command(column: VectorColumn, candidate: Candidate) -> str:
    """Return the shell command that builds the index, in place of any that the column has."""
    flags = []
    for name, value in candidate.build.items():
        flag = name.replace("_", "-")
        flags.append(f"--{flag}={value}")
    existing = [index for index in column.dataset.describe_indices() if column.is_indexed_by(index)]
    if existing:
        flags += ["--replace", f"--name={existing[0].name}"]
    uri, _, _ = column.dataset.uri.partition("?")
    return shlex.join(["aliquot", "index", *flags, "--", uri, column.name])
