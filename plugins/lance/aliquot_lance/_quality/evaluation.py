"""What `evaluate` returns, and how it prints."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance._build.report import describe_sizes

Verdict = Literal["fine", "tune", "update", "retrain"]


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """Search with one setting, averaged over the queries."""

    nprobes: int
    """Where Lance chose the probes, their mean."""
    refine_factor: int | None
    rows_scanned: float
    recall: float
    milliseconds: float
    """The median query's, one at a time, with the index in Lance's cache."""
    ef: int | None = None
    """The width of the search in a graph; `None` is Lance's default."""
    p95_milliseconds: float = math.nan
    recall_interval: tuple[float, float] = (0.0, 1.0)
    """With 95% confidence, the recall over all such queries lies here."""
    search_effort: float | None = None


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How the index's centroids fit the table now, beside as many that were trained afresh."""

    trained_version: int
    """As far as the dataset's history still shows; and so is `rows_added`."""
    rows_added: int
    distance_ratio: float
    """A usual row's distance to its centroid, in the tenth of the table where that is worst."""
    crowding: float
    """Likewise, the size of a usual row's partition. With no drift both are about 1.

    Both are exactly 1, and not measured, if no more than 1% of the rows were added.
    """
    retrain: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """What `evaluate` measured. It prints as a table."""

    name: str
    k: int
    num_queries: int
    n_rows: int
    default: OperatingPoint | None = None
    """The search that is given no options."""
    replaced: OperatingPoint | None = None
    """With `compare`, that search of the index that this one replaced, on the table as it was."""
    points: tuple[OperatingPoint, ...]
    """By `ef` and then by `nprobes` or `search_effort`, at the `refine_factor` that was given."""
    target_recall: float | None
    recommended: OperatingPoint | None
    """The quickest setting found that reaches the target, if one does."""
    partition_sizes: NDArray[np.int64]
    """Of live rows."""
    drift: Drift | None
    """`None` if nothing shows that vectors were added since training."""
    rows_unindexed: int = 0
    """Live rows that the index does not cover. Every search scans them."""
    rows_deleted: int = 0
    """Vectors that the index still holds, of rows that are gone. No other figure counts them."""
    verdict: Verdict = "fine"
    reason: str | None = None
    """For a verdict other than `"fine"`."""

    def recall_at(self, rows_scanned: float) -> float:
        """Interpolate the recall at a cost that lies between two points; elsewhere it is NaN."""
        costs, recalls = zip(*sorted((p.rows_scanned, p.recall) for p in self.points), strict=True)
        return float(np.interp(rows_scanned, costs, recalls, left=np.nan, right=np.nan))

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON's types."""
        return asdict(self) | {"partition_sizes": self.partition_sizes.tolist()}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw recall against cost, and the partitions' sizes, in the format of the suffix."""
        from aliquot_lance._quality.plot import draw

        draw(self, path)

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self.num_queries:,} queries over {self.n_rows:,} rows"]
        lines.append(
            f"{'search':<16}{'nprobes':>8}{'rows scanned':>14}{'of all':>9}{'ms':>9}{'p95':>9}"
            f"{f'recall@{self.k}':>12}  95% interval"
        )
        named = [("default", self.default), ("replaced index", self.replaced)]
        named += [(_label(point), point) for point in self.points]
        lines += [self._line(label, point) for label, point in named if point]
        if self.target_recall is not None:
            lines.append(f"target      {self.target_recall:g}: {_advice(self.recommended)}")
        lines += [
            f"partitions  {describe_sizes(self.partition_sizes)}",
            f"rows        {self.rows_unindexed:,} not yet indexed, "
            f"{self.rows_deleted:,} deleted but still in the index",
            f"drift       {_describe(self.drift)}",
            f"verdict     {self.verdict}" + f": {self.reason}" * bool(self.reason),
        ]
        return aliquot.hosts.printable("\n".join(lines))

    def _line(self, label: str, point: OperatingPoint) -> str:
        share = min(point.rows_scanned / max(self.n_rows, int(self.partition_sizes.sum())), 1)
        low, high = point.recall_interval
        return (
            f"{label:<16}{point.nprobes:>8,}{point.rows_scanned:>14,.0f}{share:>9.1%}"
            f"{point.milliseconds:>9.2f}{point.p95_milliseconds:>9.2f}{point.recall:>12.4f}"
            f"  {low:.3f} to {high:.3f}"
        )


def _label(point: OperatingPoint) -> str:
    return spelt({"effort": point.search_effort, "ef": point.ef})


def spelt(options: Mapping[str, Any]) -> str:
    """Return keywords as a call has them, without those that are `None`."""
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)


def _advice(point: OperatingPoint | None) -> str:
    if point is None:
        return "no setting that was tried reaches it"
    setting = spelt({name: getattr(point, name) for name in ("nprobes", "refine_factor", "ef")})
    return f"{setting} gives {point.recall:.4f} in {point.milliseconds:.2f} ms"


def _describe(drift: Drift | None) -> str:
    if drift is None:
        return "none"
    if drift.distance_ratio == drift.crowding == 1:
        return f"not measured, since only {drift.rows_added:,} rows were added"
    return (
        f"beside fresh centroids, rows are up to {drift.distance_ratio:.2f} times as far from "
        f"theirs, and {drift.crowding:.2f} times as crowded"
    )
