"""The steps of tuning."""

import shlex
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import aliquot
from aliquot._indexes import fit_shaping
from aliquot.hosts import check_integer, temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.check import check_metric
from aliquot_lance._build.sample import why_unsearchable
from aliquot_lance._build.sq_range import sq_range
from aliquot_lance._build.train import train
from aliquot_lance._quality.evaluate import check_target
from aliquot_lance._quality.exact_search import Queries
from aliquot_lance._quality.search import Exam
from aliquot_lance._quality.tuning import cost
from aliquot_lance._quality.tuning.candidates import Goal, Partitions, best_of, graph_partitions
from aliquot_lance._quality.tuning.choice import Candidate, Choice, shortfall
from aliquot_lance._quality.tuning.codes import Codes, ranks_of_true
from aliquot_lance._quality.tuning.confirm import confirmed
from aliquot_lance._quality.tuning.graphs import graph_curve
from aliquot_lance._quality.tuning.neighbours import Neighbours, find_neighbours
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import metric_of, vector_indexes
from aliquot_lance._tables.reader import VectorReader

_PARTITION_ROWS = (4096, 1024, 256)
_RQ_BITS = (1, 3, 5, 8)
_PQ_ROWS = 16_384
_MOST_QUERIES, _MOST_K = 10_000, 1000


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

    It weighs each type from samples. Then it builds the best in the temporary directory, and has
    Lance search that. The table is never changed. `metric` is by default that of the column's
    index.

    `queries` is an `(n, dim)` array of real ones. Without it, `num_queries` rows are drawn, and
    each is left out of its own answer. `max_bytes`, such as `"2GB"`, bounds the size of the index.
    If the target is out of reach, a warning says so, and the choice is the best that can be had.
    """
    registry, target = registry or aliquot.Registry.default(), check_target(target_recall)
    k, seed = check_integer("k", k, 1, _MOST_K), check_integer("seed", seed, 0, 2**64 - 2)
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    if vectors.multivector:
        raise aliquot.InvalidValueError("tune cannot weigh multivectors; build, and then evaluate")
    if vectors.n_rows <= k:
        raise aliquot.InvalidValueError(f"k={k} is more than the rows that could be an answer")
    metric = check_metric(metric or _indexed_metric(vectors), "IVF_FLAT", vectors)
    goal = Goal(vectors, metric, k, target, seed)
    budget = None if max_bytes is None else aliquot.sources.as_bytes(max_bytes)
    weighed = _codes_within(goal, budget)
    reader = VectorReader(vectors, registry.backend("cpu"), goal.metric)

    if queries is not None:
        given = Queries.given(reader, queries)
        thinned = given.each[:: len(given.each) // (_MOST_QUERIES + 1) + 1]
        queries = np.array([given.for_lance(query) for query in thinned])
    num_queries = check_integer("num_queries", num_queries, 1, _MOST_QUERIES)
    exam = Exam(queries, num_queries, k, None, seed + 1, registry)

    with registry.phase("exact search") as phase:
        near = find_neighbours(exam.asked(reader), k, seed, phase.reach)
    weighed = _searchable(weighed, near, goal.metric)
    with warnings.catch_warnings(action="ignore", category=aliquot.AliquotWarning):  # a build's own
        found = [*_candidates(goal, near, reader, weighed, budget or np.inf, registry)]
        best, found = confirmed(found, reader, exam, target)
    choice = Choice(
        **vars(best),
        target_recall=target,
        k=k,
        num_queries=len(near.queries),
        held_out=queries is None,
        max_bytes=budget,
        command=_command(vectors, best),
        frontier=tuple(sorted(found, key=lambda each: each.index_bytes)),
    )
    if not choice.reaches_target:
        warnings.warn(shortfall(choice), aliquot.AliquotWarning, stacklevel=2)
    return choice


def _indexed_metric(column: VectorColumn) -> str | None:
    metrics = {
        metric_of(index)
        for _, index in vector_indexes(column.dataset)
        if column.is_indexed_by(index)
    }
    if len(metrics) > 1:
        named = " and ".join(sorted(metrics))
        raise aliquot.InvalidValueError(f"{column.name!r} has indexes under {named}; give metric=")
    return min(metrics, default=None)


def _command(column: VectorColumn, choice: Candidate) -> str:
    """Return the shell's command that builds the index, in place of any that the column has."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in choice.build.items()]
    for index in column.dataset.describe_indices():
        if column.is_indexed_by(index) and "--replace" not in flags:
            flags += ["--replace", f"--name={index.name}"]
    return shlex.join(
        ["aliquot", "index", *flags, "--", column.dataset.uri.partition("?")[0], column.name]
    )


def _codes_within(goal: Goal, budget: int | None) -> list[Codes]:
    """Return the quantizers to weigh. PQ has its default size, or else the largest that fits."""
    column, every = goal.column, [Codes("FLAT")]
    if not column.binary:
        every += [Codes("SQ"), *(Codes("RQ", bits) for bits in _RQ_BITS if column.dim % 8 == 0)]
        sizes = [m for m in range(1, column.dim + 1) if column.dim % m == 0]
        most = next(m for m in sizes if 8 * m >= column.dim)
        every += [Codes("PQ", None, m) for m in sizes if m <= most and column.n_rows >= 1024]
    size = {codes: goal.size(codes, False, _partition_counts(column)[0]) for codes in every}
    if not (fitting := [codes for codes in every if size[codes] <= (budget or np.inf)]):
        raise aliquot.InvalidValueError(
            f"no index fits in max_bytes={budget:,}; the least is {min(size.values()):,} bytes"
        )
    return [c for c in fitting if c.kind != "PQ"] + [c for c in fitting if c.kind == "PQ"][-1:]


