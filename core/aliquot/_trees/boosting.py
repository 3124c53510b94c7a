"""Boosting a table: the margins of its rows, and one round of trees after another."""

import ctypes
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Int64s, Struct, round_up, struct
from aliquot._jit.team import Team, current_team
from aliquot._trees.allocation import adapt_grower, new_grower
from aliquot._trees.layout import Search, layout_of
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.objectives import Objective
from aliquot._trees.params import TreeParams
from aliquot._trees.state import Gradients, Grower
from aliquot._trees.targets import Labels, by_output
from aliquot._trees.tree import Forest, RoundShape, Status, Tree

ENOUGH_ROWS = 2_000_000
"""A tree may be as noisy as one that is searched on a uniform sample of this many rows."""

_CLASS_NOISE = 0.02  # the variance that a classifier may add by leaving out easy rows
_HISTOGRAM_BYTES = 96 << 20  # nodes beyond this give up their slots, and their children cost more
_WHOLE_ROOT_PERIOD = 16  # rounds between full searches of the root, which cost a third of a tree
_FIRST_CAPACITY = 2047  # nodes; a tree that needs more is grown again with more
# With several outputs, each thread grows whole trees if that keeps enough of them busy, and if
# their growers, which take 28 bytes a row, stay small.
_MIN_BUSY_SHARE = 0.7
_MAX_ROWS_ALONE = 3_000_000


@dataclass(frozen=True)
class RowSampling:
    """How to choose the rows that a round's splits are searched on. By default the grower does."""

    rate: float | None = None
    """The fraction of the rows to draw by their gradients. With 1, all are used."""
    factors: NDArray[np.float32] | None = None
    """The caller's own sample: a weight for each row, which is 0 for those that are left out."""
    shapes_leaves: bool = False
    """Whether the leaves come from the caller's sample too, and not from all the rows."""


@struct
class ScoredRows(Struct):
    """An evaluation set, whose margins each round's trees are added to."""

    matrix: BinnedMatrix
    forest: Forest
    margins: Float32s
    stride: int
    team: Team
    predict: int
    """The address of the kernel that scores one task's rows."""


@struct
class Round(Struct):
    """The kernels of a round and their arguments, by address."""

    team: Team
    forest: Forest
    objective_kernel: int
    objective: int
    n_objective_tasks: int
    """The number of the objective's tasks, or 0 if the gradients are already computed."""
    grow_tree: int
    grow_group: int
    n_growers: int
    """Either the team shares one grower, or each thread grows whole trees in its own."""
    growers: Int64s
    score: int
    """The kernel that adds the round's trees to the margins of an evaluation set."""
    n_scored: int
    scored: Int64s
    """The address of each evaluation set's `ScoredRows`."""
    is_finished: bool
    """Whether all the trees are grown. If not, their statuses say what they need."""


