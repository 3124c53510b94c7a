"""The boundaries of each column's bins, from one pass over a table.

They are weighted quantiles of a sample of the rows, chosen among its values as XGBoost chooses. The
sample follows from the rows' numbers alone, so batches and threads leave no trace.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Bytes, Float32s, Int32s, Int64s, Struct, aligned, struct
from aliquot._jit.team import current_team
from aliquot._trees.values import TILE_ROWS, ValueBatch, Values

MAX_BINS = 2**16 - 2
"""A code has 16 bits at most, and two codes are not bins."""

_SAMPLE_ROWS = 65_536  # a value that one row in 10,000 has is then missed once in 700 tables
_SAMPLE_BYTES = 64 << 20  # a wide table's sample is smaller, down to `_MIN_SAMPLE_ROWS`
_MIN_SAMPLE_ROWS = 8192
_ROWS_PER_BIN = 32  # the least, where there are many bins


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each array has an entry for each column. A value goes left of a cut if it is less."""

    inner: NDArray[np.float32]
    """A row of `n_bins - 1` ascending boundaries, padded with infinity to a multiple of 16."""
    n_bins: NDArray[np.int32]
    """A categorical column has one bin for each code, up to the greatest that occurs.

    One with more than `MAX_BINS` has that and 1, and cannot be binned.
    """
    is_categorical: NDArray[np.bool_]
    n_missing: NDArray[np.int64]
    minimum: NDArray[np.float32]
    """It is infinite for a column whose values are all missing, and so is `maximum`."""
    maximum: NDArray[np.float32]

    @property
    def last(self) -> NDArray[np.float32]:
        """XGBoost's threshold for a split of the missing values from all the others."""
        with np.errstate(over="ignore", invalid="ignore"):
            above = self.maximum + (np.abs(self.maximum) + np.float32(1e-5))
        return np.where(np.isfinite(above), above, np.float32(np.inf))


@struct
class Survey(Struct):
    """What one pass collects. `minimum`, `maximum` and `n_missing` are `[thread, column]`."""

    batch: ValueBatch
    minimum: Float32s
    maximum: Float32s
    n_missing: Int64s
    n_sampled: int
    sampled_rows: Int64s
    """Their numbers, in ascending order."""
    tile_starts: Int64s
    """For each tile of the batch, and for its end, the place in the sample of the next row."""
    sample: Float32s
    """`[column, place]`"""


@struct
class Cutting(Struct):
    """Turns a finished survey, whose thread 0 has the extremes of all, into boundaries."""

    survey: Survey
    weights: Float32s
    """The weights of the sampled rows."""
    has_all_rows: bool
    is_wanted: Bytes
    n_bins: Int32s
    """Each column's limit on entry, and its number of bins on return."""
    inner: Float32s
    width: int
    keys: Int64s
    """Each thread's room for sorting."""


def find_cuts(
    batches: Iterable[Values],
    n_rows: int,
    is_categorical: NDArray[np.bool_],
    max_bin: int,
    weights: NDArray[Any] | None = None,
    fixed: Mapping[int, NDArray[Any]] | None = None,
) -> Cuts:
    """Return the cuts of a table. `fixed` gives some columns' own, of which those inside count."""
    fixed = fixed or {}
    team = current_team()
    survey = _survey(batches, n_rows, len(is_categorical), max_bin)
    minimum = survey.minimum[0] = survey.minimum.min(axis=0)
    maximum = survey.maximum[0] = survey.maximum.max(axis=0)
    n_missing = survey.n_missing.sum(axis=0)

    # Missing values have a code too, and with one bin fewer the codes still fit a byte.
    n_bins = np.where((max_bin == 256) & (n_missing > 0), 255, max_bin).astype(np.int32)
    most_bins = max([min(max_bin, survey.n_sampled + 2), *(len(c) + 1 for c in fixed.values())])
    inner = aligned((len(n_bins), -(-most_bins // 16) * 16), np.float32)
    inner.fill(np.inf)
    is_wanted = ~is_categorical
    is_wanted[list(fixed)] = False
    sample_weights = np.ones(survey.n_sampled) if weights is None else weights[survey.sampled_rows]
    cutting = Cutting(
        survey=survey,
        weights=sample_weights.astype(np.float32),
        has_all_rows=survey.n_sampled == n_rows,
        is_wanted=is_wanted.view(np.uint8),
        n_bins=n_bins,
        inner=inner,
        width=inner.shape[1],
        keys=np.empty((team.size, 2, survey.n_sampled + 3), np.int64),
    )
    team.run(load_kernel("_trees.binning.cut_column", Cutting), cutting, len(n_bins))

    n_bins[is_categorical] = np.clip(maximum[is_categorical], 0, MAX_BINS) + 1
    for column, given in fixed.items():
        with np.errstate(over="ignore"):
            boundaries = np.unique(np.asarray(given, np.float32))
        boundaries = boundaries[(boundaries > minimum[column]) & (boundaries <= maximum[column])]
        inner[column, : len(boundaries)] = boundaries
        n_bins[column] = len(boundaries) + 1
    return Cuts(inner, n_bins, is_categorical, n_missing, minimum, maximum)


def _survey(batches: Iterable[Values], n_rows: int, n_columns: int, max_bin: int) -> Survey:
    team = current_team()
    affordable = min(max(_SAMPLE_BYTES // 4 // n_columns, _MIN_SAMPLE_ROWS), _SAMPLE_ROWS)
    sampled_rows = spread_rows(n_rows, max(affordable, _ROWS_PER_BIN * max_bin))
    survey = Survey(
        minimum=np.full((team.size, n_columns), np.inf, np.float32),
        maximum=np.full((team.size, n_columns), -np.inf, np.float32),
        n_missing=np.zeros((team.size, n_columns), np.int64),
        n_sampled=len(sampled_rows),
        sampled_rows=sampled_rows,
        sample=np.empty((n_columns, len(sampled_rows)), np.float32),
    )
    kernel = load_kernel("_trees.binning.survey_tile", Survey)
    for batch in checked_batches(batches, n_rows, n_columns):
        edges = np.minimum(np.arange(batch.n_tiles + 1) * TILE_ROWS, batch.n_rows)
        survey.batch = batch
        survey.tile_starts = np.searchsorted(sampled_rows, batch.first_row + edges).astype(np.int64)
        team.run(kernel, survey, batch.n_tiles)
    return survey


def spread_rows(n_rows: int, count: int) -> NDArray[np.int64]:
    """Return one row from each of `count` equal stretches, at places that follow no period."""
    if n_rows <= count:
        return np.arange(n_rows, dtype=np.int64)
    edges = np.arange(count + 1, dtype=np.int64) * n_rows // count
    fractions = np.random.PCG64(0).random_raw(count) >> np.uint64(32)
    return edges[:-1] + (fractions.astype(np.int64) * np.diff(edges) >> 32)


def checked_batches(batches: Iterable[Values], n_rows: int, n_columns: int) -> Iterable[ValueBatch]:
    """Yield the batches of a table, and refuse any that would not fit its shape."""
    first_row = 0
    for values in batches:
        batch = ValueBatch.of(values, first_row)
        if batch.n_columns != n_columns:
            raise InvalidValueError(f"a batch has {batch.n_columns} columns, not {n_columns}")
        first_row += batch.n_rows
        if first_row <= n_rows:
            yield batch
    if first_row != n_rows:
        raise InvalidValueError(f"label has {n_rows:,} rows, the data {first_row:,}")
