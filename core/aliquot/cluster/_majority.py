"""k-majority (Grana and others, 2013): Lloyd's algorithm on packed bits, by Hamming distance."""

import numpy as np

from aliquot.backends import Array
from aliquot.cluster._clusters import UNEVEN, pair_up
from aliquot.cluster._inputs import random_rows
from aliquot.cluster._lloyd import SETTLING, Lloyd


def k_majority(job: Lloyd, rows: Array) -> tuple[Array, Array]:
    """Return centroids whose every bit is that of most of their rows, and their counts."""
    backend, xp, k, centroids = job.rows.backend, job.rows.backend.xp, job.k, job.seeds(rows)
    order = random_rows(len(rows), len(rows), job.seed, 1, backend)
    sizes = [min(rate * k, len(rows)) for rate in job.batches * job.grows] + [
        len(rows)
    ] * job.passes
    for step, size in enumerate(sizes):
        batch = rows if size == len(rows) else rows[xp.roll(order, -sum(sizes[:step]))[:size]]
        count = xp.bincount(labels := backend.nearest_bits(batch, centroids), minlength=k)
        lead = 2 * backend.bit_counts(batch, labels, k) - count[:, None].astype(np.int32)
        bits = xp.where(lead == 0, xp.unpackbits(centroids.reshape(-1)).reshape(k, -1), lead > 0)

        # A cluster is halved by the bit that its rows agree on least.
        moves, lead = job.grows and len(sizes) - step > SETTLING, xp.abs(lead)
        cost = xp.where(count > 0, UNEVEN * count if moves else np.inf, -1)
        gain = xp.where(lead.min(axis=1) < count, count, -1)
        _, donors, parents = pair_up(backend, cost[None], gain[None])
        bits[donors] = bits[parents]
        bits[donors, lead[parents].argmin(axis=1)] ^= 1
        centroids = xp.packbits(bits.reshape(-1)).reshape(k, -1)
        job.progress(sum(sizes[: step + 1]) / sum(sizes))
    return centroids, count
