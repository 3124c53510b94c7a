"""What `evaluate` returns, and how it prints."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from aliquot._plumbing import printable
from aliquot_lance._build.report import describe_sizes

Verdict = Literal["fine", "tune", "update", "retrain"]


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """The recall and the cost of a search with one setting, averaged over the queries."""

    nprobes: int
    """The number of partitions probed. If Lance chose it for each query, this is the mean."""
    refine_factor: int | None
    rows_scanned: float
    recall: float
    milliseconds: float
    """The median time of a query. Queries run one at a time, with the index in Lance's cache."""
    ef: int | None = None
    """The width of the search in a graph; `None` is Lance's default."""
    p95_milliseconds: float = math.nan
    recall_interval: tuple[float, float] = (0.0, 1.0)
    """The 95% confidence interval of the recall over all queries like those that were run."""
    search_effort: float | None = None


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How well the index's centroids fit the table now, compared with as many fresh ones."""

    trained_version: int
    """The version in which the index was trained, as far as the dataset's history still shows."""
    rows_added: int
    """The rows that were added since training, as far as that history shows."""
    distance_ratio: float
    """The mean distance from a row to its centroid, divided by that with fresh centroids.

    It is taken in the tenth of the table where it is highest. With no drift it is about 1. If no
    more than 1% of the rows were added, it is not measured, and is exactly 1.
    """
    crowding: float
    """The same ratio as `distance_ratio`, for the mean size of a row's partition."""
    retrain: bool
    """Whether the index's model no longer suits the table."""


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
    """With `compare`, the default search of the replaced index, on the table as it then was."""
    points: tuple[OperatingPoint, ...]
    """The searches at the given `refine_factor`, by `ef` and then `nprobes` or `search_effort`."""
    target_recall: float | None
    recommended: OperatingPoint | None
    """The quickest setting found that reaches the target, if one does."""
    partition_sizes: NDArray[np.int64]
    """The number of live vectors in each partition."""
    drift: Drift | None
    """The drift, or `None` if nothing shows that vectors were added since training."""
    rows_unindexed: int = 0
    """The live rows that the index does not cover. Every search scans them."""
    rows_deleted: int = 0
    """The vectors of deleted rows that the index still holds. No other figure counts them."""
    verdict: Verdict = "fine"
    reason: str | None = None
    """The reason for the verdict, or `None` if the verdict is `"fine"`."""

    def recall_at(self, rows_scanned: float) -> float:
        """Interpolate the recall at a cost that lies between two points; elsewhere it is NaN."""
        by_cost = sorted(self.points, key=lambda point: (point.rows_scanned, point.recall))
        costs = [point.rows_scanned for point in by_cost]
        recalls = [point.recall for point in by_cost]
        return float(np.interp(rows_scanned, costs, recalls, left=np.nan, right=np.nan))

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as a dictionary that `json.dumps` accepts."""
        return asdict(self) | {"partition_sizes": self.partition_sizes.tolist()}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw recall against cost, and the partitions' sizes, to a .png, .svg or .pdf file."""
        from aliquot_lance._quality.plot import draw_evaluation

        draw_evaluation(self, path)

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self.num_queries:,} queries over {self.n_rows:,} rows"]
        lines += self._table_lines()
        if self.target_recall is not None:
            advice = _describe_recommended(self.recommended)
            lines.append(f"target      {self.target_recall:g}: {advice}")
        verdict = f"{self.verdict}: {self.reason}" if self.reason else self.verdict
        lines += [
            f"partitions  {describe_sizes(self.partition_sizes)}",
            f"rows        {self.rows_unindexed:,} not yet indexed, "
            f"{self.rows_deleted:,} deleted but still in the index",
            f"drift       {_describe_drift(self.drift)}",
            f"verdict     {verdict}",
        ]
        return printable("\n".join(lines))

    def _table_lines(self) -> list[str]:
        """Return a line of headings, and a line for each search that was measured."""
        recall_heading = f"recall@{self.k}"
        lines = [
            f"{'search':<16}{'nprobes':>8}{'rows scanned':>14}{'of all':>9}{'ms':>9}{'p95':>9}"
            f"{recall_heading:>12}  95% interval"
        ]
        if self.default is not None:
            lines.append(self._table_line("default", self.default))
        if self.replaced is not None:
            lines.append(self._table_line("replaced index", self.replaced))
        for point in self.points:
            label = format_keywords({"effort": point.search_effort, "ef": point.ef})
            lines.append(self._table_line(label, point))
        return lines

    def _table_line(self, label: str, point: OperatingPoint) -> str:
        n_vectors = max(self.n_rows, int(self.partition_sizes.sum()))
        fraction = min(point.rows_scanned / n_vectors, 1)
        low, high = point.recall_interval
        return (
            f"{label:<16}{point.nprobes:>8,}{point.rows_scanned:>14,.0f}{fraction:>9.1%}"
            f"{point.milliseconds:>9.2f}{point.p95_milliseconds:>9.2f}{point.recall:>12.4f}"
            f"  {low:.3f} to {high:.3f}"
        )


def format_keywords(options: Mapping[str, Any]) -> str:
    """Return options as they are written in a call, without those that are `None`."""
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)


def _describe_recommended(point: OperatingPoint | None) -> str:
    if point is None:
        return "no setting that was tried reaches it"
    setting = {"nprobes": point.nprobes, "refine_factor": point.refine_factor, "ef": point.ef}
    return f"{format_keywords(setting)} gives {point.recall:.4f} in {point.milliseconds:.2f} ms"


def _describe_drift(drift: Drift | None) -> str:
    if drift is None:
        return "none"
    if drift.distance_ratio == drift.crowding == 1:
        return f"not measured, since only {drift.rows_added:,} rows were added"
    return (
        f"compared with fresh centroids, rows are up to {drift.distance_ratio:.2f} times as far "
        f"from their centroids, in partitions up to {drift.crowding:.2f} times as large"
    )
