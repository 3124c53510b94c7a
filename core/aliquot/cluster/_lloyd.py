"""Lloyd's algorithm, from random rows: first on small fresh batches, and then on all the rows.

An `Objective` says where centroids stand, and which are better spent on splitting another cluster.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Array, Backend, ClusterSums
from aliquot.cluster._clusters import Clusters, choose_splits, clusters_of, split
from aliquot.cluster._inputs import check_bits, check_vectors, random_rows
from aliquot.cluster._protocol import ClusterRequest
from aliquot.cluster._rows import Rows

PASSES = 4  # The default number of passes over all the rows.
BATCHES = (16, 16, 32, 32, 64, 64)  # The rows for each centroid in each warm-up batch.
SETTLING_PASSES = 2  # A centroid that has moved to another cluster needs this many passes.
# A batch is sized for at least this many centroids, since a small one costs next to nothing.
_MIN_BATCH_CENTROIDS = 64

# These limit the centroids that a row is compared with. `_State` says what an anchor is.
_MAX_WITHOUT_ANCHORS = 512  # With more centroids, the warm-up uses coarse anchors.
_MAX_OWN_ANCHORS = 8192  # With more, it costs too much to make each centroid an anchor.
_CENTROIDS_PER_COARSE_ANCHOR = 64
_COARSE_CANDIDATES = 256  # A coarse anchor lists this many centroids.
_LISTS_PER_CENTROID = 4  # A centroid may be on the lists of this many coarse anchors.
_OWN_CANDIDATES = 64  # A centroid's own anchor lists this many centroids.


class Objective(Protocol):
    """What the centroids are for, which decides where they stand and which of them move."""

    @property
    def dot(self) -> bool:
        """Whether a row goes to the largest inner product, and not to the least distance."""

    def place(self, points: Array, clusters: Clusters | None) -> Array:
        """Return the centroids for `points`: the means of `clusters`, or the initial centroids."""

    def cost_and_gain(self, clusters: Clusters) -> tuple[Array, Array]:
        """Return what it costs to remove each centroid, and what splitting its cluster gains."""


@dataclass(frozen=True)
class Lloyd:
    """A checked request for `k` centroids, and the schedule that trains them."""

    rows: Rows
    k: int
    passes: int
    seed: int
    start: Array
    """Up to `k` centroids to start from, or `None`."""
    progress: Callable[[float], None]
    batches: tuple[int, ...]
    """The rows for each centroid in each warm-up batch."""
    stride: float = 1
    """How far a centroid moves in every pass but the last. At 1, it moves to its mean."""

    @classmethod
    def from_request(
        cls, rows: Rows, request: ClusterRequest, progress: Callable[[float], None]
    ) -> "Lloyd":
        """Check the arguments of a request, whose rows have been opened as `rows`."""
        k = check_integer("k", request.k, 1)
        if k > rows.n_rows:
            raise InvalidValueError(f"k={k} needs at least that many rows, not {rows.n_rows:,}")
        _check_memory(rows, k)
        start = None if request.start is None else _checked_start(request.start, rows, k)
        max_iters = PASSES if request.max_iters is None else request.max_iters
        passes = check_integer("max_iters", max_iters, 1)
        seed = check_integer("seed", request.seed, 0, 2**64 - 1)
        return cls(rows, k, passes, seed, start, progress, BATCHES)

    @property
    def has_new_centroids(self) -> bool:
        """Whether `start` lacks any centroid. A warm-up and moves would only blur a full start."""
        return self.start is None or len(self.start) < self.k

    def initial_centroids(self, held: Array) -> Array:
        """Return the centroids of `start`, and random rows for the rest."""
        centroids = held[random_rows(len(held), self.k, self.seed, 0, self.rows.backend)]
        if self.start is not None:
            centroids[: len(self.start)] = self.start
        return centroids

    def run(self, held: Array, objective: Objective) -> tuple[Array, Array]:
        """Return the centroids, and their counts in the last pass. `held` is `rows.held(seed)`."""
        backend = self.rows.backend
        state = _State(backend, objective, objective.place(self.initial_centroids(held), None))
        if self.k > _MAX_WITHOUT_ANCHORS:
            state.anchors = self._coarse_anchors(held, objective)
        if self.has_new_centroids:
            self._warm_up(held, state, lambda done: self.progress(done / (1 + self.passes)))
        counts = self._full_passes(held, state)
        return state.centroids, counts

    def _coarse_anchors(self, held: Array, objective: Objective) -> Array:
        backend = self.rows.backend
        n_anchors = self.k // _CENTROIDS_PER_COARSE_ANCHOR
        initial = held[random_rows(len(held), n_anchors, self.seed, 0, backend)]
        coarse = _State(backend, objective, initial)
        self._warm_up(held, coarse, lambda done: None)
        return coarse.centroids

    def _warm_up(self, held: Array, state: "_State", progress: Callable[[float], None]) -> None:
        """Train the centroids on small batches, each drawn afresh from the rows held."""
        backend = self.rows.backend
        anchor_ids = state.nearest_anchors(held)
        for step, rows_per_centroid in enumerate(self.batches, 1):
            size = rows_per_centroid * max(len(state.centroids), _MIN_BATCH_CENTROIDS)
            batch = held
            picks = slice(None)
            if size < len(held):
                picks = backend.xp.sort(random_rows(len(held), size, self.seed, step, backend))
                batch = _take(backend, held, picks)
            known_anchors = None if anchor_ids is None else {0: anchor_ids[picks]}
            state.step([batch], known_anchors, may_move=True)
            progress(sum(self.batches[:step]) / sum(self.batches))

    def _full_passes(self, held: Array, state: "_State") -> Array:
        """Train on all the rows until the passes end or nothing moves, and return the counts."""
        rows = self.rows
        # Where the rows far outnumber those held, even an anchor's id for each would not fit.
        can_remember = 8 * rows.n_rows <= rows.budget
        known_anchors: dict[int, Array] | None = {} if can_remember else None
        reanchor = can_remember and _COARSE_CANDIDATES < self.k <= _MAX_OWN_ANCHORS
        for number in range(1, self.passes + 1):
            passes_left = self.passes - number
            before = state.centroids
            counts = state.step(
                [held] if len(held) == rows.n_rows else rows.chunks(),
                known_anchors,
                may_move=self.has_new_centroids and passes_left >= SETTLING_PASSES,
                reanchor=reanchor,
                stride=self.stride if passes_left else 1,
            )
            self.progress((1 + number) / (1 + self.passes))
            if bool((state.centroids == before).all()):
                break
        return counts


@dataclass
class _State:
    """The centroids between passes.

    Where there are many, each row has an *anchor*, and is compared only with the centroids on that
    anchor's list. So the cost of a row does not grow with `k`. An anchor is at first one of a few
    coarse centroids, and later the place where the row's own centroid stood.
    """

    backend: Backend
    objective: Objective
    centroids: Array
    anchors: Array = None

    def nearest_anchors(self, rows: Array) -> Array:
        """Return the id of each row's nearest anchor, or `None` if there are no anchors."""
        if self.anchors is None:
            return None
        return self.backend.nearest(rows, self.anchors, dot=self.objective.dot)[:, 0]

    def step(
        self,
        chunks: Iterable[Array],
        known_anchors: dict[int, Array] | None,
        *,
        may_move: bool,
        reanchor: bool = False,
        stride: float = 1,
    ) -> Array:
        """Make one pass over the rows, move the centroids, and return the clusters' sizes.

        Args:
            chunks: The rows.
            known_anchors: The anchors' ids for the rows of each chunk, under the chunk's number.
                The pass fills in what is missing, unless this is `None`.
            may_move: Whether a centroid that has rows may leave them to split another cluster.
            reanchor: Whether each row's own centroid becomes its anchor for the next pass.
            stride: How many times the way to its mean a centroid moves.
        """
        clusters = self._assign(chunks, known_anchors, reanchor)
        if reanchor:
            self.anchors = self.objective.place(clusters.means[0], clusters)
        if stride != 1:
            overshot = self.centroids + stride * (clusters.means - self.centroids)
            clusters = clusters._replace(means=overshot)
        means = self._split(clusters, may_move)
        self.centroids = self.objective.place(means[0], clusters)
        return clusters.count[0]

    def _assign(
        self, chunks: Iterable[Array], known_anchors: dict[int, Array] | None, reanchor: bool
    ) -> Clusters:
        """Give each row to its nearest centroid, and return the clusters that result."""
        backend = self.backend
        xp = backend.xp
        centroids = self.centroids
        lists = None if self.anchors is None else self._candidate_lists()
        total = None
        farthest = centroids
        for number, rows in enumerate(chunks):
            if known_anchors is not None and number in known_anchors:
                anchor_ids = known_anchors[number]
            else:
                anchor_ids = self.nearest_anchors(rows)
            among = None if anchor_ids is None else (anchor_ids, lists)
            labels = backend.nearest(rows, centroids, dot=self.objective.dot, among=among)
            if known_anchors is not None:
                known_anchors[number] = labels[:, 0] if reanchor else anchor_ids
            sums = backend.cluster_sums(rows, labels, centroids[None])
            farthest = xp.where(sums.count[0, :, None] > 0, rows[sums.farthest[0]], farthest)
            total = sums if total is None else ClusterSums(*map(xp.add, total, sums))
        assert total is not None
        return clusters_of(backend, centroids[None], total, farthest[None])

    def _candidate_lists(self) -> Array:
        """Return, for each anchor, the ascending ids of the centroids that its rows may go to."""
        backend = self.backend
        xp = backend.xp
        dot = self.objective.dot
        if len(self.anchors) == len(self.centroids):
            nearest = backend.nearest(self.anchors, self.centroids, _OWN_CANDIDATES, dot=dot)
            return xp.sort(nearest, axis=1)
        # A coarse anchor lists the centroids to which it is the nearest anchor, then those to which
        # it is the second nearest, and so on. A short list is filled up from the next anchor's.
        nearest = backend.nearest(self.centroids, self.anchors, _LISTS_PER_CENTROID, dot=dot)
        anchor_ids = nearest.T.reshape(-1)
        centroid_ids = xp.arange(len(anchor_ids)) % len(self.centroids)
        centroid_ids, edges = backend.partition(centroid_ids, anchor_ids, len(self.anchors))
        positions = (edges[:-1, None] + xp.arange(_COARSE_CANDIDATES)) % len(centroid_ids)
        return xp.sort(centroid_ids[positions], axis=1).astype(np.int32)

    def _split(self, clusters: Clusters, may_move: bool) -> Array:
        """Return the means, after the centroids that are worth least have split other clusters."""
        xp = self.backend.xp
        if may_move:
            cost, gain = self.objective.cost_and_gain(clusters)
        else:
            cost = np.inf
            gain = clusters.error
        cost = xp.where(clusters.count > 0, cost, -1.0)  # a centroid without rows is always free
        gain = xp.where(clusters.error > 0, gain, -1)  # rows that are all alike cannot be split
        return split(self.backend, clusters, choose_splits(self.backend, cost, gain))


