"""What became of the rows that were encoded, and what to tell the user of it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot_lance._build.report import BuildLog, describe_left_out
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import Vectors

_MAX_TIMES_MEAN = 5  # A partition that is larger than this many times the mean gets a warning.
# k-means gives large partitions to rows that lie near the middle. So a partition that it meant to
# make may have this share of all the rows without a warning.
_MAX_SHARE_BY_DESIGN = 0.25
_MIN_SQ_LEVELS = 16  # A usual vector that spans fewer of SQ's levels gets a warning.
_EXTREMES = 16  # The number of rows that are kept at each end of the range of values.


@dataclass
class EncodeStats:
    """Counts of the rows that one worker has encoded. Those of several workers add with `+`."""

    sizes: NDArray[np.int64] | None
    """The number of vectors in each partition, or `None` if Lance is left to assign the rows."""
    left_out: Counter[str] = field(default_factory=Counter)
    """The number of rows that have no usable vector, by reason."""
    dropped: int = 0
    """The number of unusable vectors in rows that have usable ones too."""
    device_peak: int = 0
    """The most bytes that the process has held on its GPU, or 0 without one."""
    spans: list[tuple[float, float, float]] = field(default_factory=list)
    """Under SQ, each batch's least and greatest value, and the range within a usual vector."""
    rows_read: int = 0
    loss: float = 0
    """The sum of the rows' distances to their centroids."""
    extremes: list[NDArray[np.float32]] = field(default_factory=list)
    """Under SQ, some of the rows that have the least values, and some that have the greatest."""

    def keep_extremes(self, rows: list[NDArray[np.float32]]) -> None:
        """Add rows to `extremes`, and now and then drop all but the most extreme."""
        self.extremes += rows
        if len(self.extremes) > 4 * _EXTREMES:
            least = sorted(self.extremes, key=np.min)[:_EXTREMES]
            greatest = sorted(self.extremes, key=np.max)[-_EXTREMES:]
            self.extremes = least + greatest

    def count(self, batch: Vectors) -> int:
        """Count a batch, and return how many rows have been read."""
        self.left_out += batch.left_out
        self.dropped += batch.dropped
        self.rows_read += batch.rows_read
        return self.rows_read

    def __add__(self, other: "EncodeStats") -> "EncodeStats":
        """Combine what the checks need. `rows_read` and `loss` serve only one worker."""
        sizes = None
        if self.sizes is not None and other.sizes is not None:
            sizes = self.sizes + other.sizes
        return EncodeStats(
            sizes=sizes,
            left_out=self.left_out + other.left_out,
            dropped=self.dropped + other.dropped,
            device_peak=max(self.device_peak, other.device_peak),
            spans=self.spans + other.spans,
            extremes=self.extremes + other.extremes,
        )

    def check(self, column: VectorColumn, metric: str, log: BuildLog) -> None:
        """Refuse an index with no vector, and log a warning for any other fault of the rows."""
        if self.left_out.total() == column.n_rows:
            summary = describe_left_out(self.left_out)
            raise aliquot.InvalidValueError(f"{column.name!r} has no usable vector: {summary}")
        self.note_faults(column, metric, log)
        if self.spans:
            self._check_sq_levels(column, log)
        if self.sizes is not None:
            check_balance(self.sizes, log)

    def note_faults(self, column: VectorColumn, metric: str, log: BuildLog) -> None:
        """Log a warning about the vectors that could not be indexed."""
        # A null row means to have no vector, so it is no cause for a warning.
        if self.left_out.keys() - {"null"}:
            log.warnings.append(
                f"some rows of {column.name!r} have no vector that {metric} can measure, and no "
                f"search will find them: {describe_left_out(self.left_out)}"
            )
        if self.dropped:
            log.warnings.append(
                f"{self.dropped:,} vectors of {column.name!r} are null, zero or not finite; "
                "their rows are indexed by their other vectors"
            )

    def _check_sq_levels(self, column: VectorColumn, log: BuildLog) -> None:
        """Check that outliers leave a usual vector enough levels.

        SQ spreads its 256 levels between the least and the greatest value of a sample of the rows.
        """
        advice = "remove the outliers, or use PQ, RQ or FLAT"
        if self.left_out["too long"]:
            raise aliquot.InvalidValueError(
                f"{self.left_out['too long']:,} vectors of {column.name!r} are so long that they "
                f"would leave SQ no levels for the rest; {advice}"
            )
        least, greatest, usual_ranges = np.array(self.spans).T
        whole_range = np.ptp([least, greatest]) or 1
        levels = 256 * np.median(usual_ranges) / whole_range
        if 0 < levels < _MIN_SQ_LEVELS:
            log.warnings.append(
                f"{column.name!r} has values from {least.min():g} to {greatest.max():g}, so SQ may "
                f"give a usual vector only {levels:.0f} of its 256 levels; {advice}"
            )


def check_balance(sizes: NDArray[np.int64], log: BuildLog) -> None:
    """Log a warning about a partition that is far too large, unless another warning explains it."""
    limit = _MAX_TIMES_MEAN * max(sizes.mean(), 32)
    if log.clustered_whole_table:
        limit = max(limit, _MAX_SHARE_BY_DESIGN * sizes.sum())
    if not log.warnings and sizes.max() > limit:
        log.warnings.append(
            f"the largest partition has {sizes.max():,} rows, {sizes.max() / sizes.mean():.0f} "
            "times the mean, and searches that probe it will be slow; are many vectors alike, or "
            "far shorter than the rest, or was the model trained on other data?"
        )