def _searchable(weighed: list[Codes], near: Neighbours, metric: str) -> list[Codes]:
    """Leave out the types that a build would refuse, if it drew rows a fifth shorter."""
    some = near.rows[near.sampled[:1024]]
    reasons = [why_unsearchable(0.8 * some, f"IVF_{codes.kind}", metric) for codes in weighed]
    if all(reasons):
        raise aliquot.InvalidValueError(reasons[0])
    return [codes for codes, reason in zip(weighed, reasons, strict=True) if not reason]


def _partition_counts(column: VectorColumn) -> list[int]:
    return sorted({_host.partitions_for(column.n_rows, rows) for rows in _PARTITION_ROWS})


def _candidates(
    goal: Goal,
    near: Neighbours,
    reader: VectorReader,
    weighed: list[Codes],
    budget: float,
    registry: aliquot.Registry,
) -> Iterator[Candidate]:
    """Yield the best search of each type and size of codes."""
    column, ranks = goal.column, {}
    with registry.phase("partitions") as phase:
        layouts = _partitionings(goal, near, reader, phase.reach)
    with registry.phase("codes") as phase:
        for codes in weighed:
            fitting = [p for p in layouts if goal.size(codes, False, len(p.centroids)) <= budget]
            best, ranks[codes] = _best_scan(goal, near, reader, codes, fitting)
            yield best
            phase.reach(len(ranks) / len(weighed))
    n_parts = graph_partitions(column)
    graphs = [
        c for c in weighed if c.kind in cost.GRAPH_CODES and goal.size(c, True, n_parts) <= budget
    ]
    is_small = len(_partition_counts(column)) < len(_PARTITION_ROWS)
    if graphs and len(near.sampled) > 8 * goal.k + len(near.own) and not is_small:
        with registry.phase("graphs"), temporary_folder() as folder:
            curve = graph_curve(
                near, reader, column.n_rows // n_parts, goal.recall, goal.seed, folder
            )
        yield from (best_of(goal.by_graph(codes, ranks[codes], curve)) for codes in graphs)


def _partitionings(
    goal: Goal, near: Neighbours, reader: VectorReader, progress: Callable[[float], None]
) -> list[Partitions]:
    """Train ever more centroids, until ranking them would take longer than a whole search."""
    column, backend, found, quickest = goal.column, reader.backend, list[Partitions](), np.inf
    options: Any = {"metric": goal.metric, "seed": goal.seed, "registry": aliquot.Registry()}
    for count in (counts := _partition_counts(column)):
        if cost.milliseconds(Codes("FLAT"), False, 0, count, 0, 0, 0) > quickest:
            break
        # These are the very centroids that the build will train.
        model = train(
            column.dataset, column.name, "IVF_FLAT", num_partitions=count, device=backend, **options
        )
        found.append(Partitions.of(near, model.centroids, reader))
        exact = goal.by_scan(Codes("FLAT"), np.zeros(near.true.shape), found[-1])
        quickest = min(quickest, best_of(exact).milliseconds)  # FLAT gains most from more
        progress(len(found) / len(counts))
    return found


def _best_scan(
    goal: Goal, near: Neighbours, reader: VectorReader, codes: Codes, layouts: list[Partitions]
) -> tuple[Candidate, Any]:
    """Return the best search of these codes, and the ranks that they give the true neighbours.

    The fewest centroids leave the most for codes to do, so their ranks stand in for all. But RQ
    errs alike on rows that are near, so chance counts: its choice is judged by its own centroids.
    """

    def ranks_with(parts: Partitions) -> Any:
        spec = _spec(goal, near, codes, parts.centroids, reader)
        return ranks_of_true(near, spec, reader.backend)

    coarse, own = ranks_with(layouts[0]), dict[int, Any]()
    every = {len(parts.centroids): parts for parts in layouts}
    while True:
        best = best_of(c for n in every for c in goal.by_scan(codes, own.get(n, coarse), every[n]))
        n = best.build["num_partitions"]
        if codes.kind != "RQ" or n in own or every[n] is layouts[0]:
            return best, coarse
        own[n] = ranks_with(every[n])


def _spec(
    goal: Goal, near: Neighbours, codes: Codes, centroids: Any, reader: VectorReader
) -> IndexSpec:
    spec = IndexSpec(
        "", f"IVF_{codes.kind}", goal.metric, centroids, num_bits=codes.num_bits, seed=goal.seed
    )
    if codes.kind == "SQ":
        return replace(spec, bounds=sq_range(near.rows[near.sampled], goal.metric, reader.backend))
    if codes.num_sub_vectors:
        by_distance, rows = goal.metric != "dot", near.rows[near.sampled[:_PQ_ROWS]]
        options: Any = {"keep_variance": by_distance, "seed": goal.seed, "device": reader.backend}
        found = aliquot.cluster.train_pq(
            rows,
            codes.num_sub_vectors,
            centroids=centroids if by_distance else None,
            adapt_centroids=False,
            **options,
        )
        shaping = fit_shaping(reader.backend, rows, found.codebook, found.centroids)
        return replace(spec, codebook=found.codebook, shaping=shaping)
    return spec
