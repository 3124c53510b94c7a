"""Running Lance's own search with one setting at a time, to measure its recall and its cost."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.evaluation import OperatingPoint, format_keywords
from aliquot_lance._quality.exact_search import Distances, kth_distances, row_distances
from aliquot_lance._quality.queries import Queries, RowIds
from aliquot_lance._tables.index import IndexRows
from aliquot_lance._tables.reader import VectorReader

_ANSWERS_PER_READ = 16_384  # how many of the rows that Lance found are read back at once
_ROUNDING = (
    1e-9  # the relative error allowed for a float64 distance that is summed in another order
)


@dataclass(frozen=True, eq=False)
class Workload:
    """The searches that an index is measured on."""

    queries: Any
    """The user's queries, or `None` if `num_queries` rows of the column stand in for them."""
    num_queries: int
    k: int
    filter: Any
    seed: int
    registry: aliquot.Registry

    def queries_for(self, reader: VectorReader) -> Queries:
        """Check or draw the queries, for the reader's column."""
        if self.queries is None:
            queries = Queries.drawn(reader, self.num_queries, self.seed)
        else:
            queries = Queries.given(reader, self.queries)
        return replace(queries, filter=self.filter)

    def prepare_trials(self, reader: VectorReader, rows: IndexRows) -> "SearchTrials":
        """Run the exact search of the reader's column, and return trials that are scored by it."""
        with self.registry.phase("exact search") as phase:
            queries = self.queries_for(reader)
            true_distances = kth_distances(queries, self.k, phase.reach)
        return SearchTrials(queries, true_distances, self.k, self.registry, rows)


class _Setting(NamedTuple):
    """Options of Lance's search, by its own names. `None` leaves an option to Lance."""

    nprobes: int | None
    search_effort: float | None
    refine_factor: int | None
    ef: int | None


class _Cost(NamedTuple):
    """What the search for one query took."""

    comparisons: int
    probes: int
    seconds: float


