"""Product quantisation (Jégou, Douze and Schmid, 2011), trained for search.

A row's residual from its nearest centroid is cut into `m` sub-vectors. Each sub-space has `k`
codewords, which Lloyd's algorithm trains on batches that double in size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import (
    STRIDE,
    Clusters,
    Splits,
    choose_splits,
    clusters_of,
    evenness,
    split,
)
from aliquot.cluster._inputs import random_rows

_BATCHES = (8, 8, 16, 16, 32, 32, 64, 64, 128, 256)  # The batches' sizes, in 256ths of the rows.
_SETTLING_BATCHES = 4  # In this many last batches, a codeword that has rows stays with them.
# A codeword moves to split a cluster whose sum of distances is this many times that of its own.
_UNEVEN = 12
# Among residuals, each row adds this fraction of the mean distance to its cluster's sum.
_DISTANCE_FLOOR = 0.5
_PRIOR_ROWS = 8  # A centroid with this few rows in a batch follows them only half way.
_MAX_STEP = 0.1  # In one batch, a centroid moves at most this fraction of the gap to the next.
_MAX_STRETCH = 1.1
MAX_ADAPTED = 8192  # More centroids than this would each get too few rows to adapt to.


@dataclass(frozen=True, eq=False)
class Quantizer:
    """What `train_pq` found, on the backend's device. `Backend.codes` encodes with it."""

    codebook: Array
    """The codewords: float32 `(num_sub_vectors, 2**num_bits, dim // num_sub_vectors)`."""
    centroids: Array
    """The centroids that residuals are taken from, or `None`."""


class Codewords(NamedTuple):
    """The outcome of training."""

    clusters: Clusters
    """The clusters of the last batch, with the codewords as their means."""
    centroids: Array
    evenness: float
    """The evenness of the residuals' lengths. Adapting and stretching both fade as it falls."""


def fit_codewords(
    backend: Backend,
    rows: Array,
    m: int,
    k: int,
    centroids: Array,
    adapt_centroids: bool,
    seed: int,
    progress: Callable[[float], None],
) -> Codewords:
    """Train `k` codewords in each of `m` sub-spaces, on the rows' residuals from `centroids`."""
    xp = backend.xp
    n_rows = len(rows)
    order = random_rows(n_rows, n_rows, seed, 0, backend)
    labels = backend.nearest(rows, centroids)
    initial = backend.residuals(rows, order[-k:], labels[order[-k:]], centroids[None])
    codebook = xp.ascontiguousarray(initial.reshape(k, m, -1).transpose(1, 0, 2))
    size_unit = max(n_rows // 256, 256)
    sizes = [min(n_units * size_unit, n_rows) for n_units in _BATCHES]
    n_done = 0
    for number, size in enumerate(sizes, 1):
        batches_left = len(sizes) - number
        is_settling = batches_left < _SETTLING_BATCHES
        picks = xp.sort(order[(n_done + xp.arange(size)) % n_rows])
        batch = backend.residuals(rows, picks, labels[picks], centroids[None])
        batch_evenness = evenness(backend.squared_lengths(batch))
        codes = backend.codes(batch, codebook)
        clusters = _clusters_of_batch(backend, batch, codes, codebook)

        if adapt_centroids and is_settling:
            steps = _mean_errors(backend, batch, codes, clusters.means, labels[picks], centroids)
            max_step = _MAX_STEP * batch_evenness
            centroids = centroids + _shortened(backend, steps, centroids, max_step)
        del batch  # so that it is freed before the next one is made

        if is_settling and batches_left:
            clusters = clusters._replace(means=codebook + STRIDE * (clusters.means - codebook))
        splits = _codeword_splits(
            backend, clusters, size, are_residuals=bool(centroids.any()), may_move=not is_settling
        )
        codebook = split(backend, clusters, splits)
        n_done += size
        progress(n_done / sum(sizes))
    return Codewords(clusters._replace(means=codebook), centroids, batch_evenness)


def stretched(backend: Backend, codewords: Codewords) -> Array:
    """Stretch each sub-space's codewords about their mean, towards the variance of its rows.

    The variance of the rows is that of the codewords, and the error that the codes leave.
    """
    xp = backend.xp
    clusters = codewords.clusters
    count = clusters.count[..., None]
    mean = (count * clusters.means).sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True)
    offsets = clusters.means - mean
    kept = xp.einsum("mkw,mkw,mk->m", offsets, offsets, clusters.count.astype(np.float64))
    lost = clusters.error.sum(axis=1)
    full_stretch = xp.sqrt(1 + lost / xp.where(kept > 0, kept, np.inf))
    growth = xp.minimum(full_stretch, _MAX_STRETCH) - 1
    offsets *= codewords.evenness**2 * growth[:, None, None]
    offsets += clusters.means
    return offsets.astype(np.float32)


def _clusters_of_batch(backend: Backend, batch: Array, codes: Array, codebook: Array) -> Clusters:
    m = len(codebook)
    sums = backend.cluster_sums(batch, codes, codebook)
    sub_vectors = batch.reshape(len(batch), m, -1)
    farthest = sub_vectors[sums.farthest, backend.xp.arange(m)[:, None]]
    return clusters_of(backend, codebook, sums, farthest)


def _codeword_splits(
    backend: Backend, clusters: Clusters, n_rows: int, are_residuals: bool, may_move: bool
) -> Splits:
    """Choose the codewords that move, from where the rows are near to where they are far."""
    xp = backend.xp
    distances = xp.sqrt(clusters.count * clusters.error)  # about the sum of the rows' distances
    if are_residuals:
        # A search by distance looks for the rows of a tight region as often as for any others.
        total = distances.sum(axis=1, keepdims=True)
        distances += _DISTANCE_FLOOR * clusters.count * total / n_rows
    has_rows = clusters.count > 0
    cost = xp.where(has_rows, _UNEVEN * distances if may_move else np.inf, -1)
    # A codeword that encodes its rows without loss stays.
    cost = xp.where(has_rows & (clusters.error == 0), np.inf, cost)
    gain = xp.where(clusters.error > 0, distances, -1)
    return choose_splits(backend, cost, gain)


def _mean_errors(
    backend: Backend, batch: Array, codes: Array, codebook: Array, labels: Array, centroids: Array
) -> Array:
    """Return the mean error that the codes leave in each centroid's rows, shrunk towards zero."""
    errors = backend.residuals(batch, backend.xp.arange(len(batch)), codes, codebook)
    sums = backend.cluster_sums(errors, labels, backend.xp.zeros_like(centroids)[None])
    return sums.offset[0] / (sums.count[0, :, None] + _PRIOR_ROWS).astype(np.float32)


def _shortened(backend: Backend, steps: Array, centroids: Array, max_step: float) -> Array:
    """Keep each step under a fraction of the gap to the next centroid, so that partitions hold."""
    if len(centroids) == 1:
        return steps
    xp = backend.xp
    nearest_other = backend.nearest(centroids, centroids, 2)[:, 1]
    squared_gaps = backend.squared_lengths(centroids - centroids[nearest_other])
    squared_steps = xp.maximum(backend.squared_lengths(steps), 1e-100)
    scale = xp.sqrt(xp.minimum(max_step**2 * squared_gaps / squared_steps, 1))
    return steps * scale.astype(np.float32)[:, None]