def _check_memory(rows: Rows, k: int) -> None:
    """Refuse a memory limit that leaves no room for six copies of the centroids."""
    centroid_bytes = rows.row_bytes
    if rows.are_bits:  # each byte becomes eight counts of four bytes
        centroid_bytes += 31 * rows.dim
    needed = 6 * k * centroid_bytes
    if needed > 4 * rows.budget:  # the budget is a quarter of the limit
        raise InvalidValueError(
            f"{k:,} centroids of {rows.dim:,} values need a memory_limit of at least "
            f"{needed // 10**6 + 1:,}MB"
        )


def _checked_start(given: Any, rows: Rows, k: int) -> Array:
    if rows.are_bits:
        start = check_bits("start", given, rows.backend)
    else:
        start = check_vectors("start", given, rows.backend)
    if len(start) > k or start.shape[1] != rows.dim:
        raise InvalidValueError(
            f"start must be up to {k:,} centroids of {rows.dim:,} values, not {start.shape}"
        )
    return start


def _take(backend: Backend, rows: Array, picks: Array) -> Array:
    """Return `rows[picks]`. As residuals from the origin, they are gathered on all threads."""
    labels = backend.xp.zeros((len(picks), 1), np.int32)
    origin = backend.xp.zeros_like(rows[:1])[None]
    return backend.residuals(rows, picks, labels, origin)