class SearchTrials:
    """Measures settings of Lance's search on fixed queries.

    `true_distances` holds each query's distance to its true `k`-th nearest row.

    Attributes:
        n_queries: The number of queries.
        ef: The width of a graph's search in the trials that follow, or `None` for Lance's default.
        map: The function that runs the queries. If it runs them in parallel, times mean nothing.
    """

    def __init__(
        self,
        queries: Queries,
        true_distances: Distances,
        k: int,
        registry: aliquot.Registry,
        rows: IndexRows,
    ) -> None:
        self.n_queries = len(true_distances)
        self.ef: int | None = None
        self.map: Callable[..., Iterable[Any]] = map
        self._queries = queries
        self._max_hit_distances = true_distances + _ROUNDING * np.abs(true_distances)
        self._k = k
        self._registry = registry
        self._rows = rows
        self._measured: dict[_Setting, OperatingPoint] = {}

    def at(self, nprobes: int, refine_factor: int | None) -> OperatingPoint:
        """Measure a search with a fixed number of probes, unless it has been measured before."""
        ef = self._allowed_ef(refine_factor)
        setting = _Setting(nprobes, None, refine_factor, ef)
        if setting not in self._measured:
            self._measured[setting] = self._measure(setting)
        return self._measured[setting]

    def at_effort(self, search_effort: float | None, refine_factor: int | None) -> OperatingPoint:
        """Measure a search in which Lance chooses the number of probes."""
        ef = self._allowed_ef(refine_factor)
        return self._measure(_Setting(None, search_effort, refine_factor, ef))

    def at_default(self) -> OperatingPoint:
        """Measure a search that is given neither probes, an effort nor a refine factor."""
        return self.at_effort(None, None)

    def max_probes_tried(self) -> int:
        """Return the largest `nprobes` that `at` has measured."""
        return max(point.nprobes for point in self._measured.values())

    def min_ef(self, refine_factor: int | None) -> int:
        """Return the smallest `ef` that Lance accepts: the number of rows that it has to find."""
        n_answers = self._k if self._queries.row_ids is None else self._k + 1
        return n_answers * (refine_factor or 1)

    def _allowed_ef(self, refine_factor: int | None) -> int | None:
        if self.ef is None:
            return None
        return max(self.ef, self.min_ef(refine_factor))

    def _measure(self, setting: _Setting) -> OperatingPoint:
        hits, costs = self._run_queries(setting)
        comparisons, probes, seconds = np.transpose(costs)
        live_rows_compared = float(comparisons.mean()) * self._rows.live_share
        return OperatingPoint(
            nprobes=round(probes.mean()) if setting.nprobes is None else setting.nprobes,
            search_effort=setting.search_effort,
            refine_factor=setting.refine_factor,
            ef=setting.ef,
            rows_scanned=live_rows_compared + self._rows.unindexed,
            recall=sum(hits) / (self.n_queries * self._k),
            recall_interval=confidence_interval(np.array(hits) / self._k),
            p95_milliseconds=1e3 * float(np.quantile(seconds, 0.95)),
            milliseconds=1e3 * float(np.median(seconds)),
        )

    def _run_queries(self, setting: _Setting) -> tuple[list[int], list[_Cost]]:
        """Return each query's number of right answers, and the cost of its search."""
        block_size = max(_ANSWERS_PER_READ // self._k, 1)
        answer = partial(self._answer, setting=setting)
        hits: list[int] = []
        costs: list[_Cost] = []
        description = format_keywords(setting._asdict()) or "default"
        with self._registry.phase(f"search, {description}") as phase:
            for start in range(0, self.n_queries, block_size):
                block = range(start, min(start + block_size, self.n_queries))
                answers = []
                for row_ids, cost in self.map(answer, block):
                    answers.append(row_ids)
                    costs.append(cost)
                    phase.reach(len(costs) / self.n_queries)
                hits += self._count_hits(block, answers)
        return hits, costs

    def _answer(self, query: int, setting: _Setting) -> tuple[RowIds, _Cost]:
        """Return the rows that Lance finds for a query, other than its own, and the cost."""
        own_ids = self._queries.row_ids
        if own_ids is None:
            return self._search(query, self._k, setting)
        if setting.nprobes is not None:
            row_ids, cost = self._search(query, self._k + 1, setting)
        else:
            # Lance chooses its probes by `k`, so asking for one more row would change them. One
            # search finds the probes and the cost, and a second with those probes finds the rows.
            _, cost = self._search(query, self._k, setting)
            same_probes = setting._replace(search_effort=None, nprobes=max(cost.probes, 1))
            row_ids, _ = self._search(query, self._k + 1, same_probes)
        others = row_ids[row_ids != own_ids[query]]
        return others[: self._k], cost

    def _search(self, query: int, k: int, setting: _Setting) -> tuple[RowIds, _Cost]:
        queries = self._queries
        column = queries.reader.column
        nearest = {name: value for name, value in setting._asdict().items() if value is not None}
        nearest["q"] = queries.for_lance(queries.vectors[query])
        nearest["k"] = k
        nearest["column"] = column.name
        nearest["metric"] = queries.reader.metric
        stats: list[Any] = []

        started = time.perf_counter()
        table = column.dataset.scanner(
            columns=["_distance"],
            with_row_id=True,
            nearest=nearest,
            filter=queries.filter,
            prefilter=True,
            scan_stats_callback=stats.append,
        ).to_table()
        seconds = time.perf_counter() - started

        comparisons = sum(stat.index_comparisons for stat in stats)
        return table["_rowid"].to_numpy(), _Cost(comparisons, _host.probes_in(stats), seconds)

    def _count_hits(self, block: range, answers: list[RowIds]) -> list[int]:
        """Count, for each query of a block, the answers that are as near as its true `k`-th."""
        reader = self._queries.reader
        answer_ids = np.unique(np.concatenate(answers))
        if len(answer_ids) == 0:
            return [0] * len(answers)
        rows = reader.decode(_host.take_rows(reader.column.dataset, answer_ids, reader.column.name))
        values = reader.backend.to_host(rows.values)

        hits = []
        for query, row_ids in zip(block, answers, strict=True):
            positions = _positions_of(row_ids, rows.row_ids)
            if len(positions) == 0:
                hits.append(0)
                continue
            distances = row_distances(
                reader, self._queries.vectors[query], values[positions], rows.row_ids[positions]
            )
            hits.append(int((distances <= self._max_hit_distances[query]).sum()))
        return hits


def confidence_interval(recalls: NDArray[np.float64], z: float = 1.96) -> tuple[float, float]:
    """Return Wilson's interval for the mean of the queries' recalls.

    The recalls count as the number of yes-or-no trials whose mean would have the same variance.
    """
    mean = float(recalls.mean())
    variance = float(recalls.var())
    trials_per_query = mean * (1 - mean) / variance if variance > 1e-12 else 1
    weight = z * z / (len(recalls) * trials_per_query)
    centre = mean + weight / 2
    half_width = (weight * mean * (1 - mean) + weight**2 / 4) ** 0.5
    low = (centre - half_width) / (1 + weight)
    high = (centre + half_width) / (1 + weight)
    return max(min(low, mean), 0.0), min(max(high, mean), 1.0)


def _positions_of(row_ids: RowIds, sorted_ids: RowIds) -> NDArray[np.int64]:
    """Return every position in `sorted_ids` that holds one of `row_ids`."""
    starts = np.searchsorted(sorted_ids, row_ids, "left")
    stops = np.searchsorted(sorted_ids, row_ids, "right")
    positions: list[int] = []
    for start, stop in zip(starts, stops, strict=True):
        positions.extend(range(start, stop))
    return np.array(positions, np.int64)
