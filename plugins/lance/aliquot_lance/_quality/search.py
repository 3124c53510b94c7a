"""Trying settings of Lance's own search."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.evaluation import OperatingPoint, spelt
from aliquot_lance._quality.exact_search import Floats, Ids, Queries

_CHECKED_ROWS = 16_384  # answers that are read back at once
_ROUNDING = 1e-9  # of a float64 distance that is added up in another order


class IndexRows(NamedTuple):
    unindexed: int = 0
    live_share: float = 1.0
    """Of the vectors in the index."""


class SearchTrials:
    """Measures each setting once. `limits` are the queries' true `k`-th distances."""

    def __init__(
        self, queries: Queries, limits: Floats, k: int, registry: aliquot.Registry, rows: IndexRows
    ) -> None:
        self._queries, self._limits, self._k = queries, limits + _ROUNDING * np.abs(limits), k
        self._rows, self._registry = rows, registry
        self._known: dict[tuple[int, int | None, int | None], OperatingPoint] = {}
        self.ef: int | None = None
        """The width of the searches that follow."""
        self.map: Any = map
        """What runs the queries. If they run side by side, their times mean nothing."""

    def at(self, nprobes: int, refine_factor: int | None) -> OperatingPoint:
        # Lance refuses a width under the number of rows that it is to find.
        ef = self.ef and max(self.ef, self._asked * (refine_factor or 1))
        if (key := (nprobes, refine_factor, ef)) not in self._known:
            search = {"nprobes": nprobes, "refine_factor": refine_factor, "ef": ef}
            with self._registry.phase(f"search, {spelt(search)}") as phase:
                self._known[key] = self._measure(search, phase.reach)
        return self._known[key]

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

    def _measure(self, search: dict[str, Any], progress: Callable[[float], None]) -> OperatingPoint:
        n, step = len(self._limits), max(_CHECKED_ROWS // self._k, 1)
        hits, costs, seconds = list[int](), [], []

        def timed(i: int) -> tuple[Ids, int, float]:
            started = time.perf_counter()
            return *self._ask(i, search), time.perf_counter() - started

        for first in range(0, n, step):
            answers = []
            for ids, cost, spent in self.map(timed, range(first, min(first + step, n))):
                answers.append(ids)
                costs.append(cost)
                seconds.append(spent)
                progress(len(costs) / n)
            hits += self._hits(first, answers)
        return OperatingPoint(
            **search,
            rows_scanned=float(np.mean(costs)) * self._rows.live_share + self._rows.unindexed,
            recall=sum(hits) / (n * self._k),
            recall_interval=confidence_interval(np.array(hits) / self._k),
            p95_milliseconds=1e3 * float(np.quantile(seconds, 0.95)),
            milliseconds=1e3 * float(np.median(seconds)),
        )

    def _ask(self, i: int, search: dict[str, Any]) -> tuple[Ids, int]:
        """Return the rows that Lance finds for a query, and how many it compared."""
        queries, column, own = self._queries, self._queries.reader.column, self._queries.row_ids
        stats: list[Any] = []
        asked = {"q": queries.for_lance(queries.each[i]), "k": self._asked}
        table = column.dataset.scanner(
            columns=["_distance"],
            with_row_id=True,
            nearest={**search, **asked, "column": column.name, "metric": queries.reader.metric},
            filter=queries.filter,
            prefilter=True,
            scan_stats_callback=stats.append,
        ).to_table()
        ids = table["_rowid"].to_numpy()
        ids = ids if own is None else ids[ids != own[i]]
        return ids[: self._k], sum(stat.index_comparisons for stat in stats)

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