class Boosting:
    """Grows trees on a table. A seed gives the same trees on any number of threads.

    One thread at a time may use it. Margins are given as `(rows, outputs)`, and are kept as
    `[output, row]`, with padding after the rows.
    """

    def __init__(self, matrix: BinnedMatrix, margins: NDArray[Any], shape: RoundShape) -> None:
        assert margins.shape == (matrix.n_rows, shape.n_groups * shape.leaf_size)
        self._matrix = matrix
        self.seed = 0
        self._team = current_team()
        self._has_categories = bool(matrix.column_records["is_categorical"].any())
        self.margins = _copy_by_output(margins)
        self._gradients = Gradients(
            stride=self.margins.shape[1],
            grad=by_output(len(self.margins), matrix.n_rows),
            hess=by_output(len(self.margins), matrix.n_rows),
            margins=self.margins,
        )
        self._round = Round(
            team=self._team,
            grow_tree=load_kernel("_trees.grower.grow_tree", Grower).address,
            grow_group=load_kernel("_trees.rounds.grow_group", Round).address,
            forest=Forest.blank(shape, matrix),
        )
        self._objective: Objective | None = None
        self._has_gradients = False
        self._scored: list[ScoredRows] = []
        self._growers: list[Grower] = []
        self._floating_point_grower: Grower | None = None
        self._search: Search | None = None

    def follow(self, matrix: BinnedMatrix, margins: NDArray[Any]) -> NDArray[np.float32]:
        """Keep the margins of an evaluation set up to date, in the array that is returned."""
        kept = _copy_by_output(margins)
        scored = ScoredRows(matrix=matrix, forest=self._round.forest, margins=kept)
        scored.stride = kept.shape[1]
        scored.team = self._team
        scored.predict = load_kernel("_trees.predict.predict_rows", ScoredRows).address
        self._scored.append(scored)
        self._round.score = load_kernel("_trees.predict.predict_set", ScoredRows).address
        self._round.n_scored = len(self._scored)
        self._round.scored = _addresses(self._scored)
        return kept

    def go_on_from(self, best_columns: Sequence[int]) -> None:
        """Continue a model, given `Outcome.best_column` for each tree of its last round."""
        if len(best_columns) == len(self._outcomes):
            self._outcomes["best_column"] = best_columns

    def set_params(self, params: TreeParams) -> None:
        """Set the parameters of the rounds to come."""
        self._params = params
        search = Search.EXACT if params.is_exact else Search.TWO_STAGE
        if search is self._search:
            self._adapt_growers()
        else:
            self._search = search
            self._allocate(min(_most_nodes(params), _FIRST_CAPACITY))

    def set_leaf_quantiles(self, quantiles: Sequence[float] | None, labels: Labels) -> None:
        """Make each output's leaves a quantile of their residuals. `None` turns that off."""
        gradients = self._gradients
        if quantiles is None:
            gradients.quantiles = None
            return
        gradients.quantiles = np.resize(np.array(quantiles, np.float32), len(self.margins))
        gradients.labels = np.ascontiguousarray(labels.values.T, np.float32)
        gradients.n_targets = len(gradients.labels)
        weights = labels.weights
        gradients.row_weights = None if weights is None else np.array(weights, np.float32)
        self._adapt_growers()

    def set_objective(self, objective: Objective) -> None:
        """Set the loss whose gradients later rounds follow, unless they are given others."""
        self._objective = objective
        objective.grad = self._gradients.grad
        objective.hess = self._gradients.hess
        self._round.objective_kernel = objective.kernel.address
        self._round.objective = ctypes.addressof(objective)

    def gradients(self, step: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the next round's gradients and hessians, of `(rows, outputs)`, computed once."""
        if self._objective is not None and not self._has_gradients:
            self._objective.start_round(self._seed_of(step))
            self._team.run(self._objective.kernel, self._objective, self._objective.n_tasks)
            self._has_gradients = True
        return self._gradients_by_row()

    def set_gradients(self, grad: NDArray[Any], hess: NDArray[Any]) -> None:
        """Give the next round these gradients and hessians, of `(rows, outputs)`."""
        for target, given in zip(self._gradients_by_row(), (grad, hess), strict=True):
            target[:] = given
        self._has_gradients = True

    def add_round(self, step: int, sampling: RowSampling) -> Sequence[Tree]:
        """Grow the trees of round number `step`, and add them to all the margins."""
        self._set_sampling(step, sampling)
        round = self._round
        objective = None if self._has_gradients else self._objective
        round.n_objective_tasks = 0
        if objective:
            round.n_objective_tasks = objective.n_tasks
            objective.start_round(self._gradients.seed)
        round.is_finished = False
        if self._gradients.quantiles is not None:
            is_forest = round.forest.group_size > 1
            self._gradients.first_margins = self.margins.copy() if is_forest else self.margins
        self._has_gradients = False
        self._outcomes["status"] = Status.PENDING
        kernel = load_kernel("_trees.rounds.run_round", Round)
        self._team.lead(kernel, round)
        while not round.is_finished:
            self._matrix.shard.check()
            self._help_unfinished_trees(step)
            round.n_objective_tasks = 0
            self._team.lead(kernel, round)
        self._matrix.shard.check()
        if self._objective:
            self._objective.end_round()
        return round.forest.copy_trees(self._matrix.shard.n_all_rows, self._has_categories)

    def _seed_of(self, step: int) -> int:
        digest = hashlib.blake2b(f"{self.seed}:{step}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)

    def _gradients_by_row(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        n_rows = self._matrix.n_rows
        return self._gradients.grad[:, :n_rows].T, self._gradients.hess[:, :n_rows].T

    @property
    def _outcomes(self) -> NDArray[Any]:
        return np.asarray(self._round.forest.outcomes)

    def _set_sampling(self, step: int, sampling: RowSampling) -> None:
        """Tell the growers how to choose the rows of round number `step`."""
        gradients = self._gradients
        n_rows = self._matrix.shard.n_all_rows
        gradients.seed = self._seed_of(step)
        gradients.searches_whole_root = step % _WHOLE_ROOT_PERIOD == 0
        gradients.rate = sampling.rate if sampling.rate and sampling.rate < 1 else 0
        gradients.has_zeros = sampling.shapes_leaves
        gradients.noise_budget = 0
        gradients.spares_small_leaves = False
        gradients.factors = None
        if sampling.factors is not None and sampling.shapes_leaves:
            for values in self.gradients(step):
                values *= sampling.factors[:, None]
        elif sampling.factors is not None:
            gradients.factors = _copy_by_output(sampling.factors[:, None])
        elif sampling.rate is None:
            gradients.noise_budget = max(n_rows / ENOUGH_ROWS - 1, 0)
            classifies = self._objective is not None and self._objective.classifies
            if classifies and gradients.noise_budget < _CLASS_NOISE:
                gradients.noise_budget = _CLASS_NOISE
                gradients.spares_small_leaves = True

    def _help_unfinished_trees(self, step: int) -> None:
        """Give each tree that could not be grown what its status asks for."""
        statuses = self._outcomes["status"].copy()
        if Status.NOT_FINITE in statuses:
            raise InvalidValueError(
                f"a gradient or hessian of round {step} is not finite; "
                "if training has diverged, lower eta or set max_delta_step"
            )
        if Status.NEEDS_MORE_NODES in statuses:
            self._allocate(4 * self._round.forest.capacity + 3)
        self._outcomes["status"][statuses != Status.GROWN] = Status.PENDING
        for tree in np.flatnonzero(statuses == Status.NEEDS_FLOATING_POINT).tolist():
            if self._floating_point_grower is None:
                self._floating_point_grower = self._new_grower(self._team, Search.UNBUNDLED)
            kernel = load_kernel("_trees.grower.grow_tree", Grower)
            self._team.lead(kernel, self._floating_point_grower, tree)

    def _allocate(self, capacity: int) -> None:
        """Make the forest and the growers anew, with room for trees of `capacity` nodes."""
        assert self._search is not None
        round = self._round
        if capacity > round.forest.capacity:
            round.forest.enlarge(capacity)
        teams = [self._team]
        if self._threads_grow_alone():
            teams = [Team.of(1) for _ in range(self._team.size)]
        self._floating_point_grower = None
        self._growers.clear()
        self._growers += [self._new_grower(team, self._search, len(teams)) for team in teams]
        round.n_growers = len(teams)
        round.growers = _addresses(self._growers)

    def _threads_grow_alone(self) -> bool:
        """Return whether each thread should grow whole trees, instead of all sharing each tree."""
        matrix = self._matrix
        forest = self._round.forest
        n_groups = forest.n_trees // forest.group_size
        n_threads = self._team.size
        busy_share: float = n_groups / round_up(n_groups, n_threads)
        fits_memory = matrix.n_rows * n_threads <= _MAX_ROWS_ALONE and not matrix.storage.page_bytes
        return busy_share > _MIN_BUSY_SHARE and fits_memory and matrix.shard.n_workers == 1

    def _adapt_growers(self) -> None:
        for grower in self._growers:
            adapt_grower(grower, self._params)
        if self._floating_point_grower is not None:
            adapt_grower(self._floating_point_grower, self._params)

    def _new_grower(self, team: Team, search: Search, n_growers: int = 1) -> Grower:
        own_bytes = min(self._matrix.storage.page_bytes or _HISTOGRAM_BYTES, _HISTOGRAM_BYTES)
        # All the workers must split the same batches of nodes, so they take the least budget.
        histogram_bytes = int(self._matrix.shard.counts(own_bytes).min())
        return new_grower(
            team,
            layout_of(self._matrix, search),
            histogram_bytes // n_growers,
            matrix=self._matrix,
            params=self._params,
            gradients=self._gradients,
            forest=self._round.forest,
            is_floating_point=search is Search.UNBUNDLED,
        )


def _most_nodes(params: TreeParams) -> int:
    """Return a bound on the nodes of a tree. No limit on its depth counts as a depth of 30."""
    max_depth = min(params.max_depth or 30, 30)
    n_nodes: int = 2 ** (max_depth + 1) - 1
    if params.max_leaves:
        n_nodes = min(n_nodes, 2 * params.max_leaves + 1)
    return n_nodes


def _copy_by_output(values: NDArray[Any]) -> NDArray[np.float32]:
    """Copy an array of `(rows, outputs)` to `[output, row]`, with the padding that kernels need."""
    n_rows, n_outputs = values.shape
    kept = by_output(n_outputs, n_rows)
    kept[:, :n_rows] = values.T
    return kept


def _addresses(structs: Sequence[Struct]) -> NDArray[np.int64]:
    return np.array([ctypes.addressof(each) for each in structs], np.int64)
