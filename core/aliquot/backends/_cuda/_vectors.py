"""The kernels that k-means and product quantisation use, other than the search."""

import numpy as np

from aliquot.backends._base import Array, ClusterSums
from aliquot.backends._cuda._device import Device

_WORDS, _ROWS = 256, 64  # as in codes.cu


def squared_lengths(device: Device, rows: Array, origin: Array = None) -> Array:
    out = device.xp.empty(len(rows))
    given = device.packed(rows, np.float32), *rows.shape, origin
    device.run_lane_groups("sums.squared_lengths", len(rows), rows.shape[1], given, [out])
    return out


def codes(
    device: Device, rows: Array, codebook: Array, origins: tuple[Array, Array] | None
) -> Array:
    xp, n, (m, k, width) = device.xp, len(rows), codebook.shape
    words, found = xp.empty((m, width, _WORDS), np.float32), xp.empty((n, m), np.uint8)
    words[:, :, :k] = codebook.transpose(0, 2, 1)
    words[:, :, k:] = codebook[:, 0, :, None]
    centroids = labels = None
    if origins is not None:
        centroids, labels = (
            device.packed(origins[0], np.float32),
            device.packed(origins[1], np.int32),
        )
    given = device.packed(rows, np.float32), n, m, width, words, centroids, labels
    device.run("codes.encode", *given, found, blocks=-(-n // _ROWS) * m)
    return found


def residuals(device: Device, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
    n, (m, k, width) = len(picks), centroids.shape
    out = device.xp.empty((n, m * width), np.float32)
    kinds = np.float32, np.int64, np.int32, np.float32
    given = *map(device.packed, (rows, picks, labels, centroids), kinds), n, m, k, width
    device.run_lane_groups("sums.residuals", n * m, width, given, [out])
    return out


def cluster_sums(device: Device, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
    xp, n, (m, k, width) = device.xp, len(rows), centroids.shape
    kinds = np.float32, np.int32, np.float32
    given = *map(device.packed, (rows, labels, centroids), kinds), n, m, k, width
    squares, count, reach = xp.empty(n * m), xp.zeros((m, k), np.int64), xp.zeros((m, k))
    device.run_lane_groups("sums.measure", n * m, width, given, [squares, count, reach])

    bounds = xp.stack([xp.sqrt(reach), reach])
    scales = xp.ldexp(xp.ones_like(bounds), 62 - n.bit_length() - xp.frexp(bounds)[1])
    offset, error = xp.zeros((m, k, width), np.int64), xp.zeros((m, k), np.int64)
    farthest = xp.full((m, k), n, np.int64)
    sums = squares, reach, scales, offset, error, farthest
    device.run_lane_groups("sums.add_up", n * m, width, given, sums)
    offset = (offset / scales[0, :, :, None]).astype(np.float32)
    return ClusterSums(count, offset, error / scales[1], xp.where(count > 0, farthest, 0))
