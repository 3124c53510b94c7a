"""What `evaluate` returns, and how it prints."""

import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance._build.report import describe_sizes


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """Search with one setting, averaged over the queries."""

    nprobes: int
    refine_factor: int | None
    rows_scanned: float
    recall: float
    milliseconds: float
    """The median query's, one at a time, with the index in Lance's cache."""


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How the rows that were added or updated since training fit the centroids it gave."""

    trained_version: int
    rows_added: int
    distance_ratio: float
    """Their mean distance to a centroid, over that of the rows that were there. No drift is 1."""
    crowding: float
    """The chance that two of them share a partition, over that of the rows that were there."""
    retrain: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """What `evaluate` measured. It prints as a table."""

    name: str
    k: int
    num_queries: int
    n_rows: int
    points: tuple[OperatingPoint, ...]
    """By `nprobes`, at the `refine_factor` that was given."""
    target_recall: float | None
    recommended: OperatingPoint | None
    """The quickest setting found that reaches the target, if one does."""
    partition_sizes: NDArray[np.int64]
    drift: Drift | None
    """`None` if the dataset's history shows no vector added since training."""

    def recall_at(self, rows_scanned: float) -> float:
        """Interpolate the recall at a cost that lies between two points; elsewhere it is NaN."""
        costs, recalls = zip(*((p.rows_scanned, p.recall) for p in self.points), strict=True)
        return float(np.interp(rows_scanned, costs, recalls, left=np.nan, right=np.nan))

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as JSON's types."""
        return asdict(self) | {"partition_sizes": self.partition_sizes.tolist()}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw recall against cost, and the partitions' sizes, in the format of the suffix."""
        from aliquot_lance._quality.plot import draw

        draw(self, path)

    def __repr__(self) -> str:
        recall = f"recall@{self.k}"
        lines = [
            f"{self.name}: {self.num_queries:,} queries over {self.n_rows:,} rows",
            f"{'nprobes':>8}{'rows scanned':>14}{'of all':>9}{'ms':>9}{recall:>12}",
        ]
        for p in self.points:
            share = min(p.rows_scanned / max(self.n_rows, int(self.partition_sizes.sum())), 1)
            lines.append(
                f"{p.nprobes:>8,}{p.rows_scanned:>14,.0f}{share:>9.1%}"
                f"{p.milliseconds:>9.2f}{p.recall:>12.4f}"
            )
        if self.target_recall is not None:
            lines.append(f"target      {self.target_recall:g}: {_advice(self.recommended)}")
        lines.append(f"partitions  {describe_sizes(self.partition_sizes)}")
        lines.append(f"drift       {_verdict(self.drift)}")
        return aliquot.hosts.printable("\n".join(lines))


def _advice(point: OperatingPoint | None) -> str:
    if point is None:
        return "no setting that was tried reaches it"
    refine = "" if point.refine_factor is None else f", refine_factor={point.refine_factor}"
    return (
        f"nprobes={point.nprobes}{refine} gives {point.recall:.4f} in {point.milliseconds:.2f} ms"
    )


def _verdict(drift: Drift | None) -> str:
    if drift is None:
        return "the dataset's history shows no vectors added since training"
    return (
        f"{drift.rows_added:,} rows added since version {drift.trained_version} are "
        f"{drift.distance_ratio:.2f} times as far from their centroids, and {drift.crowding:.2f} "
        f"times as crowded: {'retrain' if drift.retrain else 'no need to retrain'}"
    )
