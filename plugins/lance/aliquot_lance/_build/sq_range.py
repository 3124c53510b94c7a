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

_CLIPPED = 0.001, 0.0002  # shares of the rows, at each end
_LEAST_GAIN = 0.95  # of the whole range; a clipped one must be shorter to be worth checking
_TRIED = 64  # clipped rows
_NEIGHBOURS = 10
_KEPT = 0.9  # of their neighbours
_ASKED = 128  # usual rows, as queries
_INTRUDING = 0.002  # of their neighbours; clipping gains about twice this in recall
_CHECKED_ROWS = 16_384
_MOST_WIDENING = 8  # times the range, which leaves usual rows 32 levels


def sq_bounds(
    options: Options, sample: TrainingSample | None, reader: VectorReader
) -> tuple[float, float]:
    """Return the range, from a sample of all the rows."""
    column = reader.column
    if sample and options.range_rows and len(sample.rows) >= min(column.n_rows, RANGE_ROWS):
        return sq_range(sample.rows, options.metric, options.backend)
    source = SampleReader.in_chunks(reader, options.seed)
    parts = (batch.values for _, batch in source.batches(RANGE_ROWS))
    ends = [float(end) for part in parts if len(part) for end in (part.min(), part.max())]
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
    reach = _MOST_WIDENING * (high - low) / 2
    overshoots = np.maximum(low - extremes.min(axis=1), extremes.max(axis=1) - high)
    clipped = extremes[(overshoots > 0) & (overshoots < reach)]
    if not len(clipped):
        return None
    rows, _ = SampleReader.in_chunks(reader, spec.seed).read(_CHECKED_ROWS)
    if _stay_away(reader.backend.to_device(clipped), rows, low, high, reader.backend):
        return None
    return min(low, float(clipped.min())), max(high, float(clipped.max()))


def sq_range(rows: Array, metric: str, backend: Backend) -> tuple[float, float]:
    """Leave out the extremes of a few rows, for finer levels, if a search still finds them."""
    lows, highs = map(backend.to_host, backend._quantizers.row_ranges(backend.xp, rows))
    whole = float(lows.min()), float(highs.max())
    for share in _CLIPPED if metric != "dot" else ():  # under dot, long rows are the answers
        low = float(np.quantile(lows, share, method="lower"))
        high = float(np.quantile(highs, 1 - share, method="higher"))
        if high - low >= _LEAST_GAIN * (whole[1] - whole[0]):
            break
        clipped = rows[backend.to_device(np.flatnonzero((lows < low) | (highs > high)))]
        if (
            _stay_apart(clipped, low, high, backend)
            and _keep_neighbours(clipped, rows, low, high, backend)
            and _stay_away(clipped, rows, low, high, backend)
        ):
            return low, high
    return whole


def _stay_apart(clipped: Array, low: float, high: float, backend: Backend) -> bool:
    """Return whether no two rows get one code that were over a level apart."""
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
    asked = clipped[:: len(clipped) // _TRIED + 1]
    near = rows[backend.nearest(asked, rows, min(4 * _NEIGHBOURS, len(rows)))].clip(low, high)
    gaps = backend.to_host(((near - asked.clip(low, high)[:, None]) ** 2).sum(axis=2))
    still = gaps[:, :_NEIGHBOURS] < np.sort(gaps, axis=1)[:, _NEIGHBOURS : _NEIGHBOURS + 1]
    return bool(still.mean() >= _KEPT)


def _stay_away(clipped: Array, rows: Array, low: float, high: float, backend: Backend) -> bool:
    """Return whether the clipped rows stay out of the answers to usual queries.

    A row that loses its one large value comes near the middle, and so near every query.
    """
    asked = backend.xp.ascontiguousarray(rows[:: len(rows) // _ASKED + 1])
    last = rows[backend.nearest(asked, rows, min(_NEIGHBOURS + 1, len(rows)))[:, -1]]
    limits = backend.squared_lengths(asked - last)

    def count_within(points: Array) -> int:
        near = points[backend.nearest(asked, points, min(_NEIGHBOURS, len(points)))]
        return int((((near - asked[:, None]) ** 2).sum(axis=2) < limits[:, None]).sum())

    intruders = count_within(clipped.clip(low, high)) - count_within(clipped)
    return intruders <= _INTRUDING * _NEIGHBOURS * len(asked)
