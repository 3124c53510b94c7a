"""Trying settings of Lance's own search."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.evaluation import OperatingPoint, spelt
from aliquot_lance._quality.exact_search import Floats, Ids, Queries
from aliquot_lance._tables.index import IndexRows
from aliquot_lance._tables.reader import VectorReader

_CHECKED_ROWS = 16_384  # answers that are read back at once
_ROUNDING = 1e-9  # of a float64 distance that is added up in another order


@dataclass(frozen=True, eq=False)
class Exam:
    """What an index is asked. `queries` is `None` if `num_queries` rows stand in for them."""

    queries: Any
    num_queries: int
    k: int
    filter: Any
    seed: int
    registry: aliquot.Registry

    def asked(self, reader: VectorReader) -> Queries:
        if self.queries is None:
            return replace(Queries.drawn(reader, self.num_queries, self.seed), filter=self.filter)
        return replace(Queries.given(reader, self.queries), filter=self.filter)

    def trials(self, reader: VectorReader, rows: IndexRows) -> "SearchTrials":
        """Find the right answers, and return what searches the reader's column."""
        with self.registry.phase("exact search") as phase:
            asked = self.asked(reader)
            limits = asked.kth_distances(self.k, phase.reach)
        return SearchTrials(asked, limits, self.k, self.registry, rows)


class _Cost(NamedTuple):
    """What one query took."""

    compared: int
    probes: int
    seconds: float


