"""The settings of Lance's search that an evaluation goes through."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import aliquot
from aliquot.hosts import check_integer
from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.recommend import find_setting, narrow_graph_search, quickest
from aliquot_lance._quality.search import SearchTrials

_REFINE_FACTORS = (None, 2, 4, 8, 16, 32, 64, 128)
_MIN_RECALL_GAIN = 0.002  # doubling stops once four times the probes add less recall than this


@dataclass(frozen=True)
class Sweep:
    """The settings to measure. Each list ascends, and is empty if the user gave no such setting."""

    n_partitions: int
    has_graph: bool
    probe_counts: list[int]
    efforts: list[float]
    ef_values: list[int]
    refine_factor: int | None

    @classmethod
    def checked(
        cls,
        index: Any,
        n_partitions: int,
        k: int,
        *,
        nprobes: Any,
        search_effort: Any,
        refine_factor: Any,
        ef: Any,
    ) -> "Sweep":
        """Check the search options that were given to `evaluate`, and return their sweep."""
        has_graph = "HNSW" in index.index_type
        if ef is not None and not has_graph:
            message = "ef is the width of a search in a graph; this index has none"
            raise aliquot.InvalidValueError(message)
        if nprobes is not None and search_effort is not None:
            message = "Lance ignores nprobes when it has a search_effort; give only one of them"
            raise aliquot.InvalidValueError(message)

        probe_counts = [check_integer("nprobes", n, 1) for n in _as_list("nprobes", nprobes)]
        efforts = [_check_effort(effort) for effort in _as_list("search_effort", search_effort)]
        ef_values = [check_integer("ef", width, k) for width in _as_list("ef", ef)]
        if refine_factor is not None:
            refine_factor = check_integer("refine_factor", refine_factor, 1)
        return cls(
            n_partitions=n_partitions,
            has_graph=has_graph,
            probe_counts=sorted({min(count, n_partitions) for count in probe_counts}),
            efforts=sorted(set(efforts)),
            ef_values=sorted(set(ef_values)),
            refine_factor=refine_factor,
        )

    @property
    def has_user_settings(self) -> bool:
        """Whether the user gave any setting of the search."""
        return bool(self.probe_counts or self.efforts or self.ef_values or self.refine_factor)

    def run(
        self, trials: SearchTrials, target: float | None
    ) -> tuple[list[OperatingPoint], OperatingPoint | None]:
        """Return the measured points, and the quickest setting found that reaches the target."""
        points: list[OperatingPoint] = []
        reaching = []
        ef_values: Sequence[int | None] = self.ef_values if self.ef_values else (None,)
        for ef in ef_values:
            trials.ef = ef
            points += self._measure_curve(trials)
            if target is not None:
                recommended = self._recommend(trials, target)
                if recommended is not None:
                    reaching.append(recommended)
        return points, quickest(reaching)

    def _measure_curve(self, trials: SearchTrials) -> list[OperatingPoint]:
        if self.efforts:
            return [trials.at_effort(effort, self.refine_factor) for effort in self.efforts]
        if self.probe_counts:
            return [trials.at(count, self.refine_factor) for count in self.probe_counts]
        return self._double_probes(trials)

    def _double_probes(self, trials: SearchTrials) -> list[OperatingPoint]:
        """Measure one probe, and then twice as many each time, until recall stops rising."""
        curve = [trials.at(1, self.refine_factor)]
        while curve[-1].recall < 1 and curve[-1].nprobes < self.n_partitions:
            if len(curve) > 2 and curve[-1].recall - curve[-3].recall < _MIN_RECALL_GAIN:
                break
            count = min(2 * curve[-1].nprobes, self.n_partitions)
            curve.append(trials.at(count, self.refine_factor))
        return curve

    def _recommend(self, trials: SearchTrials, target: float) -> OperatingPoint | None:
        """Vary the settings that the user left open, for the quickest that reaches the target."""
        if self.efforts:
            # `find_setting` starts from the most probes tried, and efforts have tried no count.
            self._double_probes(trials)
        probe_counts = self.probe_counts or range(1, self.n_partitions + 1)
        factors = [self.refine_factor] if self.refine_factor else _REFINE_FACTORS
        best = find_setting(trials, target, probe_counts, factors, self.has_graph)
        if best is not None and self.has_graph and not self.ef_values:
            return narrow_graph_search(trials, target, best)
        return best


def _as_list(name: str, given: Any) -> list[Any]:
    """Return the values of an option that takes one value, several, or `None`."""
    if given is None:
        return []
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise aliquot.InvalidValueError(f"{name} is empty")
    return values


def _check_effort(effort: object) -> float:
    if not (isinstance(effort, Real) and 0 <= float(effort) <= 1):
        raise aliquot.InvalidValueError(f"search_effort must be from 0 to 1, not {effort!r}")
    return float(effort)
