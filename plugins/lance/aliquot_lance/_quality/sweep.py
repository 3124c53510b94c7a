"""The settings of Lance's search that an evaluation goes through."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import aliquot
from aliquot.hosts import check_integer
from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.search import SearchTrials

_REFINE_FACTORS = (None, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Sweep:
    """Each list ascends, and is empty if the user left that setting open."""

    n_partitions: int
    is_graph: bool
    probe_counts: list[int]
    efforts: list[float]
    widths: list[int]
    refine_factor: int | None

    @classmethod
    def checked(
        cls, index: Any, n_partitions: int, k: int, nprobes: Any, effort: Any, factor: Any, ef: Any
    ) -> "Sweep":
        is_graph = "HNSW" in index.index_type
        if ef is not None and not is_graph:
            message = "ef is the width of a search in a graph; this index has none"
            raise aliquot.InvalidValueError(message)
        if nprobes is not None and effort is not None:
            message = "Lance ignores nprobes when it has a search_effort; give only one of them"
            raise aliquot.InvalidValueError(message)
        counts = {
            min(check_integer("nprobes", n, 1), n_partitions) for n in _each("nprobes", nprobes)
        }
        return cls(
            n_partitions=n_partitions,
            is_graph=is_graph,
            probe_counts=sorted(counts),
            efforts=sorted({_check_effort(each) for each in _each("search_effort", effort)}),
            widths=sorted({check_integer("ef", width, k) for width in _each("ef", ef)}),
            refine_factor=None if factor is None else check_integer("refine_factor", factor, 1),
        )

    @property
    def is_users(self) -> bool:
        """Whether the user named a search of their own."""
        return bool(self.probe_counts or self.efforts or self.widths or self.refine_factor)

    def run(
        self, trials: SearchTrials, target: float | None
    ) -> tuple[list[OperatingPoint], OperatingPoint | None]:
        """Return the points, and the quickest setting found that reaches the target."""
        points: list[OperatingPoint] = []
        reaching = []
        widths: list[int | None] = [*self.widths] if self.widths else [None]
        for width in widths:
            trials.ef = width
            points += self._curve(trials)
            if target is not None and (best := self._reaching(trials, target)):
                reaching.append(best)
        return points, min(reaching, key=lambda point: point.milliseconds, default=None)

    def _curve(self, trials: SearchTrials) -> Iterator[OperatingPoint]:
        if self.efforts:
            yield from (trials.at_effort(effort, self.refine_factor) for effort in self.efforts)
        elif self.probe_counts:
            yield from (trials.at(count, self.refine_factor) for count in self.probe_counts)
        else:
            yield from self._doubling(trials)

    def _doubling(self, trials: SearchTrials) -> list[OperatingPoint]:
        """Double the probes, until four times as many have bought next to no recall."""
        curve = [trials.at(1, self.refine_factor)]
        while curve[-1].recall < 1 and curve[-1].nprobes < self.n_partitions:
            if len(curve) > 2 and curve[-1].recall - curve[-3].recall < 0.002:
                break
            count = min(2 * curve[-1].nprobes, self.n_partitions)
            curve.append(trials.at(count, self.refine_factor))
        return curve

    def _reaching(self, trials: SearchTrials, target: float) -> OperatingPoint | None:
        if self.efforts:
            self._doubling(trials)  # the search for a setting starts from the most probes tried
        counts = self.probe_counts or range(1, self.n_partitions + 1)
        factors = [self.refine_factor] if self.refine_factor else _REFINE_FACTORS
        best = trials.reaching(target, counts, factors, self.is_graph)
        return trials.narrowed(target, best) if best and self.is_graph and not self.widths else best


def _each(name: str, given: Any) -> list[Any]:
    if given is None:
        return []
    if not (values := list(given) if isinstance(given, Iterable) else [given]):
        raise aliquot.InvalidValueError(f"{name} is empty")
    return values


def _check_effort(effort: object) -> float:
    if not (isinstance(effort, Real) and 0 <= float(effort) <= 1):
        raise aliquot.InvalidValueError(f"search_effort must be from 0 to 1, not {effort!r}")
    return float(effort)
