"""The boundaries of each column's bins.

They are weighted quantiles of a sample of the rows, chosen among its values as XGBoost chooses.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Bytes, Float32s, Int32s, Int64s, Struct, aligned, round_up, struct
from aliquot._jit.team import current_team
from aliquot._trees.survey import Survey

MAX_BINS = 2**16 - 2
"""A code has 16 bits at most, and two codes are kept for missing and for unknown values."""


@dataclass(frozen=True, eq=False)
class Cuts:
    """The bins of a table. A value goes left of a boundary if it is less than that boundary.

    Each array but `inner` has an entry for each column.
    """

    inner: NDArray[np.float32]
    """Each column's `n_bins - 1` ascending boundaries, padded with infinity to a multiple of 16."""
    starts: NDArray[np.int64]
    """The index in `inner` of each column's first boundary."""
    last: NDArray[np.float32]
    """The threshold of a split that separates the missing values from all the others."""
    n_bins: NDArray[np.int32]
    """A categorical column has one bin for each code, up to the greatest that occurs.

    One with more than `MAX_BINS` categories gets `MAX_BINS + 1`, and cannot be binned.
    """
    is_categorical: NDArray[np.bool_]
    n_missing: NDArray[np.int64]
    minimum: NDArray[np.float32]
    """The least value. It and `maximum` are infinite for a column whose values are all missing."""
    maximum: NDArray[np.float32]


@struct
class Cutting(Struct):
    """The argument of `binning.cut_column`, which turns the fields of a `Survey` into cuts."""

    minimum: Float32s
    maximum: Float32s
    sample: Float32s
    sample_starts: Int64s
    weights: Float32s
    columns_share_weights: bool
    has_all_rows: bool
    is_wanted: Bytes
    """Whether each column's cuts are to be chosen from its sample."""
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
    """Return the cuts of a table.

    `fixed` gives the boundaries of some columns. Those outside a column's values are dropped.
    """
    # Missing values have a code too, and with one bin fewer the codes still fit a byte.
    n_bins = np.where((max_bin == 256) & (survey.n_missing > 0), 255, max_bin).astype(np.int32)
    n_sampled = np.diff(survey.sample_starts)
    most_bins = np.where(is_categorical, 1, np.minimum(max_bin, n_sampled + 2))
    most_bins[list(fixed)] = [len(given) + 1 for given in fixed.values()]
    padded_sizes = round_up(most_bins, 16)
    inner = aligned(int(padded_sizes.sum()), np.float32)
    inner.fill(np.inf)
    cuts = Cuts(
        inner=inner,
        starts=np.cumsum(padded_sizes) - padded_sizes,
        last=_last_cuts(survey.maximum),
        n_bins=n_bins,
        is_categorical=is_categorical,
        n_missing=survey.n_missing,
        minimum=survey.minimum,
        maximum=survey.maximum,
    )
    is_wanted = ~is_categorical
    is_wanted[list(fixed)] = False
    _cut_at_quantiles(cuts, survey, is_wanted)
    n_bins[is_categorical] = np.clip(survey.maximum[is_categorical], 0, MAX_BINS) + 1
    for column, given in fixed.items():
        _cut_at_given(cuts, column, given)
    return cuts


def _last_cuts(maximum: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a threshold above all of each column's values, by XGBoost's formula."""
    with np.errstate(over="ignore", invalid="ignore"):
        last: NDArray[Any] = maximum + (np.abs(maximum) + np.float32(1e-5))
    last[~np.isfinite(last)] = np.inf
    return last


def _cut_at_quantiles(cuts: Cuts, survey: Survey, is_wanted: NDArray[np.bool_]) -> None:
    """Write the boundaries of the wanted columns, and their numbers of bins."""
    team = current_team()
    most_sampled = int(np.diff(survey.sample_starts).max())
    most_keys = most_sampled + 3  # the minimum, the maximum and zero have keys too
    cutting = Cutting(
        minimum=survey.minimum,
        maximum=survey.maximum,
        sample=survey.sample,
        sample_starts=survey.sample_starts,
        weights=survey.weights,
        columns_share_weights=survey.weights.size != survey.sample.size,
        has_all_rows=survey.has_all_rows,
        is_wanted=is_wanted.view(np.uint8),
        n_bins=cuts.n_bins,
        inner=cuts.inner,
        starts=cuts.starts,
        most_keys=most_keys,
        keys=np.empty((team.size, 2, most_keys), np.int64),
    )
    team.run(load_kernel("_trees.binning.cut_column", Cutting), cutting, len(cuts.n_bins))


def _cut_at_given(cuts: Cuts, column: int, given: NDArray[Any]) -> None:
    """Write those of the given boundaries that have some of a column's values on either side."""
    with np.errstate(over="ignore", invalid="ignore"):
        boundaries = np.unique(np.asarray(given, np.float32))
        is_inside = (boundaries > cuts.minimum[column]) & (boundaries <= cuts.maximum[column])
    inside = boundaries[is_inside]
    start = cuts.starts[column]
    cuts.inner[start : start + len(inside)] = inside
    cuts.n_bins[column] = len(inside) + 1
