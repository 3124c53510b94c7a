"""k-means of rows that are all on the device."""

from collections.abc import Callable
from typing import NamedTuple

from aliquot.backends import Array, Backend
from aliquot.cluster._balance import even_out_unseen
from aliquot.cluster._inputs import random_order, unit_length
from aliquot.cluster._lloyd import Clusters, move, seeding_passes, split

ITERATIONS = 6
STRIDE = 1.6  # times the way to the mean: stepping past it converges in fewer passes
NEIGHBOURS = 32

_SEEDING_ROWS = 24  # for each centroid
_OVERSIZED = 1.75  # times the mean size
_ROWS_TO_SPARE = 64  # for each centroid; from there on, an eighth are kept back as a check
_SETTLED = 0.005  # the share of rows that still change cluster


class Job(NamedTuple):
    backend: Backend
    spherical: bool
    """Whether rows have unit length, and centroids must."""
    iterations: int
    seed: int


def flat_kmeans(
    rows: Array,
    k: int,
    job: Job,
    start: Array = None,
    progress: Callable[[float], None] = lambda done: None,
) -> tuple[Array, Array]:
    """Return `k` centroids and their counts."""
    backend, lloyd = job.backend, _fit(rows, k, job, start, progress)

    def by_direction(offsets: Array, pieces: int) -> Clusters:
        on_a_sphere = job._replace(spherical=True, iterations=ITERATIONS)
        unit = unit_length(offsets, backend)
        return _fit(unit, pieces, on_a_sphere, None, lambda done: None).outcome()

    evened = even_out_unseen(
        backend, rows, lloyd.labels, lloyd.unseen, lloyd.outcome(), lloyd.placed, by_direction
    )
    if evened is not None:
        return evened, backend.xp.bincount(backend.nearest(rows, evened)[:, 0], minlength=k)
    clusters = move(backend, rows, lloyd.labels, lloyd.centroids, 1.0)  # with the unseen rows too
    return lloyd.placed(clusters.centroids[0]), clusters.count[0]


def _fit(
    rows: Array, k: int, job: Job, start: Array, progress: Callable[[float], None]
) -> "_Lloyd":
    """Seed the centroids, and refine them."""
    backend, spherical, iterations, seed = job
    seeding = seeding_passes(k, _SEEDING_ROWS, len(rows), 1 if start is None else len(start))
    order = random_order(len(rows), seed, "kmeans", backend)
    shuffled = rows[order[: seeding[-1][1]]]
    # A row is drawn to the centroid that it helped to place, so only others show the true sizes.
    unseen = order[-(len(rows) // 8) :] if len(rows) >= _ROWS_TO_SPARE * k else order[:0]
    work, done = sum(n for _, n in seeding) + iterations * len(rows), 0

    lloyd = _Lloyd(backend, shuffled[:1] if start is None else start, spherical)
    if start is not None and len(start) == k:  # a few rows would only blur them
        lloyd.run(rows, 1.0, False, unseen)
        seeding, done = [], work - iterations * len(rows)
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
        lloyd.run(rows, STRIDE if left and not settled else 1.0, lloyd.rows is rows, unseen)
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
        self.centroids = self.placed(centroids)[None]
        self.rows: Array = None
        self.labels: Array = ()
        self.changed = 1.0

    def run(self, rows: Array, stride: float, same_rows: bool, unseen: Array = ()) -> None:
        """Assign the rows, and move the centroids by all but the rows numbered in `unseen`.

        A row of the last pass is tried only against the centroids nearest to where its cluster
        was. So such a pass costs the same for each row, whatever `k` is.
        """
        backend, points, among = self._backend, self.centroids[0], None
        if same_rows and len(points) > 3 * NEIGHBOURS:
            near = backend.nearest(self.clusters.centroids[0], points, NEIGHBOURS)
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
        return unit_length(points, self._backend) if self._spherical else points

    def _place(self, centroids: Array) -> None:
        self.centroids = self.placed(centroids[0])[None]
