"""Centroids for an inverted file: partitions that hold a query's neighbours and little else."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import STRIDE, UNEVEN, Clusters, evenness
from aliquot.cluster._descent import BYTES_PER_CENTROID
from aliquot.cluster._inputs import check_vectors, unit_length
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._majority import k_majority
from aliquot.cluster._probing import learn_for_probing
from aliquot.cluster._protocol import Clusterer, Clustering, ClusterRequest
from aliquot.cluster._ranking import learn_ranking
from aliquot.cluster._repair import without_empty, without_outliers
from aliquot.cluster._rows import Rows, open_rows

_MOST_LEARNT = 8192  # centroids; more would get too few queries each
_FEWEST_LEARNT = 25  # with fewer, a search that chooses its probes finds nearly all without it
_MOST_CONVERGED = 256  # centroids that get twice the passes
# Under dot, a few of more centroids than this can draw most rows. A search with a fixed number of
# probes then scans nearly all of them: on a token table, three times as many as in even partitions.
_MOST_UNEVEN = 256
FEWEST_QUERIES = 2048


class IvfKMeans(Clusterer):
    """k-means, whose centroids then learn to rank the partitions.

    It trains for the probes that a request names, or else for the fewest rows scanned.
    """

    supports = "start", "queries", "hamming", "batches"
    adaptable = True

    def __init__(self, learns: bool = True) -> None:
        self._learns = learns

    def centroids(self, request: ClusterRequest) -> Array:
        return self.fit(request).centroids

    def fit(self, request: ClusterRequest) -> Clustering:
        backend = request.backend
        if request.metric == "hamming" and request.queries is not None:
            raise InvalidValueError("queries are of no use under hamming; leave them out")
        with (
            backend.active(),
            open_rows(request.rows, backend, request.memory_limit, request.metric) as rows,
        ):
            job = Lloyd.checked(rows, request, lambda done: request.progress(done / 2))
            queries = _checked_queries(request.queries, rows)
            held = rows.held(job.seed)
            if request.metric == "hamming":
                found, counts = k_majority(job, held)
            else:
                found, counts = self._train(request, job, held, queries)
        request.progress(1)
        return Clustering(found, counts)

    def _train(
        self, request: ClusterRequest, job: Lloyd, held: Array, queries: Array
    ) -> tuple[Array, Array]:
        backend = request.backend
        dot = request.metric == "dot"
        learns = self._learns and job.k <= min(_MOST_LEARNT, job.rows.budget // BYTES_PER_CENTROID)
        if (probing := request._probing) is None:
            found, counts = job.run(held, _Balanced(backend, dot))
            if learns:
                asked = held if queries is None else queries
                found = learn_ranking(
                    backend, held, asked, found, dot, job.seed, lambda d: job.progress(1 + d)
                )
        else:
            if dot and job.k > _MOST_UNEVEN:
                found, counts = job.run(held, _Balanced(backend, dot))
            else:
                found, counts = _converging(job, request).run(held, _Means(backend, dot))
            if not dot:
                found = without_outliers(backend, held, found)
            if learns and (job.k >= _FEWEST_LEARNT or queries is not None):
                found = learn_for_probing(backend, held, queries, found, dot, probing, job.seed)
        return without_empty(backend, held, found, dot), counts


def _converging(job: Lloyd, request: ClusterRequest) -> Lloyd:
    """Return the job with over-relaxed passes, and twice as many where those are cheap.

    Clusters reach their full sizes slowly, and those sizes set the budget of rows to scan.
    """
    is_cheap = request.max_iters is None and _FEWEST_LEARNT <= job.k <= _MOST_CONVERGED
    return replace(job, stride=STRIDE, passes=job.passes * (2 if is_cheap else 1))


def _checked_queries(given: Any, rows: Rows) -> Array:
    if given is None:
        return None
    queries = check_vectors("queries", given, rows.backend)
    if len(queries) < FEWEST_QUERIES or queries.shape[1] != rows.dim:
        raise InvalidValueError(
            f"queries must be {FEWEST_QUERIES:,} or more of {rows.dim:,} values, "
            f"not {queries.shape}"
        )
    return queries


@dataclass(frozen=True)
class _Means:
    """Lloyd's algorithm as it is. Only a centroid that has no rows moves to split a cluster."""

    backend: Backend
    dot: bool

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        return unit_length(points, self.backend) if self.dot else points

    def worth(self, clusters: Clusters) -> tuple[Array, Array]:
        """No centroid that has rows is given up, and the cluster of most error is split first."""
        return np.inf, clusters.error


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
