"""The boundaries of each column's bins.

They are weighted quantiles of a sample of the rows, chosen among its values as XGBoost chooses.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Bytes, Float32s, Int32s, Int64s, Struct, aligned, struct
from aliquot._jit.team import current_team
from aliquot._trees.survey import Survey

MAX_BINS = 2**16 - 2
"""A code has 16 bits at most, and two codes are not bins."""


@dataclass(frozen=True, eq=False)
class Cuts:
    """But for `inner`, each array has an entry for each column. A value goes left if it is less."""

    inner: NDArray[np.float32]
    """Each column's `n_bins - 1` ascending boundaries, padded with infinity to a multiple of 16."""
    starts: NDArray[np.int64]
    """Where `inner` has them."""
    last: NDArray[np.float32]
    """The threshold of a split that parts the missing values from all the others."""
    n_bins: NDArray[np.int32]
    """A categorical column has one bin for each code, up to the greatest that occurs.

    One with more than `MAX_BINS` categories gets `MAX_BINS + 1`, and cannot be binned.
    """
    is_categorical: NDArray[np.bool_]
    n_missing: NDArray[np.int64]
    minimum: NDArray[np.float32]
    """It is infinite for a column whose values are all missing, and so is `maximum`."""
    maximum: NDArray[np.float32]


@struct
class Cutting(Struct):
    """Turns the fields of a `Survey` into boundaries."""

    minimum: Float32s
    maximum: Float32s
    sample: Float32s
    sample_starts: Int64s
    weights: Float32s
    columns_share_weights: bool
    has_all_rows: bool
    is_wanted: Bytes
    n_bins: Int32s
    """Each column's limit on entry, and its number of bins on return."""
    inner: Float32s
    starts: Int64s
    most_keys: int
    keys: Int64s
    """`[thread, 2, most_keys]`: room for sorting."""


def find_cuts(
    survey: Survey,
    is_categorical: NDArray[np.bool_],
    max_bin: int,
    fixed: Mapping[int, NDArray[Any]],
) -> Cuts:
    """Return the cuts of a table. `fixed` gives some columns' own, of which those inside count."""
    team = current_team()
    # Missing values have a code too, and with one bin fewer the codes still fit a byte.
    n_bins = np.where((max_bin == 256) & (survey.n_missing > 0), 255, max_bin).astype(np.int32)
    n_sampled = np.diff(survey.sample_starts)
    most_bins = np.where(is_categorical, 1, np.minimum(max_bin, n_sampled + 2))
    most_bins[list(fixed)] = [len(given) + 1 for given in fixed.values()]
    room = -(-most_bins // 16) * 16
    inner = aligned(int(room.sum()), np.float32)
    inner.fill(np.inf)
    starts = np.cumsum(room) - room
    is_wanted = ~is_categorical
    is_wanted[list(fixed)] = False
    most_keys = int(n_sampled.max()) + 3
    cutting = Cutting(
        minimum=survey.minimum,
        maximum=survey.maximum,
        sample=survey.sample,
        sample_starts=survey.sample_starts,
        weights=survey.weights,
        columns_share_weights=survey.weights.size != survey.sample.size,
        has_all_rows=survey.has_all_rows,
        is_wanted=is_wanted.view(np.uint8),
        n_bins=n_bins,
        inner=inner,
        starts=starts,
        most_keys=most_keys,
        keys=np.empty((team.size, 2, most_keys), np.int64),
    )
    team.run(load_kernel("_trees.binning.cut_column", Cutting), cutting, len(n_bins))

    minimum, maximum = survey.minimum, survey.maximum
    n_bins[is_categorical] = np.clip(maximum[is_categorical], 0, MAX_BINS) + 1
    with np.errstate(over="ignore", invalid="ignore"):
        for column, given in fixed.items():
            boundaries = np.unique(np.asarray(given, np.float32))
            is_inside = (boundaries > minimum[column]) & (boundaries <= maximum[column])
            n_bins[column] = is_inside.sum() + 1
            inner[starts[column] :][: n_bins[column] - 1] = boundaries[is_inside]
        last: Any = maximum + (np.abs(maximum) + np.float32(1e-5))  # this is XGBoost's
    last[~np.isfinite(last)] = np.inf
    return Cuts(inner, starts, last, n_bins, is_categorical, survey.n_missing, minimum, maximum)
