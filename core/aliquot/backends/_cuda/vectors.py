"""The GPU's kernels of clustering."""

import numpy as np

from aliquot.backends._cuda._device import Device
from aliquot.backends._kernels import Array
from aliquot.backends._ranking import Partitions, RankingGradient
from aliquot.backends._reference.vectors import ClusterSums, VectorKernels

# These two are as in nearest.cu.
_TILE = 128
_DEPTH = 16

_MAX_SCORES = 1 << 23  # float64 scores that are held at once

_ROUNDING = 1.05 * 2.0**-24  # the relative error of one float32 operation, with a margin
_OTHER_STEPS = 8  # roundings beside those of the product: centring, and the bounds themselves
_UNDERFLOW = 1e-15  # added to each length, it covers what is flushed to zero


class CudaVectorKernels(VectorKernels):
    _device: Device

    def squared_lengths(self, rows: Array) -> Array:
        return _squared_lengths(self._device, rows)

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        xp = self.xp
        device = self._device
        rows = device.packed(rows, np.float32)
        points = device.packed(points, np.float32)
        groups: Array = None
        candidates: Array = None
        if among is not None:
            groups, candidates = (device.packed(part, np.int32) for part in among)
        if count == 1 and among is None:
            found = _screen(device, rows, points, dot)
            unsettled = xp.flatnonzero(found < 0)
        else:
            found = xp.empty((len(rows), count), np.int32)
            unsettled = xp.arange(len(rows))

        dim = rows.shape[1]
        n_choices = len(points) if among is None else candidates.shape[1]
        height = max(_MAX_SCORES // n_choices, 1)
        for start in range(0, len(unsettled), height):
            picks = unsettled[start : start + height]
            scores = xp.empty((len(picks), n_choices))
            inputs = rows, picks, len(picks), dim, points, groups, candidates, n_choices, bool(dot)
            device.run_lane_groups("nearest.score_exactly", scores.size, dim, inputs, [scores])
            if count == 1:
                best = scores.argmin(axis=1)[:, None]
            else:
                best = xp.argsort(scores, axis=1, kind="stable")[:, :count]
            if among is not None:
                best = candidates[groups[picks][:, None], best]
            found[picks] = best.astype(np.int32)
        return found

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        device = self._device
        n = len(picks)
        m, k, width = centroids.shape
        residuals = self.xp.empty((n, m * width), np.float32)
        rows = device.packed(rows, np.float32)
        picks = device.packed(picks, np.int64)
        labels = device.packed(labels, np.int32)
        centroids = device.packed(centroids, np.float32)
        inputs = rows, picks, labels, centroids, n, m, k, width
        device.run_lane_groups("sums.residuals", n * m, width, inputs, [residuals])
        return residuals

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        xp = self.xp
        device = self._device
        n = len(rows)
        m, k, width = centroids.shape
        rows = device.packed(rows, np.float32)
        labels = device.packed(labels, np.int32)
        centroids = device.packed(centroids, np.float32)
        inputs = rows, labels, centroids, n, m, k, width

        # The first pass finds each cluster's greatest squared distance, which bounds its sums.
        squares = xp.empty(n * m)
        count = xp.zeros((m, k), np.int64)
        max_square = xp.zeros((m, k))
        device.run_lane_groups("sums.measure", n * m, width, inputs, [squares, count, max_square])

        # The second pass adds in fixed point, at one scale for offsets and one for errors.
        bounds = xp.stack([xp.sqrt(max_square), max_square])
        scales = xp.ldexp(xp.ones_like(bounds), 62 - n.bit_length() - xp.frexp(bounds)[1])
        offset = xp.zeros((m, k, width), np.int64)
        error = xp.zeros((m, k), np.int64)
        farthest = xp.full((m, k), n, np.int64)
        sums = squares, max_square, scales, offset, error, farthest
        device.run_lane_groups("sums.add_up", n * m, width, inputs, sums)
        return ClusterSums(
            count=count,
            offset=(offset / scales[0, :, :, None]).astype(np.float32),
            error=error / scales[1],
            farthest=xp.where(count > 0, farthest, 0),
        )

    def _ranking_gradient(
        self,
        vectors: Array,
        squares: Array,
        partitions: Partitions,
        n_neighbours: int,
        queries_are_rows: bool,
    ) -> RankingGradient:
        with self.active():
            return super()._ranking_gradient(
                vectors, squares, partitions, n_neighbours, queries_are_rows
            )


def _squared_lengths(device: Device, rows: Array, origin: Array = None) -> Array:
    """Return each row's squared distance from `origin`, or from zero."""
    n, dim = rows.shape
    squares = device.xp.empty(n)
    inputs = device.packed(rows, np.float32), n, dim, origin
    device.run_lane_groups("sums.squared_lengths", n, dim, inputs, [squares])
    return squares


def _screen(device: Device, rows: Array, points: Array, dot: bool) -> Array:
    """Return each row's nearest point, `(n, 1)`, or -1 where float32 cannot be sure of it.

    Rounding errors grow with the vectors' lengths, so they are measured from the points' mean.
    `screen` in nearest.cu says how its arguments bound the error of a score.
    """
    xp = device.xp
    n, dim = rows.shape
    k = len(points)
    mean = points.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = points - mean
    row_centre = xp.zeros_like(mean) if dot else mean
    squares = _squared_lengths(device, centred)
    row_lengths = xp.sqrt(_squared_lengths(device, rows, row_centre)) + _UNDERFLOW
    row_reach = row_lengths.astype(np.float32)

    padded_k = -(-k // _TILE) * _TILE
    padded_dim = -(-dim // _DEPTH) * _DEPTH
    columns = xp.zeros((padded_dim, padded_k), np.float32)
    columns[:dim, :k] = centred.T
    bounds = xp.zeros((3, padded_k), np.float32)
    floors = bounds[0]
    point_reach = bounds[1]
    slack = bounds[2]
    point_reach[:k] = (xp.sqrt(squares) + _UNDERFLOW) * ((dim + _OTHER_STEPS) * _ROUNDING)
    floors[k:] = np.inf
    if not dot:
        slack[:k] = squares * (_OTHER_STEPS * _ROUNDING / 2)
        floors[:k] = squares / 2 - slack[:k]

    found = xp.empty((n, 1), np.int32)
    inputs = rows, n, dim, row_centre, row_reach, columns, padded_k, floors, point_reach, slack
    device.run("nearest.screen", *inputs, found, blocks=-(-n // _TILE))
    return found
