"""Centroids for an inverted file: partitions that hold a query's neighbours and little else."""

from dataclasses import dataclass

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import UNEVEN, Clusters, evenness
from aliquot.cluster._inputs import check_vectors, unit_length
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._majority import k_majority
from aliquot.cluster._protocol import Clusterer, Clustering, ClusterRequest
from aliquot.cluster._ranking import BYTES_PER_CENTROID, learn_ranking
from aliquot.cluster._rows import open_rows

_MOST_LEARNT = 8192  # centroids; more would get too few queries each


class IvfKMeans(Clusterer):
    """Balanced k-means, whose centroids then learn to rank the partitions."""

    supports, adaptable = ("start", "queries", "hamming", "batches"), True

    def __init__(self, learns: bool = True) -> None:
        self._learns = learns

    def centroids(self, request: ClusterRequest) -> Array:
        return self.fit(request).centroids

    def fit(self, request: ClusterRequest) -> Clustering:
        backend, metric, progress = request.backend, request.metric, request.progress
        dot, bits, queries = metric == "dot", metric == "hamming", request.queries
        limit = request.memory_limit
        if bits and queries is not None:
            raise InvalidValueError("queries are of no use under hamming; leave them out")
        with backend.active(), open_rows(request.rows, backend, limit, metric) as rows:
            job = Lloyd.checked(rows, request, lambda done: progress(done / 2))
            held = rows.held(job.seed)
            asked = held if queries is None else check_vectors("queries", queries, backend)
            if queries is not None and (len(asked) < 2048 or asked.shape[1] != rows.dim):
                message = f"queries must be 2,048 or more of {rows.dim:,} values, not {asked.shape}"
                raise InvalidValueError(message)
            found, counts = (
                k_majority(job, held) if bits else job.run(held, _Balanced(backend, dot))
            )
            most = min(_MOST_LEARNT, rows.budget // BYTES_PER_CENTROID)
            if self._learns and not bits and job.k <= most:
                found = learn_ranking(
                    backend,
                    held,
                    asked,
                    found,
                    dot,
                    job.seed,
                    lambda done: progress((1 + done) / 2),
                )
        progress(1)
        return Clustering(found, counts)


@dataclass(frozen=True)
class _Balanced:
    """Partitions of like size, none of which draws rows just by being near the middle."""

    backend: Backend
    dot: bool

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        """Move the points towards one sphere about the rows' mean.

        Where clusters explain little of the variance, the mean nearest the middle is near every
        row, and swallows them. Where they explain much, the means are right as they are. So the
        points go as far towards the sphere as the share of the variance that is unexplained.
        Where they are of every length, no one sphere suits, and they go less far.
        """
        backend, xp = self.backend, self.backend.xp
        if self.dot or clusters is None:
            return unit_length(points, backend) if self.dot else points
        count, means = clusters.count[0], clusters.means[0]
        middle = ((means * count[:, None]).sum(axis=0) / count.sum()).astype(np.float32)
        within = clusters.error[0] / xp.maximum(count, 1)
        between = backend.squared_lengths(means - middle)
        share = float(xp.median(within / xp.maximum(within + between, 1e-100))) * evenness(between)
        squares = backend.squared_lengths(offsets := points - middle)
        ratios = xp.where(squares > 0, xp.median(squares) / xp.maximum(squares, 1e-100), 1)
        return points + offsets * (ratios ** (share / 2) - 1).astype(np.float32)[:, None]

    def worth(self, clusters: Clusters) -> tuple[Array, Array]:
        return UNEVEN * clusters.count, clusters.count
