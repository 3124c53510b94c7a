"""Lloyd's algorithm, from random rows: first on small fresh batches, and then on all the rows.

An `Objective` says where centroids stand, and which are better spent on splitting another cluster.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Array, Backend, ClusterSums
from aliquot.cluster._clusters import Clusters, clusters_of, pair_up, split
from aliquot.cluster._inputs import check_bits, check_vectors, random_rows
from aliquot.cluster._protocol import ClusterRequest
from aliquot.cluster._rows import Rows

PASSES = 4
BATCHES = (16, 16, 32, 32, 64, 64)  # rows for each centroid
_FEWEST_BATCHED = 64  # centroids that a batch is sized for; a small one costs next to nothing
SETTLING = 2  # passes that a moved centroid needs

_MOST_EXACT = 512  # centroids that a row is tried against, all of them
_MOST_LISTED = 8192  # centroids that are all tried against each other
_RANKS = 4  # anchors whose lists a centroid may be on
_GROUP_SIZE, _GROUP_CANDIDATES, _OWN_CANDIDATES = 64, 256, 64  # each in centroids


class Objective(Protocol):
    @property
    def dot(self) -> bool:
        """Whether a row goes to the largest inner product, and not to the least distance."""

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        """Return the centroids that stand for `points`, the means of `clusters` or the seeds."""

    def worth(self, clusters: Clusters) -> tuple[Array, Array]:
        """Return what it costs to remove each centroid, and what splitting its cluster gains."""


@dataclass(frozen=True)
class Lloyd:
    """A request for `k` centroids."""

    rows: Rows
    k: int
    passes: int
    seed: int
    start: Array
    progress: Callable[[float], None]
    batches: tuple[int, ...]
    stride: float = 1
    """How far a centroid goes towards its mean in all passes but the last: 1 is to it."""

    @classmethod
    def checked(cls, rows: Rows, request: ClusterRequest, progress: Any) -> "Lloyd":
        start, max_iters = request.start, request.max_iters
        if (k := check_integer("k", request.k, 1)) > rows.n_rows:
            raise InvalidValueError(f"k={k} needs at least that many rows, not {rows.n_rows:,}")
        bits = rows.dtype == np.uint8  # of which each has a count for each centroid
        if (least := 6 * k * (rows.row_bytes + 31 * rows.dim * bits)) > 4 * rows.budget:
            raise InvalidValueError(
                f"{k:,} centroids of {rows.dim:,} values need a memory_limit of at least "
                f"{least // 10**6 + 1:,}MB"
            )
        if start is not None:
            start = (check_bits if bits else check_vectors)("start", start, rows.backend)
            if len(start) > k or start.shape[1] != rows.dim:
                raise InvalidValueError(
                    f"start must be up to {k:,} centroids of {rows.dim:,} values, not {start.shape}"
                )
        passes = check_integer("max_iters", PASSES if max_iters is None else max_iters, 1)
        seed = check_integer("seed", request.seed, 0, 2**64 - 1)
        return cls(rows, k, passes, seed, start, progress, BATCHES)

    @property
    def grows(self) -> bool:
        """Whether any centroid is new. Small batches and moves would only blur a full start."""
        return self.start is None or len(self.start) < self.k

    def seeds(self, held: Array) -> Array:
        seeds = held[random_rows(len(held), self.k, self.seed, 0, self.rows.backend)]
        if self.start is not None:
            seeds[: len(self.start)] = self.start
        return seeds

    def run(self, held: Array, objective: Objective) -> tuple[Array, Array]:
        """Return the centroids, and their counts in the last pass. `held` is `rows.held(seed)`."""
        rows, backend, k, progress = self.rows, self.rows.backend, self.k, self.progress
        state = _State(backend, objective, objective.place(self.seeds(held), None))
        if k > _MOST_EXACT:
            state.anchors = self._anchors(held, objective)
        if self.grows:
            self._warm_up(held, state, lambda done: progress(done / (1 + self.passes)))

        # Where rows far outnumber those held, even their labels would pass the limit.
        groups: dict[int, Array] = {}
        remembers = 8 * rows.n_rows <= rows.budget
        for done in range(1, self.passes + 1):
            before, labels = state.centroids, groups if remembers else None
            chunks = [held] if len(held) == rows.n_rows else rows.chunks()
            relabels = remembers and _GROUP_CANDIDATES < k <= _MOST_LISTED
            moves = self.grows and self.passes - done >= SETTLING
            stride = self.stride if done < self.passes else 1
            clusters = state.step(chunks, labels, moves=moves, relabels=relabels, stride=stride)
            progress((1 + done) / (1 + self.passes))
            if bool((state.centroids == before).all()):
                break
        return state.centroids, clusters.count[0]

    def _warm_up(self, held: Array, state: "_State", progress: Callable[[float], None]) -> None:
        backend, groups = self.rows.backend, state.groups_of(held)
        for step, rate in enumerate(self.batches, 1):
            size = rate * max(len(state.centroids), _FEWEST_BATCHED)
            batch, picks = held, slice(None)
            if size < len(held):
                picks = backend.xp.sort(random_rows(len(held), size, self.seed, step, backend))
                batch = _take(backend, held, picks)
            state.step([batch], None if groups is None else {0: groups[picks]}, moves=True)
            progress(sum(self.batches[:step]) / sum(self.batches))

    def _anchors(self, held: Array, objective: Objective) -> Array:
        backend = self.rows.backend
        seeds = held[random_rows(len(held), self.k // _GROUP_SIZE, self.seed, 0, backend)]
        self._warm_up(held, coarse := _State(backend, objective, seeds), lambda done: None)
        return coarse.centroids


@dataclass
class _State:
    """Centroids between passes.

    With many of them, a row is tried only against those nearest to its anchor. That is a coarse
    centroid at first, and later where its own centroid was, so a row's cost does not follow `k`.
    """

    backend: Backend
    objective: Objective
    centroids: Array
    anchors: Array = None

    def groups_of(self, rows: Array) -> Array:
        """Return each row's anchor, or `None` if there are none."""
        if self.anchors is None:
            return None
        return self.backend.nearest(rows, self.anchors, dot=self.objective.dot)[:, 0]

    def _lists(self) -> Array:
        """Return each anchor's candidates."""
        backend, xp, dot = self.backend, self.backend.xp, self.objective.dot
        if len(self.anchors) == len(self.centroids):
            near = backend.nearest(self.anchors, self.centroids, _OWN_CANDIDATES, dot=dot)
            return xp.sort(near, axis=1)
        # First those centroids to which it is the nearest anchor, then the second nearest, and on.
        ranked = backend.nearest(self.centroids, self.anchors, _RANKS, dot=dot).T.reshape(-1)
        numbers = xp.arange(len(ranked)) % len(self.centroids)
        numbers, edges = backend.partition(numbers, ranked, len(self.anchors))
        places = (edges[:-1, None] + xp.arange(_GROUP_CANDIDATES)) % len(numbers)
        return xp.sort(numbers[places], axis=1).astype(np.int32)

    def step(
        self,
        chunks: Iterable[Array],
        groups: dict[int, Array] | None,
        *,
        moves: bool,
        relabels: bool = False,
        stride: float = 1,
    ) -> Clusters:
        """Make one pass. `groups` keeps each chunk's anchors, which `relabels` makes its labels."""
        backend, xp, dot, points = self.backend, self.backend.xp, self.objective.dot, self.centroids
        lists = None if self.anchors is None else self._lists()
        total, farthest = None, points
        for i, rows in enumerate(chunks):
            group = groups[i] if groups and i in groups else self.groups_of(rows)
            among = None if group is None else (group, lists)
            labels = backend.nearest(rows, points, dot=dot, among=among)
            if groups is not None:
                groups[i] = labels[:, 0] if relabels else group
            sums = backend.cluster_sums(rows, labels, points[None])
            farthest = xp.where(sums.count[0, :, None] > 0, rows[sums.farthest[0]], farthest)
            total = sums if total is None else ClusterSums(*map(xp.add, total, sums))
        assert total is not None
        clusters = clusters_of(backend, points[None], total, farthest[None])
        if relabels:
            self.anchors = self.objective.place(clusters.means[0], clusters)

        if stride != 1:
            clusters = clusters._replace(means=points + stride * (clusters.means - points))
        cost, gain = self.objective.worth(clusters) if moves else (np.inf, clusters.error)
        cost, gain = (
            xp.where(clusters.count > 0, cost, -1.0),
            xp.where(clusters.error > 0, gain, -1),
        )
        means = split(backend, clusters, pair_up(backend, cost, gain))
        self.centroids = self.objective.place(means[0], clusters)
        return clusters


def _take(backend: Backend, rows: Array, picks: Array) -> Array:
    """Return `rows[picks]`, gathered on all threads."""
    zeros = backend.xp.zeros((len(picks), 1), np.int32)
    return backend.residuals(rows, picks, zeros, backend.xp.zeros_like(rows[:1])[None])
