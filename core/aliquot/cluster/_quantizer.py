"""Product quantisation (Jégou, Douze and Schmid, 2011), trained for search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import STRIDE, Clusters, clusters_of, evenness, pair_up, split
from aliquot.cluster._inputs import random_rows

_BATCHES = (8, 8, 16, 16, 32, 32, 64, 64, 128, 256)  # in 256ths of the rows
_SETTLING = 4  # the last batches, in which no codeword is moved to split another
_UNEVEN = 12  # a cluster is split with the codeword of one that has this many times less distance
_LEAST_NEED = 0.5  # of the mean distance; it is added for each row of a residual
_PRIOR_ROWS = 8  # a centroid with this few rows in a batch follows them only half way
_MOST_STEP = 0.1  # of the gap to the next centroid, in one batch
_MOST_STRETCH = 1.1
MOST_ADAPTED = 8192  # centroids; more would get too few rows each to learn from


@dataclass(frozen=True, eq=False)
class Quantizer:
    """What `train_pq` found, on the backend's device. `Backend.codes` encodes with it."""

    codebook: Array
    """float32 `(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`."""
    centroids: Array
    """The centroids that residuals are taken from, or `None`."""


def fit_codewords(
    backend: Backend,
    rows: Array,
    m: int,
    k: int,
    origins: Array,
    adapts: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Clusters, Array, float]:
    """Return the codewords' clusters, the origins, and the residuals' evenness."""
    xp, n = backend.xp, len(rows)
    order, labels = random_rows(n, n, seed, 0, backend), backend.nearest(rows, origins)
    seeds = backend.residuals(rows, order[-k:], labels[order[-k:]], origins[None])
    codebook = xp.ascontiguousarray(seeds.reshape(k, m, -1).transpose(1, 0, 2))
    sizes, done = [min(rate * max(n // 256, 256), n) for rate in _BATCHES], 0
    for left, size in zip(reversed(range(len(sizes))), sizes, strict=True):
        picks = xp.sort(order[(done + xp.arange(size)) % n])
        batch = backend.residuals(rows, picks, labels[picks], origins[None])
        even = evenness(backend.squared_lengths(batch))  # both refinements fade with it
        codes = backend.codes(batch, codebook)
        sums = backend.cluster_sums(batch, codes, codebook)
        farthest = batch.reshape(size, m, -1)[sums.farthest, xp.arange(m)[:, None]]
        clusters = clusters_of(backend, codebook, sums, farthest)
        if adapts and left < _SETTLING:
            steps = _mean_errors(backend, batch, codes, clusters.means, labels[picks], origins)
            origins = origins + _shortened(backend, steps, origins, _MOST_STEP * even)
        if 0 < left < _SETTLING:
            clusters = clusters._replace(means=codebook + STRIDE * (clusters.means - codebook))
        need = xp.sqrt(clusters.count * clusters.error)  # about the sum of the rows' distances
        if origins.any():  # by distance, the rows of a tight region are searched for as others are
            need += _LEAST_NEED * clusters.count * need.sum(axis=1, keepdims=True) / size
        cost = xp.where(clusters.count > 0, _UNEVEN * need if left >= _SETTLING else np.inf, -1)
        cost = xp.where((clusters.count > 0) & (clusters.error == 0), np.inf, cost)
        pairs = pair_up(backend, cost, xp.where(clusters.error > 0, need, -1))
        codebook = split(backend, clusters, pairs)
        del batch, sums, farthest  # before the next ones are made
        progress((done := done + size) / sum(sizes))
    return clusters._replace(means=codebook), origins, even


def _mean_errors(
    backend: Backend, batch: Array, codes: Array, codebook: Array, labels: Array, origins: Array
) -> Array:
    errors = backend.residuals(batch, backend.xp.arange(len(batch)), codes, codebook)
    sums = backend.cluster_sums(errors, labels, backend.xp.zeros_like(origins)[None])
    return sums.offset[0] / (sums.count[0, :, None] + _PRIOR_ROWS).astype(np.float32)


def _shortened(backend: Backend, steps: Array, origins: Array, most: float) -> Array:
    """Keep each step under a share of the gap to the next centroid, so that partitions hold."""
    if len(origins) == 1:
        return steps
    gaps = backend.squared_lengths(origins - origins[backend.nearest(origins, origins, 2)[:, 1]])
    allowed = most**2 * gaps / backend.xp.maximum(backend.squared_lengths(steps), 1e-100)
    return steps * backend.xp.sqrt(backend.xp.minimum(allowed, 1)).astype(np.float32)[:, None]


def stretched(backend: Backend, clusters: Clusters, even: float) -> Array:
    """Stretch each sub-space's codewords towards the variance of its rows: theirs and the error."""
    xp, words, count = backend.xp, clusters.means, clusters.count[..., None]
    mean = (count * words).sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True)
    offsets = words - mean
    kept = xp.einsum("mkw,mkw,mk->m", offsets, offsets, clusters.count.astype(np.float64))
    lost = clusters.error.sum(axis=1)
    gain = xp.minimum(xp.sqrt(1 + lost / xp.where(kept > 0, kept, np.inf)), _MOST_STRETCH) - 1
    offsets *= even**2 * gain[:, None, None]
    offsets += words
    return offsets.astype(np.float32)
