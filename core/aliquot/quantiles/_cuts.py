"""Choosing the boundaries of a histogram's bins from a column's summary."""

import numpy as np
from numpy.typing import NDArray


def even_cuts(
    values: NDArray[np.float64], ranks: NDArray[np.float64], max_bin: int
) -> NDArray[np.float64]:
    """Return the values that start a bin, other than the first, for bins of about equal weight.

    `values` ascend, and `ranks` is the weight at or below each. A value heavier than a bin counts
    as one bin and no more. Plain quantiles would all fall on such a value, and leave the rest of
    the column with a handful of bins.
    """
    if len(values) <= max_bin:
        return values[1:].copy()
    weights = np.diff(ranks, prepend=0)
    bin_weight = _bin_weight(weights, max_bin)
    capped = np.minimum(weights, bin_weight)
    middle_ranks = np.cumsum(capped) - capped / 2
    starts = np.searchsorted(middle_ranks, bin_weight * np.arange(1, max_bin))
    starts = np.unique(np.clip(starts, 1, len(values) - 1))
    return np.asarray(values[starts])


def _bin_weight(weights: NDArray[np.float64], max_bin: int) -> float:
    """Return the weight of a bin, once each value that is heavier has taken a bin of its own."""
    ascending = np.sort(weights)
    # Element `i` of each array is for the case that the `i` heaviest values have their own bins.
    heaviest_left = ascending[::-1][:max_bin]
    weight_left = np.cumsum(ascending)[::-1][:max_bin]
    bin_weights = weight_left / np.arange(max_bin, 0, -1)
    first_that_fits = np.argmax(heaviest_left <= bin_weights)
    return float(bin_weights[first_that_fits])
