"""Histogram boundaries from a column's summary."""

import numpy as np
from numpy.typing import NDArray


def even_cuts(
    values: NDArray[np.float64], ranks: NDArray[np.float64], max_bin: int
) -> NDArray[np.float64]:
    """Return the values that start a bin, other than the first, for bins of like weight.

    A value heavier than a bin counts as one bin and no more. Plain quantiles would all fall on it,
    and leave the rest of the column with a handful of bins.
    """
    if len(values) <= max_bin:
        return values[1:].copy()
    weights = np.diff(ranks, prepend=0)
    ascending = np.sort(weights)
    heaviest, rest = ascending[::-1][:max_bin], np.cumsum(ascending)[::-1][:max_bin]
    shares = rest / np.arange(max_bin, 0, -1)  # of a bin, if that many heavy values have their own
    share = shares[np.argmax(heaviest <= shares)]
    capped = np.minimum(weights, share)
    middles = np.cumsum(capped) - capped / 2
    starts = np.searchsorted(middles, share * np.arange(1, max_bin))
    return np.asarray(values[np.unique(np.clip(starts, 1, len(values) - 1))])
