"""Measuring an index: recall against rows scanned, by Lance's own search."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot_lance._checks import choice, count
from aliquot_lance._column import VectorColumn, as_float32, open_dataset, sift
from aliquot_lance._options import METRICS
from aliquot_lance._sample import read_sample
from aliquot_lance._truth import Queries, distances, kth_distances


@dataclass(frozen=True)
class OperatingPoint:
    """Search with one number of probes, averaged over the queries."""

    nprobes: int
    rows_scanned: float
    recall: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation:
    """What `evaluate` measured. It prints as a table."""

    name: str
    k: int
    num_queries: int
    num_rows: int
    points: tuple[OperatingPoint, ...]

    def recall_at(self, rows_scanned: float) -> float:
        """Interpolate the recall at a cost that lies between two points; elsewhere it is NaN."""
        costs, recalls = zip(*((p.rows_scanned, p.recall) for p in self.points), strict=True)
        return float(np.interp(rows_scanned, costs, recalls, left=np.nan, right=np.nan))

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON's types."""
        return asdict(self)

    def __repr__(self) -> str:
        lines = [
            f"{self.name}: {self.num_queries:,} queries over {self.num_rows:,} rows",
            f"{'nprobes':>8}{'rows scanned':>14}{'of all':>9}{f'recall@{self.k}':>12}",
        ]
        for p in self.points:
            share = min(p.rows_scanned / self.num_rows, 1)  # deleted rows are scanned too
            lines.append(f"{p.nprobes:>8,}{p.rows_scanned:>14,.0f}{share:>9.1%}{p.recall:>12.4f}")
        return "\n".join(lines)


def evaluate(
    dataset: Any,
    column: str,
    queries: Any = None,
    k: int = 10,
    *,
    nprobes: int | Iterable[int] | None = None,
    refine_factor: int | None = None,
    num_queries: int = 1000,
    seed: int = 0,
    device: str | Backend = "auto",
    storage_options: dict[str, str] | None = None,
    registry: aliquot.Registry | None = None,
) -> Evaluation:
    """Search the column's IVF index, and compare the answers with the exact `k` nearest rows.

    Without `queries`, an `(n, dim)` array, `num_queries` rows of the column are drawn, and each is
    left out of its own answer. A row as near as the true `k`-th counts as right, so duplicates
    cost no recall. By default `nprobes` doubles from 1 until recall stops rising.
    """
    registry = registry or aliquot.Registry.default()
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    name, metric, partitions = _find_index(vectors)
    k, seed = count("k", k), count("seed", seed, least=0)
    refine_factor = None if refine_factor is None else count("refine_factor", refine_factor)
    ladder = _ladder(nprobes, partitions)
    backend = registry.backend(device)

    with backend.active(), registry.phase("exact search") as phase:
        if queries is None:
            size, uniform = count("num_queries", num_queries), aliquot.rows.Uniform()
            values, row_ids = read_sample(
                vectors, size, uniform, metric=metric, seed=seed, backend=backend
            )
            asked = Queries(values, row_ids, metric)
        else:
            asked = Queries(_check_queries(queries, vectors, backend, metric), None, metric)
        limits = kth_distances(vectors, asked, k, backend, phase.reach)

    points: list[OperatingPoint] = []
    for probes in ladder:
        with backend.active(), registry.phase(f"search, nprobes={probes}") as phase:
            search = {"k": k, "nprobes": probes, "refine_factor": refine_factor}
            points.append(_measure(vectors, asked, limits, search, backend, phase.reach))
        if nprobes is None and _has_levelled(points):
            break
    return Evaluation(
        name=name, k=k, num_queries=len(limits), num_rows=vectors.n_rows, points=tuple(points)
    )


def _find_index(column: VectorColumn) -> tuple[str, str, int]:
    """Return the name, metric and partition count of the index that a search will use."""
    indexes = [index for index in column.dataset.describe_indices() if column.is_indexed_by(index)]
    if not indexes:
        raise aliquot.InvalidValueError(f"column {column.name!r} has no index to evaluate")
    if len(indexes) > 1:
        raise aliquot.InvalidValueError(
            f"column {column.name!r} has the indexes {', '.join(i.name for i in indexes)}, and a "
            "Lance search cannot choose among them; drop all but one"
        )
    (index,) = indexes
    metric = choice("the index's metric", index.details["metric_type"], METRICS)
    return index.name, metric, len(column.dataset.centroids(index_name=index.name))


def _ladder(nprobes: int | Iterable[int] | None, partitions: int) -> list[int]:
    if nprobes is None:
        nprobes = [2**power for power in range(partitions.bit_length() + 1)]
    asked = nprobes if isinstance(nprobes, Iterable) else [nprobes]
    if not (ladder := sorted({min(count("nprobes", n), partitions) for n in asked})):
        raise aliquot.InvalidValueError("nprobes is empty")
    return ladder


def _has_levelled(points: list[OperatingPoint]) -> bool:
    """Return whether four times the probes have bought next to no recall."""
    return points[-1].recall == 1 or (
        len(points) > 2 and points[-1].recall - points[-3].recall < 0.002
    )


def _check_queries(queries: Any, column: VectorColumn, backend: Backend, metric: str) -> Array:
    try:
        given = np.array(queries, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(f"queries must be an array of numbers: {error}") from error
    if given.shape[1:] != (column.dim,) or not len(given):
        raise aliquot.InvalidValueError(
            f"queries must have shape (n, {column.dim}) with n > 0, not {given.shape}"
        )
    no_nulls = np.zeros(len(given), bool)
    values, usable, _ = sift(as_float32(given, backend), no_nulls, backend, metric)
    if not usable.all():
        raise aliquot.InvalidValueError(
            f"query {np.argmin(usable)} is not finite, is too long, or is zero under cosine"
        )
    return values


def _measure(
    column: VectorColumn,
    queries: Queries,
    limits: NDArray[np.float64],
    search: dict[str, Any],
    backend: Backend,
    progress: Callable[[float], None],
) -> OperatingPoint:
    hits = scanned = 0
    for i, (found, cost) in enumerate(_search(column, queries, search, backend)):
        near = distances(queries.values[i], found, queries.metric)
        hits += int((backend.to_host(near) <= limits[i]).sum())
        scanned += cost
        progress((i + 1) / len(limits))
    n = len(limits)
    return OperatingPoint(search["nprobes"], scanned / n, hits / (n * search["k"]))


def _search(
    column: VectorColumn, queries: Queries, search: dict[str, Any], backend: Backend
) -> Iterator[tuple[Array, int]]:
    """Yield the vectors that Lance finds for each query, and how many rows it compared."""
    k, own_ids = search["k"], queries.row_ids
    (index,) = filter(column.is_indexed_by, column.dataset.describe_indices())
    unindexed = max(column.n_rows - index.num_rows_indexed, 0)
    for i, query in enumerate(backend.to_host(queries.values)):
        stats: list[Any] = []
        table = column.dataset.scanner(
            columns=[column.name, "_distance"],
            with_row_id=True,
            nearest={**search, "column": column.name, "q": query, "k": k + (own_ids is not None)},
            scan_stats_callback=stats.append,
        ).to_table()
        found = column.decode(table, backend, queries.metric)
        others = np.flatnonzero(found.row_ids != (None if own_ids is None else own_ids[i]))
        cost = sum(stat.index_comparisons for stat in stats) + unindexed
        yield found.values[backend.to_device(others[:k])], cost
