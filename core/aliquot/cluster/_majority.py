"""k-majority (Grana and others, 2013): Lloyd's algorithm on packed bits, by Hamming distance."""

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import UNEVEN, choose_splits
from aliquot.cluster._inputs import random_rows
from aliquot.cluster._lloyd import SETTLING_PASSES, Lloyd


def k_majority(job: Lloyd, rows: Array) -> tuple[Array, Array]:
    """Return centroids whose every bit is that of most of their rows, and the clusters' sizes."""
    backend = job.rows.backend
    xp = backend.xp
    k = job.k
    centroids = job.initial_centroids(rows)
    order = random_rows(len(rows), len(rows), job.seed, 1, backend)
    sizes = _batch_sizes(job, len(rows))
    n_done = 0
    for step, size in enumerate(sizes):
        batch = rows if size == len(rows) else rows[xp.roll(order, -n_done)[:size]]
        labels = backend.nearest_bits(batch, centroids)
        count = xp.bincount(labels, minlength=k)
        # For each cluster and bit, the margin is the number of ones less the number of zeros.
        margin = 2 * backend.bit_counts(batch, labels, k) - count[:, None].astype(np.int32)
        # A tie leaves the bit as it was.
        bits = xp.where(margin == 0, _unpack(backend, centroids), margin > 0)

        margin = xp.abs(margin)
        may_move = job.has_new_centroids and len(sizes) - step > SETTLING_PASSES
        _split_in_place(backend, bits, margin, count, may_move)
        centroids = xp.packbits(bits.reshape(-1)).reshape(k, -1)
        n_done += size
        job.progress(n_done / sum(sizes))
    return centroids, count


def _batch_sizes(job: Lloyd, n_rows: int) -> list[int]:
    """Return the number of rows in each step: first the warm-up batches, then the full passes."""
    warm_up = job.batches if job.has_new_centroids else ()
    sizes = [min(rows_per_centroid * job.k, n_rows) for rows_per_centroid in warm_up]
    return sizes + [n_rows] * job.passes


def _split_in_place(
    backend: Backend, bits: Array, agreement: Array, count: Array, may_move: bool
) -> None:
    """Halve large clusters by the bit that their rows agree on least.

    The centroid of an empty cluster is always free for that, and of a small one if `may_move`.
    """
    xp = backend.xp
    cost = xp.where(count > 0, UNEVEN * count if may_move else np.inf, -1)
    has_distinct_rows = agreement.min(axis=1) < count
    gain = xp.where(has_distinct_rows, count, -1)
    splits = choose_splits(backend, cost[None], gain[None])
    bits[splits.donor] = bits[splits.parent]
    bits[splits.donor, agreement[splits.parent].argmin(axis=1)] ^= 1


def _unpack(backend: Backend, centroids: Array) -> Array:
    return backend.xp.unpackbits(centroids.reshape(-1)).reshape(len(centroids), -1)
