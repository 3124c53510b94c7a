"""The exact search for each row's nearest points."""

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cuda._device import Device
from aliquot.backends._cuda._vectors import squared_lengths

_TILE, _DEPTH = 128, 16  # as in nearest.cu
_SCORES = 1 << 23  # the most float64 scores that are held at once

_ROUNDING = 1.05 * 2.0**-24  # of one float32 operation, with a margin
_OTHER_STEPS = 8  # roundings beside those of the product: centring, and the bounds themselves
_UNDERFLOW = 1e-15  # added to each length, it covers what is flushed to zero


def nearest(
    device: Device,
    rows: Array,
    points: Array,
    count: int,
    dot: bool,
    among: tuple[Array, Array] | None,
) -> Array:
    xp = device.xp
    rows, points = device.packed(rows, np.float32), device.packed(points, np.float32)
    groups = candidates = None
    if among is not None:
        groups, candidates = (device.packed(part, np.int32) for part in among)
    if count == 1 and among is None:
        found = _screen(device, rows, points, dot)
        doubtful = xp.flatnonzero(found < 0)
    else:
        found, doubtful = xp.empty((len(rows), count), np.int32), xp.arange(len(rows))

    dim, width = rows.shape[1], len(points) if candidates is None else candidates.shape[1]
    height = max(_SCORES // width, 1)
    for start in range(0, len(doubtful), height):
        picks = doubtful[start : start + height]
        scores = xp.empty((len(picks), width))
        given = rows, picks, len(picks), dim, points, groups, candidates, width, bool(dot)
        device.run_lane_groups("nearest.score_exactly", scores.size, dim, given, [scores])
        if count == 1:
            best = scores.argmin(axis=1)[:, None]
        else:
            best = xp.argsort(scores, axis=1, kind="stable")[:, :count]
        if groups is not None and candidates is not None:
            best = candidates[groups[picks][:, None], best]
        found[picks] = best.astype(np.int32)
    return found


def _screen(device: Device, rows: Array, points: Array, dot: bool) -> Array:
    """Return each row's nearest point, `(n, 1)`, or -1 where float32 cannot be sure of it.

    Rounding errors grow with the vectors' lengths, so they are measured from the points' mean.
    """
    xp, (n, dim), k = device.xp, rows.shape, len(points)
    middle = points.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred, centre = points - middle, xp.zeros_like(middle) if dot else middle
    squares = squared_lengths(device, centred)
    lengths = xp.sqrt(squared_lengths(device, rows, centre)) + _UNDERFLOW
    row_reach = lengths.astype(np.float32)

    padded = -(-k // _TILE) * _TILE
    columns = xp.zeros((-(-dim // _DEPTH) * _DEPTH, padded), np.float32)
    columns[:dim, :k] = centred.T
    bounds = xp.zeros((3, padded), np.float32)
    floors, point_reach, slack = bounds[0], bounds[1], bounds[2]
    point_reach[:k] = (xp.sqrt(squares) + _UNDERFLOW) * ((dim + _OTHER_STEPS) * _ROUNDING)
    floors[k:] = np.inf
    if not dot:
        slack[:k] = squares * (_OTHER_STEPS * _ROUNDING / 2)
        floors[:k] = squares / 2 - slack[:k]

    found = xp.empty((n, 1), np.int32)
    given = rows, n, dim, centre, row_reach, columns, padded, floors, point_reach, slack
    device.run("nearest.screen", *given, found, blocks=-(-n // _TILE))
    return found
