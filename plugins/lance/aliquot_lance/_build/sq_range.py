"""The range of values that SQ spreads its 256 levels over."""

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend
from aliquot.codes import scalar_codes
from aliquot_lance._build.options import RANGE_ROWS, Options
from aliquot_lance._build.sample import TrainingSample
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.sample_reader import SampleReader

_CLIPPED_SHARES = 0.001, 0.0002  # the shares of rows to try clipping, at each end
_MAX_CLIPPED_WIDTH = 0.95  # a clipped range is worth checking only under this share of the whole
_TRIAL_ROWS = 64  # clipped rows whose neighbours are checked
_NEIGHBOURS = 10
_MIN_KEPT = 0.9  # the share of their neighbours that clipped rows must keep
_TRIAL_QUERIES = 128  # usual rows that stand for queries
_MAX_INTRUDING = 0.002  # a share of queries' neighbours; clipping gains about twice this in recall
_CHECKED_ROWS = 16_384
_MAX_WIDENING = 8  # a range that is this many times wider leaves usual rows 32 levels


def sq_bounds(
    options: Options, sample: TrainingSample | None, reader: VectorReader
) -> tuple[float, float]:
    """Return the range of SQ's levels, from a sample of all the rows."""
    column = reader.column
    if sample and options.range_rows and len(sample.rows) >= min(column.n_rows, RANGE_ROWS):
        return sq_range(sample.rows, options.metric, options.backend)
    source = SampleReader.in_chunks(reader, options.seed)
    parts = (batch.values for _, batch in source.batches(RANGE_ROWS))
    ends = []
    for part in parts:
        if len(part):
            ends += [float(part.min()), float(part.max())]
    return min(ends, default=0), max(ends, default=0)


def wider_bounds(
    found: list[NDArray[np.float32]], spec: IndexSpec, reader: VectorReader
) -> tuple[float, float] | None:
    """Return a range that takes in the table's most extreme rows, if clipping them does harm.

    A handful of them can spoil every search, and a sample may have missed them all.
    """
    is_all_sampled = reader.column.n_rows <= RANGE_ROWS
    if is_all_sampled or not found or spec.bounds is None or spec.metric == "dot":
        return None
    extremes = np.unique(found, axis=0)
    low, high = spec.bounds
    reach = _MAX_WIDENING * (high - low) / 2
    overshoots = np.maximum(low - extremes.min(axis=1), extremes.max(axis=1) - high)
    clipped = extremes[(overshoots > 0) & (overshoots < reach)]
    if not len(clipped):
        return None
    rows, _ = SampleReader.in_chunks(reader, spec.seed).read(_CHECKED_ROWS)
    if _stay_away(reader.backend.to_device(clipped), rows, low, high, reader.backend):
        return None
    return min(low, float(clipped.min())), max(high, float(clipped.max()))


def sq_range(rows: Array, metric: str, backend: Backend) -> tuple[float, float]:
    """Return the rows' range, less a few rows' extremes if clipping those harms no search.

    A narrower range has finer levels.
    """
    lows, highs = map(backend.to_host, backend._row_ranges(rows))
    least = float(lows.min())
    greatest = float(highs.max())
    if metric == "dot":  # long rows are then the answers, so none may be clipped
        return least, greatest
    for share in _CLIPPED_SHARES:
        low = float(np.quantile(lows, share, method="lower"))
        high = float(np.quantile(highs, 1 - share, method="higher"))
        if high - low >= _MAX_CLIPPED_WIDTH * (greatest - least):
            break
        is_clipped = (lows < low) | (highs > high)
        clipped = rows[backend.to_device(np.flatnonzero(is_clipped))]
        if (
            _stay_apart(clipped, low, high, backend)
            and _keep_neighbours(clipped, rows, low, high, backend)
            and _stay_away(clipped, rows, low, high, backend)
        ):
            return low, high
    return least, greatest


def _stay_apart(clipped: Array, low: float, high: float, backend: Backend) -> bool:
    """Return whether clipped rows that were over a level apart all keep different codes."""
    codes = backend.to_host(scalar_codes(backend, clipped, low, high)).astype(np.float32)
    if len(codes) < 2:
        return True
    rows = backend.to_host(clipped).astype(np.float64)
    points = backend.to_device(codes)
    pairs = backend.to_host(backend.nearest(points, points, 2))
    are_merged = (codes[pairs[:, 0]] == codes[pairs[:, 1]]).all(axis=1)
    were_apart = np.abs(rows[pairs[:, 0]] - rows[pairs[:, 1]]).max(axis=1) > (high - low) / 255
    return not (are_merged & were_apart).any()


def _keep_neighbours(
    clipped: Array, rows: Array, low: float, high: float, backend: Backend
) -> bool:
    """Return whether the clipped rows keep nearly all of their own nearest neighbours."""
    queries = clipped[:: len(clipped) // _TRIAL_ROWS + 1]
    neighbours = backend.nearest(queries, rows, min(4 * _NEIGHBOURS, len(rows)))
    near = rows[neighbours].clip(low, high)
    gaps = backend.to_host(((near - queries.clip(low, high)[:, None]) ** 2).sum(axis=2))
    first_beyond = np.sort(gaps, axis=1)[:, _NEIGHBOURS : _NEIGHBOURS + 1]
    is_kept = gaps[:, :_NEIGHBOURS] < first_beyond
    return bool(is_kept.mean() >= _MIN_KEPT)


def _stay_away(clipped: Array, rows: Array, low: float, high: float, backend: Backend) -> bool:
    """Return whether the clipped rows stay out of the answers to usual queries.

    A row that loses its one large value comes near the middle, and so near every query.
    """
    queries = backend.xp.ascontiguousarray(rows[:: len(rows) // _TRIAL_QUERIES + 1])
    last_neighbours = backend.nearest(queries, rows, min(_NEIGHBOURS + 1, len(rows)))[:, -1]
    limits = backend.squared_lengths(queries - rows[last_neighbours])

    def count_within(points: Array) -> int:
        near = points[backend.nearest(queries, points, min(_NEIGHBOURS, len(points)))]
        squares = ((near - queries[:, None]) ** 2).sum(axis=2)
        return int((squares < limits[:, None]).sum())

    intruders = count_within(clipped.clip(low, high)) - count_within(clipped)
    return intruders <= _MAX_INTRUDING * _NEIGHBOURS * len(queries)
