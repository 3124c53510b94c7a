"""What became of the rows that were encoded, and what to tell the user of it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance._build.report import BuildLog, describe_left_out
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import Vectors

_LOPSIDED = 5  # times the mean size
_SHARE_BY_DESIGN = 0.25  # k-means gives large partitions to rows that lie near the middle
_FEW_LEVELS = 16
_EXTREMES = 16  # rows at each end


@dataclass
class EncodeStats:
    sizes: NDArray[np.int64] | None
    """Of the partitions; `None` where Lance is left to assign the rows."""
    left_out: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    device_peak: int = 0
    spans: list[tuple[float, float, float]] = field(default_factory=list)
    """Under SQ, each batch's least and greatest value, and the range within a usual vector."""
    rows_read: int = 0
    loss: float = 0
    """The sum of the rows' distances to their centroids."""
    extremes: list[NDArray[np.float32]] = field(default_factory=list)
    """Under SQ, some of the rows that have the least values, and the greatest."""

    def keep_extremes(self, rows: list[NDArray[np.float32]]) -> None:
        self.extremes += rows
        if len(self.extremes) > 4 * _EXTREMES:
            least = sorted(self.extremes, key=np.min)[:_EXTREMES]
            self.extremes = least + sorted(self.extremes, key=np.max)[-_EXTREMES:]

    def count(self, batch: Vectors) -> int:
        """Count a batch, and return how many rows have been read."""
        self.left_out += batch.left_out
        self.dropped += batch.dropped
        self.rows_read += batch.rows_read
        return self.rows_read

    def __add__(self, other: "EncodeStats") -> "EncodeStats":
        return EncodeStats(
            None if self.sizes is None or other.sizes is None else self.sizes + other.sizes,
            self.left_out + other.left_out,
            self.dropped + other.dropped,
            max(self.device_peak, other.device_peak),
            self.spans + other.spans,
            extremes=self.extremes + other.extremes,
        )

    def check(self, column: VectorColumn, metric: str, log: BuildLog) -> None:
        """Refuse an index of nothing, and note what else was wrong with the rows."""
        summary = describe_left_out(self.left_out)
        if self.left_out.total() == column.n_rows:
            raise aliquot.InvalidValueError(f"{column.name!r} has no usable vector: {summary}")
        self.note_faults(column, metric, log)
        if self.spans:
            self._check_spans(column, log)
        if self.sizes is not None:
            check_balance(self.sizes, log)

    def note_faults(self, column: VectorColumn, metric: str, log: BuildLog) -> None:
        if self.left_out.keys() - {"null"}:  # a null says that there is no vector; these are faults
            log.warnings.append(
                f"some rows of {column.name!r} have no vector that {metric} can measure, and no "
                f"search will find them: {describe_left_out(self.left_out)}"
            )
        if self.dropped:
            log.warnings.append(
                f"{self.dropped:,} vectors of {column.name!r} are null, zero or not finite; "
                "their rows are indexed by their other vectors"
            )

    def _check_spans(self, column: VectorColumn, log: BuildLog) -> None:
        """SQ spreads 256 levels over the least and greatest of a sample of the rows."""
        least, greatest, usual = np.array(self.spans).T
        advice = "remove the outliers, or use PQ, RQ or FLAT"
        if self.left_out["too long"]:
            raise aliquot.InvalidValueError(
                f"{self.left_out['too long']:,} vectors of {column.name!r} are so long that they "
                f"would leave SQ no levels for the rest; {advice}"
            )
        if 0 < (levels := 256 * np.median(usual) / (np.ptp([least, greatest]) or 1)) < _FEW_LEVELS:
            log.warnings.append(
                f"{column.name!r} has values from {least.min():g} to {greatest.max():g}, so SQ may "
                f"give a usual vector only {levels:.0f} of its 256 levels; {advice}"
            )


def check_balance(sizes: NDArray[np.int64], log: BuildLog) -> None:
    """Note a partition that is far too large, unless something else has explained it."""
    usual = max(sizes.mean(), 32)
    most = _LOPSIDED * usual
    if log.has_seen_all:
        most = max(most, _SHARE_BY_DESIGN * sizes.sum())
    if not log.warnings and sizes.max() > most:
        log.warnings.append(
            f"the largest partition has {sizes.max():,} rows, {sizes.max() / sizes.mean():.0f} "
            "times the mean, and searches that probe it will be slow; are many vectors alike, or "
            "far shorter than the rest, or was the model trained on other data?"
        )
