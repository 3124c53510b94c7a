"""The kernels that k-means and product quantisation use, other than the search."""

import numpy as np

from aliquot.backends._base import Array, ClusterSums
from aliquot.backends._cuda._card import Card

_WORDS, _ROWS = 256, 64  # as in codes.cu


def squared_lengths(card: Card, rows: Array, origin: Array = None) -> Array:
    out = card.xp.empty(len(rows))
    given = card.packed(rows, np.float32), *rows.shape, origin
    card.run_teams("sums.squared_lengths", len(rows), rows.shape[1], given, [out])
    return out


def codes(card: Card, rows: Array, codebook: Array, origins: tuple[Array, Array] | None) -> Array:
    xp, n, (m, k, width) = card.xp, len(rows), codebook.shape
    words, found = xp.empty((m, width, _WORDS), np.float32), xp.empty((n, m), np.uint8)
    words[:, :, :k] = codebook.transpose(0, 2, 1)
    words[:, :, k:] = codebook[:, 0, :, None]
    centroids = labels = None
    if origins is not None:
        centroids, labels = card.packed(origins[0], np.float32), card.packed(origins[1], np.int32)
    given = card.packed(rows, np.float32), n, m, width, words, centroids, labels
    card.run("codes.encode", *given, found, blocks=-(-n // _ROWS) * m)
    return found


def residuals(card: Card, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
    n, (m, k, width) = len(picks), centroids.shape
    out = card.xp.empty((n, m * width), np.float32)
    kinds = np.float32, np.int64, np.int32, np.float32
    given = *map(card.packed, (rows, picks, labels, centroids), kinds), n, m, k, width
    card.run_teams("sums.residuals", n * m, width, given, [out])
    return out


def cluster_sums(card: Card, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
    xp, n, (m, k, width) = card.xp, len(rows), centroids.shape
    kinds = np.float32, np.int32, np.float32
    given = *map(card.packed, (rows, labels, centroids), kinds), n, m, k, width
    squares, count, reach = xp.empty(n * m), xp.zeros((m, k), np.int64), xp.zeros((m, k))
    card.run_teams("sums.measure", n * m, width, given, [squares, count, reach])

    bounds = xp.stack([xp.sqrt(reach), reach])
    scales = xp.ldexp(xp.ones_like(bounds), 62 - n.bit_length() - xp.frexp(bounds)[1])
    offset, error = xp.zeros((m, k, width), np.int64), xp.zeros((m, k), np.int64)
    farthest = xp.full((m, k), n, np.int64)
    sums = squares, reach, scales, offset, error, farthest
    card.run_teams("sums.add_up", n * m, width, given, sums)
    offset = (offset / scales[0, :, :, None]).astype(np.float32)
    return ClusterSums(count, offset, error / scales[1], xp.where(count > 0, farthest, 0))
