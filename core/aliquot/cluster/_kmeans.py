"""k-means for partitioning: close clusters, of like size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError, check_choice, check_integer
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.cluster._balance import even_out_unseen
from aliquot.cluster._inputs import check_vectors, random_order
from aliquot.cluster._lloyd import Clusters, move, seeding_passes, split

_ITERATIONS = 6
_SEEDING_ROWS = 24  # for each centroid
_STRIDE = 1.6  # times the way to the mean: stepping past it converges in fewer passes
_NEIGHBOURS = 32
_OVERSIZED = 1.75  # times the mean size
_ROWS_TO_SPARE = 64  # for each centroid; from there on, an eighth are kept back as a check
_SETTLED = 0.005  # the share of rows that still change cluster


@dataclass(frozen=True, eq=False)
class Clustering:
    """What `kmeans` found, on the backend's device."""

    centroids: Array
    """float32 `(k, dim)`."""
    counts: Array
    """The rows of each cluster in the last pass: int64 `(k,)`."""


def kmeans(
    rows: Any,
    k: int,
    *,
    metric: str = "l2",
    iterations: int | None = None,
    seed: int = 0,
    device: str | Backend = "auto",
    registry: Registry | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Clustering:
    """Cluster `rows` around `k` centroids. The same rows and seed give the same bits.

    Under `"cosine"` and `"dot"`, rows are clustered by direction and centroids have unit length.
    After seeding there are at most `iterations` passes over all the rows, 6 by default. A cluster
    that is empty, or far over the mean size, is repaired unless its rows are all alike.
    `progress` is called with the share of the work that is done.
    """
    backend = (registry or Registry.default()).backend(device, rows)
    spherical = check_choice("metric", metric, ("l2", "cosine", "dot")) != "l2"
    k = check_integer("k", k, 1)
    iterations = check_integer("iterations", _ITERATIONS if iterations is None else iterations, 1)
    rows = check_vectors("rows", rows, backend)
    if k > len(rows):
        raise InvalidValueError(f"k={k} needs at least that many rows, not {len(rows):,}")
    if spherical:
        rows = _unit_length(rows, backend)

    lloyd = _fit(rows, k, spherical, iterations, seed, backend, progress)

    def by_direction(offsets: Array, pieces: int) -> Clusters:
        unit = _unit_length(offsets, backend)
        return _fit(unit, pieces, True, _ITERATIONS, seed, backend, lambda done: None).outcome()

    evened = even_out_unseen(
        backend, rows, lloyd.labels, lloyd.unseen, lloyd.outcome(), lloyd.placed, by_direction
    )
    if evened is not None:
        return Clustering(
            evened, backend.xp.bincount(backend.nearest(rows, evened)[:, 0], minlength=k)
        )
    clusters = move(backend, rows, lloyd.labels, lloyd.centroids, 1.0)  # with the unseen rows too
    return Clustering(lloyd.placed(clusters.centroids[0]), clusters.count[0])


def _fit(
    rows: Array,
    k: int,
    spherical: bool,
    iterations: int,
    seed: int,
    backend: Backend,
    progress: Callable[[float], None],
) -> "_Lloyd":
    """Seed the centroids, and refine them."""
    seeding = seeding_passes(k, _SEEDING_ROWS, len(rows))
    order = random_order(len(rows), seed, "kmeans", backend)
    shuffled = rows[order[: seeding[-1][1]]]
    # A row is drawn to the centroid that it helped to place, so only others show the true sizes.
    unseen = order[-(len(rows) // 8) :] if len(rows) >= _ROWS_TO_SPARE * k else order[:0]
    work, done = sum(n for _, n in seeding) + iterations * len(rows), 0

    lloyd = _Lloyd(backend, shuffled[None, :1], spherical)
    for size, n in seeding:
        lloyd.grow(size)
        lloyd.run(shuffled[:n], stride=1.0, same_rows=n == len(lloyd.labels))
        progress((done := done + n) / work)
    for left in reversed(range(iterations)):
        if left >= 2:  # a centroid that is moved far needs passes to settle
            lloyd.even_out()
        else:
            lloyd.grow(k)
        settled = lloyd.rows is rows and lloyd.changed <= _SETTLED and lloyd.clusters.count.all()
        lloyd.run(rows, _STRIDE if left and not settled else 1.0, lloyd.rows is rows, unseen)
        progress((done := done + len(rows)) / work)
        if settled and lloyd.changed <= _SETTLED:
            break
    return lloyd


class _Lloyd:
    """The state of Lloyd's algorithm between passes."""

    clusters: Clusters
    unseen: Array

    def __init__(self, backend: Backend, centroids: Array, spherical: bool) -> None:
        self._backend, self._spherical = backend, spherical
        self.centroids = centroids
        self.rows: Array = None
        self.labels: Array = ()
        self.changed = 1.0

    def run(self, rows: Array, stride: float, same_rows: bool, unseen: Array = ()) -> None:
        """Assign the rows, and move the centroids by all but the rows numbered in `unseen`.

        A row of the last pass is tried only against the centroids nearest to where its cluster
        was. So such a pass costs the same for each row, whatever `k` is.
        """
        backend, points, among = self._backend, self.centroids[0], None
        if same_rows and len(points) > 3 * _NEIGHBOURS:
            near = backend.nearest(self.clusters.centroids[0], points, _NEIGHBOURS)
            among = self.labels[:, 0], backend.xp.sort(near, axis=1)
        labels = backend.nearest(rows, points, among=among)
        self.changed = float((labels != self.labels).mean()) if same_rows else 1.0
        self.rows, self.labels, self.unseen = rows, labels, unseen
        labels, padded = labels.copy(), backend.xp.concatenate([points, points[:1]])[None]
        if len(unseen):
            labels[unseen] = len(points)  # a cluster of their own, which is then dropped
        self.clusters = Clusters(*(f[:, :-1] for f in move(backend, rows, labels, padded, stride)))
        self._place(self.clusters.centroids)

    def grow(self, k: int) -> None:
        """Split clusters until there are `k`, none of them empty."""
        if self.rows is not None:
            # Rows times radius: halfway between the error of k-means and an even size.
            need = self._backend.xp.sqrt(self.clusters.count * self.clusters.error)
            self._place(split(self._backend, self.rows, self.clusters, k, need))

    def even_out(self) -> None:
        """Halve each oversized cluster, with the centroid of one that has a third of its rows."""
        count, k = self.clusters.count, self.centroids.shape[1]
        spare = self._backend.xp.where(count > _OVERSIZED * count.mean(), count // 3, 0)
        self._place(split(self._backend, self.rows, self.clusters, k, count, spare))

    def outcome(self) -> Clusters:
        """Return the clusters of the last pass, with the centroids as they now stand."""
        return self.clusters._replace(centroids=self.centroids)

    def placed(self, points: Array) -> Array:
        """Return `(k, dim)` points as centroids may stand: under some metrics, at unit length."""
        return _unit_length(points, self._backend) if self._spherical else points

    def _place(self, centroids: Array) -> None:
        self.centroids = self.placed(centroids[0])[None]


def _unit_length(rows: Array, backend: Backend) -> Array:
    """Scale rows to unit length. A row of zeros has no direction, and stays as it is."""
    lengths = backend.xp.sqrt(backend.squared_lengths(rows))
    return rows / backend.xp.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]
