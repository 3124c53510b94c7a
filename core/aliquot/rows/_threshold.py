"""Finding a threshold among the rows' scores, from integer histograms and with no sort.

Floats that are not negative are ordered as their bits are. The first histogram buckets the scores
by their leading bits, and each of two more divides the bucket that holds the threshold. That
narrows the threshold to one part in 2**22. Scores that close to each other count as tied.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.backends._base import UNSUMMED_BITS
from aliquot.rows._protocol import Block, Request

Floats: TypeAlias = NDArray[np.float64]

Scorer: TypeAlias = Callable[[Block], Array]
"""A function that gives each row of a block a float64 score, from 0 to `MAX_SCORE`."""

SizeFormula: TypeAlias = Callable[[Floats, NDArray[Any], Floats], NDArray[Any]]
"""A function that gives the sample's size at each of several thresholds. It takes the thresholds,
the number of rows that score at least each, and the sum of the scores below each. The size must
fall as the threshold rises."""

MAX_SCORE = 1e280  # leaves room to add up 2**62 scores

_SHIFTS = (52, 41, 30)  # each histogram's buckets are 2**shift bit patterns wide


class Threshold(NamedTuple):
    """The narrow range of scores `[low, high)` that holds the threshold, and the rows around it."""

    low: float
    high: float
    n_above: int
    """The number of rows that score `high` or more."""
    n_tied: int
    """The number of rows that score inside the range."""
    n_below: int
    """The number of rows that score under `low`."""
    sum_under_high: float
    """The sum of the scores of the tied rows and the rows below."""

    @property
    def n_rows(self) -> int:
        """The number of rows in the whole table."""
        return self.n_above + self.n_tied + self.n_below


class _Histogram(NamedTuple):
    """The first bucket of a histogram of scores, and every other bucket that is not empty."""

    low_bits: NDArray[np.int64]
    """The bits of the least score that each bucket could hold."""
    counts: NDArray[np.int64]
    sums: Floats


def find_threshold(request: Request, score: Scorer, size_at: SizeFormula, rate: float) -> Threshold:
    """Return the highest threshold that keeps the fraction `rate` of the rows, or else zero."""
    low_bits = 0  # where the bucket that is being divided starts
    n_above = 0
    n_below = 0
    sum_below = 0.0
    for shift in _SHIFTS:
        histogram = _histogram(request, score, low_bits, shift)
        counts = histogram.counts

        # Try the start of each bucket as the threshold.
        thresholds = histogram.low_bits.view(np.float64)
        n_at_least = n_above + np.cumsum(counts[::-1])[::-1]
        sums_below = sum_below + np.append(0, np.cumsum(histogram.sums)[:-1])
        wanted_size = rate * (n_at_least[0] + n_below)
        with np.errstate(all="ignore"):  # a formula may divide by a threshold of 0
            keeps_enough = size_at(thresholds, n_at_least, sums_below) >= wanted_size
        bucket = np.flatnonzero(keeps_enough).max(initial=0)

        low_bits = int(histogram.low_bits[bucket])
        n_above = int(n_at_least[bucket] - counts[bucket])
        n_below += int(counts[:bucket].sum())
        sum_below = float(sums_below[bucket])

    low, high = np.array([low_bits, low_bits + (1 << _SHIFTS[-1])]).view(np.float64).tolist()
    n_tied = int(counts[bucket])
    sum_under_high = sum_below + float(histogram.sums[bucket])
    return Threshold(low, high, n_above, n_tied, n_below, sum_under_high)


def _histogram(request: Request, score: Scorer, low_bits: int, shift: int) -> _Histogram:
    """Return the whole table's histogram, in buckets of `2**shift` bit patterns from `low_bits`."""
    counts, offset_sums = request.reduce(
        lambda block: request.backend.tally(score(block), low_bits, shift)
    )
    buckets = np.union1d([0], np.flatnonzero(counts))
    counts = counts[buckets]
    bucket_bits = low_bits + (buckets << shift)
    bucket_starts = bucket_bits.view(np.float64)
    # `tally` adds up each score's offset from its bucket's start, in units of this size.
    offset_units = np.ldexp(np.spacing(bucket_starts), UNSUMMED_BITS)
    sums = counts * bucket_starts + offset_sums[buckets] * offset_units
    return _Histogram(bucket_bits, counts, sums)
