"""Centroids for an inverted file: partitions that hold a query's neighbours and little else."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError, check_choice
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._clusters import UNEVEN, Clusters, evenness
from aliquot.cluster._inputs import check_vectors, unit_length
from aliquot.cluster._kmeans import Clustering
from aliquot.cluster._lloyd import Lloyd
from aliquot.cluster._majority import k_majority
from aliquot.cluster._ranking import BYTES_PER_CENTROID, learn_ranking
from aliquot.cluster._rows import open_rows

_MOST_LEARNT = 8192  # centroids; more would get too few queries each


def train_ivf(
    rows: Any,
    k: int,
    *,
    metric: str = "l2",
    max_iters: int | None = None,
    start: Any = None,
    queries: Any = None,
    seed: int = 0,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    progress: Callable[[float], None] = lambda done: None,
) -> Clustering:
    """Train `k` centroids for search. The arguments that `kmeans` has too mean the same.

    They suit an index that puts a row in the partition of its nearest centroid, and probes those
    nearest to a query. They are not means: up to 8,192 of them are trained on for recall against
    rows scanned, on 2,048 or more `queries`, or else on rows. `counts` are those before that step.

    `metric` is `"l2"`; `"dot"`, for which centroids have unit length; or `"hamming"`, for bits
    packed into uint8, of which as many rows are used as fit. For cosine, give `"l2"` unit vectors.
    """
    backend = Registry.default().backend(device, None if isinstance(rows, Iterator) else rows)
    dot = (metric := check_choice("metric", metric, ("l2", "dot", "hamming"))) == "dot"
    if (bits := metric == "hamming") and queries is not None:
        raise InvalidValueError("queries are of no use under hamming; leave them out")
    with backend.active(), open_rows(rows, backend, memory_limit, metric) as opened:
        job = Lloyd.checked(opened, k, max_iters, seed, start, lambda done: progress(done / 2))
        held = opened.held(job.seed)
        asked = held if queries is None else check_vectors("queries", queries, backend)
        if queries is not None and (len(asked) < 2048 or asked.shape[1] != opened.dim):
            message = f"queries must be 2,048 or more of {opened.dim:,} values, not {asked.shape}"
            raise InvalidValueError(message)
        found, counts = k_majority(job, held) if bits else job.run(held, _Balanced(backend, dot))
        if not bits and job.k <= min(_MOST_LEARNT, opened.budget // BYTES_PER_CENTROID):
            found = learn_ranking(
                backend, held, asked, found, dot, job.seed, lambda done: progress((1 + done) / 2)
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
