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

# *Learning* is the step after k-means that trains the centroids to rank the partitions.
_MOST_LEARNT = 8192  # More centroids than this would each get too few queries to learn from.
# With fewer centroids, a search that chooses its probes finds nearly everything without learning.
_FEWEST_LEARNT = 25
_MOST_CONVERGED = 256  # Up to this many centroids get twice the passes.
# Under dot, with more centroids than this, a few of them can draw most of the rows. A search with a
# fixed number of probes then scans nearly all the rows: on a token table, three times as many as in
# even partitions.
_MOST_UNEVEN = 256
FEWEST_QUERIES = 2048


class IvfKMeans(Clusterer):
    """k-means, whose centroids then learn to rank the partitions.

    If a request says how a search chooses its probes, the centroids are trained for that search.
    Otherwise they are trained for the fewest rows scanned. `learns=False` stops after k-means.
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
            # The job's progress runs from 0 to 1 in k-means, and from 1 to 2 in learning.
            job = Lloyd.from_request(rows, request, lambda done: request.progress(done / 2))
            queries = _checked_queries(request.queries, rows)
            held = rows.held(job.seed)
            if request.metric == "hamming":
                centroids, counts = k_majority(job, held)
            else:
                centroids, counts = self._train(request, job, held, queries)
        request.progress(1)
        return Clustering(centroids, counts)

    def _train(
        self, request: ClusterRequest, job: Lloyd, held: Array, queries: Array
    ) -> tuple[Array, Array]:
        """Return the centroids of float rows, and the clusters' sizes in k-means' last pass."""
        backend = request.backend
        dot = request.metric == "dot"
        probing = request._probing
        learns = self._learns and job.k <= min(_MOST_LEARNT, job.rows.budget // BYTES_PER_CENTROID)

        if probing is None or (dot and job.k > _MOST_UNEVEN):
            centroids, counts = job.run(held, _Balanced(backend, dot))
        else:
            centroids, counts = _converging(job, request).run(held, _Means(backend, dot))
            if not dot:
                centroids = without_outliers(backend, held, centroids)

        if learns and probing is None:
            queries = held if queries is None else queries
            centroids = learn_ranking(
                backend,
                held,
                queries,
                centroids,
                dot,
                job.seed,
                lambda done: job.progress(1 + done),
            )
        elif learns and probing is not None and (job.k >= _FEWEST_LEARNT or queries is not None):
            centroids = learn_for_probing(backend, held, queries, centroids, dot, probing, job.seed)
        return without_empty(backend, held, centroids, dot), counts


def _converging(job: Lloyd, request: ClusterRequest) -> Lloyd:
    """Return the job with over-relaxed passes, and twice as many where those are cheap.

    Clusters reach their full sizes slowly, and those sizes set the budget of rows to scan.
    """
    is_cheap = request.max_iters is None and _FEWEST_LEARNT <= job.k <= _MOST_CONVERGED
    passes = 2 * job.passes if is_cheap else job.passes
    return replace(job, stride=STRIDE, passes=passes)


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
    """The `Objective` of plain k-means. Only a centroid without rows moves to split a cluster."""

    backend: Backend
    dot: bool

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        return unit_length(points, self.backend) if self.dot else points

    def cost_and_gain(self, clusters: Clusters) -> tuple[Array, Array]:
        """No centroid that has rows is given up, and the cluster of most error is split first."""
        return np.inf, clusters.error


@dataclass(frozen=True)
class _Balanced:
    """The `Objective` of partitions of like size, none of which draws rows by being central."""

    backend: Backend
    dot: bool

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        """Move the points towards one sphere about the rows' mean.

        Where clusters explain little of the variance, the mean nearest the middle is near every
        row, and swallows them. Where they explain much, the means are right as they are. So the
        points go as far towards the sphere as the share of the variance that is unexplained.
        Where the means lie at very different distances from the middle, no one sphere suits them,
        and the points go less far.
        """
        backend = self.backend
        xp = backend.xp
        if self.dot:
            return unit_length(points, backend)
        if clusters is None:
            return points
        count = clusters.count[0]
        means = clusters.means[0]
        middle = ((means * count[:, None]).sum(axis=0) / count.sum()).astype(np.float32)
        within = clusters.error[0] / xp.maximum(count, 1)
        between = backend.squared_lengths(means - middle)
        unexplained = float(xp.median(within / xp.maximum(within + between, 1e-100)))
        pull = unexplained * evenness(between)

        offsets = points - middle
        squares = backend.squared_lengths(offsets)
        # The sphere's squared radius is the median of the squares. A pull of 1 would reach it.
        ratios = xp.where(squares > 0, xp.median(squares) / xp.maximum(squares, 1e-100), 1)
        growth = ratios ** (pull / 2) - 1
        return points + offsets * growth.astype(np.float32)[:, None]

    def cost_and_gain(self, clusters: Clusters) -> tuple[Array, Array]:
        """The centroid of a small cluster is given up to split one that is many times larger."""
        return UNEVEN * clusters.count, clusters.count