class SearchTrials:
    """Measures each setting once. `limits` are the queries' true `k`-th distances."""

    def __init__(
        self, queries: Queries, limits: Floats, k: int, registry: aliquot.Registry, rows: IndexRows
    ) -> None:
        self._queries, self._limits, self._k = queries, limits + _ROUNDING * np.abs(limits), k
        self._rows, self._registry = rows, registry
        self._known: dict[tuple[Any, ...], OperatingPoint] = {}
        self.n_queries = len(limits)
        self.ef: int | None = None
        """The width of the searches that follow."""
        self.map: Any = map
        """What runs the queries. If they run side by side, their times mean nothing."""

    def at(self, nprobes: int, refine_factor: int | None) -> OperatingPoint:
        search = {"nprobes": nprobes, **self._widths(refine_factor)}
        if (key := tuple(search.values())) not in self._known:
            self._known[key] = self._measure(search)
        return self._known[key]

    def at_effort(self, search_effort: float | None, refine_factor: int | None) -> OperatingPoint:
        """Measure a search that chooses its own probes."""
        return self._measure({"search_effort": search_effort, **self._widths(refine_factor)})

    def _widths(self, refine_factor: int | None) -> dict[str, Any]:
        """Lance refuses a width under the number of rows that it is to find."""
        ef = self.ef and max(self.ef, self._asked * (refine_factor or 1))
        return {"refine_factor": refine_factor, "ef": ef}

    def narrowed(self, target: float, point: OperatingPoint) -> OperatingPoint:
        """Return a point like this one with the least `ef` that reaches the target, to a half."""
        self.ef = self._asked * (point.refine_factor or 1)
        while (narrow := self.at(point.nprobes, point.refine_factor)).recall < target:
            if narrow.rows_scanned >= point.rows_scanned or narrow.recall >= point.recall:
                return point
            self.ef = self.ef * 3 // 2 + 1
        return narrow

    @property
    def _asked(self) -> int:
        return self._k + (self._queries.row_ids is not None)

    def reaching(
        self, target: float, probes: Sequence[int], factors: Sequence[int | None], graph: bool
    ) -> OperatingPoint | None:
        """Return the quickest setting found with the target's recall, among ascending choices.

        The least factor that can reach it needs the most probes, so the next is tried too. In
        a `graph`, a factor widens the search too, but only once it passes Lance's own width.
        """
        found: list[OperatingPoint] = []
        before = -1.0
        for factor in factors:
            if (best := self._ceiling(target, probes, factor)).recall >= target:
                enough = probes[: probes.index(best.nprobes) + 1]
                found.append(self._fewest_probes(target, enough, factor))
            if (
                len(found) == 2
                or best.recall == 1
                or (not (found or graph) and best.recall <= before)
            ):
                break
            before = best.recall
        return min(found, key=lambda point: point.milliseconds, default=None)

    def _ceiling(self, target: float, probes: Sequence[int], factor: int | None) -> OperatingPoint:
        """Start from the most probes yet tried, and double them while that could help."""
        point = self.at(max(nprobes for nprobes, *_ in self._known), factor)
        while point.recall < target and point.nprobes < probes[-1] and factor:
            last, point = point, self.at(min(2 * point.nprobes, probes[-1]), factor)
            if point.recall - last.recall < (target - last.recall) / 4:
                break
        return point

    def _fewest_probes(
        self, target: float, choices: Sequence[int], factor: int | None
    ) -> OperatingPoint:
        """Bisect by ratio, to within a tenth. The last choice is known to be enough."""
        low, high = -1, len(choices) - 1
        while high - low > max(high // 10, 1):
            middle = min(max(round(np.sqrt((low + 1.5) * (high + 1))) - 1, low + 1), high - 1)
            if self.at(choices[middle], factor).recall >= target:
                high = middle
            else:
                low = middle
        return self.at(choices[high], factor)

    def _measure(self, search: dict[str, Any]) -> OperatingPoint:
        n = self.n_queries
        step = max(_CHECKED_ROWS // self._k, 1)
        hits: list[int] = []
        costs: list[_Cost] = []
        with self._registry.phase(f"search, {spelt(search) or 'default'}") as phase:
            for first in range(0, n, step):
                answers = []
                queries = range(first, min(first + step, n))
                for ids, cost in self.map(partial(self._ask, search=search), queries):
                    answers.append(ids)
                    costs.append(cost)
                    phase.reach(len(costs) / n)
                hits += self._hits(first, answers)
        compared, probes, seconds = np.transpose(costs)
        return OperatingPoint(
            **{"nprobes": round(probes.mean())} | search,
            rows_scanned=float(compared.mean()) * self._rows.live_share + self._rows.unindexed,
            recall=sum(hits) / (n * self._k),
            recall_interval=confidence_interval(np.array(hits) / self._k),
            p95_milliseconds=1e3 * float(np.quantile(seconds, 0.95)),
            milliseconds=1e3 * float(np.median(seconds)),
        )

    def _ask(self, i: int, search: dict[str, Any]) -> tuple[Ids, _Cost]:
        """Return the rows that Lance finds for a query, other than the query's own."""
        own = self._queries.row_ids
        if own is None:
            return self._search(i, self._k, search)
        if "nprobes" in search:
            ids, cost = self._search(i, self._k + 1, search)
        else:  # Lance chooses its probes by `k`, so one more would change them
            _, cost = self._search(i, self._k, search)
            fixed = search | {"search_effort": None, "nprobes": max(cost.probes, 1)}
            ids, _ = self._search(i, self._k + 1, fixed)
        return ids[ids != own[i]][: self._k], cost

    def _search(self, i: int, k: int, search: dict[str, Any]) -> tuple[Ids, _Cost]:
        queries = self._queries
        column = queries.reader.column
        nearest = {name: value for name, value in search.items() if value is not None}
        nearest |= {"q": queries.for_lance(queries.each[i]), "k": k}
        stats: list[Any] = []
        started = time.perf_counter()
        table = column.dataset.scanner(
            columns=["_distance"],
            with_row_id=True,
            nearest=nearest | {"column": column.name, "metric": queries.reader.metric},
            filter=queries.filter,
            prefilter=True,
            scan_stats_callback=stats.append,
        ).to_table()
        seconds = time.perf_counter() - started
        compared = sum(stat.index_comparisons for stat in stats)
        return table["_rowid"].to_numpy(), _Cost(compared, _host.probes_in(stats), seconds)

    def _hits(self, first: int, answers: list[Ids]) -> list[int]:
        """Count, for each query from `first`, its answers that are as near as the true `k`-th."""
        queries, reader = self._queries, self._queries.reader
        if not len(wanted := np.unique(np.concatenate(answers))):
            return [0] * len(answers)
        found = reader.decode(_host.take_rows(reader.column.dataset, wanted, reader.column.name))
        values, hits = reader.backend.to_host(found.values), [0] * len(answers)
        for i, ids in enumerate(answers, first):
            if len(places := _places(found.row_ids, ids)):
                near = queries.distances(queries.each[i], values[places], found.row_ids[places])
                hits[i - first] = int((near <= self._limits[i]).sum())
        return hits


def confidence_interval(recalls: Floats, z: float = 1.96) -> tuple[float, float]:
    """Return Wilson's interval for the mean of queries' recalls, sized by their own variance."""
    mean, variance = float(recalls.mean()), float(recalls.var())
    weight = z * z / (len(recalls) * (mean * (1 - mean) / variance if variance > 1e-12 else 1))
    reach = (weight * mean * (1 - mean) + weight**2 / 4) ** 0.5
    low, high = ((mean + weight / 2 + side * reach) / (1 + weight) for side in (-1, 1))
    return max(min(low, mean), 0.0), min(max(high, mean), 1.0)


def _places(ascending: Ids, ids: Ids) -> NDArray[np.int64]:
    """Return every place at which one of `ids` stands."""
    spans = zip(*(np.searchsorted(ascending, ids, side) for side in ("left", "right")), strict=True)
    return np.array([place for low, high in spans for place in range(low, high)], np.int64)
