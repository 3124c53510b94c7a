"""Trying settings of Lance's own search."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance import _host
from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.exact_search import Floats, Ids, Queries

_CHECKED_ROWS = 16_384  # answers that are read back at once
_ROUNDING = 1e-9  # of a float64 distance that is added up in another order


class SearchTrials:
    """Measures each setting once. `limits` are the queries' true `k`-th distances."""

    def __init__(
        self, queries: Queries, limits: Floats, k: int, unindexed: int, registry: aliquot.Registry
    ) -> None:
        self._queries, self._limits, self._k = queries, limits + _ROUNDING * np.abs(limits), k
        self._unindexed, self._registry = unindexed, registry
        self._known: dict[tuple[int, int | None], OperatingPoint] = {}

    def at(self, nprobes: int, refine_factor: int | None) -> OperatingPoint:
        if (key := (nprobes, refine_factor)) not in self._known:
            name = f"search, nprobes={nprobes}" + f", refine_factor={refine_factor}" * bool(key[1])
            with self._registry.phase(name) as phase:
                self._known[key] = self._measure(nprobes, refine_factor, phase.reach)
        return self._known[key]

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
        point = self.at(max(nprobes for nprobes, _ in self._known), factor)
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

    def _measure(
        self, nprobes: int, refine_factor: int | None, progress: Callable[[float], None]
    ) -> OperatingPoint:
        n, step = len(self._limits), max(_CHECKED_ROWS // self._k, 1)
        search = {"nprobes": nprobes, "refine_factor": refine_factor}
        hits, costs, seconds = 0, [], []
        for first in range(0, n, step):
            answers = []
            for i in range(first, min(first + step, n)):
                started = time.perf_counter()
                ids, cost = self._ask(i, search)
                seconds.append(time.perf_counter() - started)
                answers.append(ids)
                costs.append(cost)
                progress((i + 1) / n)
            hits += self._hits(first, answers)
        return OperatingPoint(
            nprobes=nprobes,
            refine_factor=refine_factor,
            rows_scanned=float(np.mean(costs)) + self._unindexed,
            recall=hits / (n * self._k),
            milliseconds=1e3 * float(np.median(seconds)),
        )

    def _ask(self, i: int, search: dict[str, Any]) -> tuple[Ids, int]:
        """Return the rows that Lance finds for a query, and how many it compared."""
        queries, column, own = self._queries, self._queries.reader.column, self._queries.row_ids
        stats: list[Any] = []
        asked = {"q": queries.for_lance(queries.each[i]), "k": self._k + (own is not None)}
        table = column.dataset.scanner(
            columns=["_distance"],
            with_row_id=True,
            nearest={**search, **asked, "column": column.name, "metric": queries.reader.metric},
            scan_stats_callback=stats.append,
        ).to_table()
        ids = table["_rowid"].to_numpy()
        ids = ids if own is None else ids[ids != own[i]]
        return ids[: self._k], sum(stat.index_comparisons for stat in stats)

    def _hits(self, first: int, answers: list[Ids]) -> int:
        """Count the answers that are as near as the true `k`-th, for the queries from `first`."""
        queries, reader = self._queries, self._queries.reader
        if not len(wanted := np.unique(np.concatenate(answers))):
            return 0
        found = reader.decode(_host.take_rows(reader.column.dataset, wanted, reader.column.name))
        values, hits = reader.backend.to_host(found.values), 0
        for i, ids in enumerate(answers, first):
            if len(places := _places(found.row_ids, ids)):
                near = queries.distances(queries.each[i], values[places], found.row_ids[places])
                hits += int((near <= self._limits[i]).sum())
        return hits


def _places(ascending: Ids, ids: Ids) -> NDArray[np.int64]:
    """Return every place at which one of `ids` stands."""
    spans = zip(*(np.searchsorted(ascending, ids, side) for side in ("left", "right")), strict=True)
    return np.array([place for low, high in spans for place in range(low, high)], np.int64)
