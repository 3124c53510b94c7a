"""The Python half of the ranking objectives. `lambdarank` has their kernel."""

import enum

import numpy as np

from aliquot._jit.structs import Float32s, Float64s, aligned, struct
from aliquot._jit.team import current_team
from aliquot._trees.objectives.losses import Objective
from aliquot._trees.objectives.options import ObjectiveOptions
from aliquot._trees.targets import Labels, Queries

QUERY_ARRAYS = 16
"""How many arrays of one query's length `lambdarank` works in."""

_DEFAULT_TOP = 32
_MEAN_POSITIONS = 32  # with `mean` pairs, XGBoost estimates the bias of this many positions
_TINY = 1e-16


class Measure(enum.IntEnum):
    """The measure that changes when two rows swap places."""

    PAIRWISE = 0
    NDCG = 1
    MAP = 2


@struct
class RankingObjective(Objective):
    """LambdaMART (Burges, 2010), and its correction for position bias (Hu and others, 2019)."""

    queries: Queries
    query_arrays: Float32s
    """`[thread, QUERY_ARRAYS, queries.longest]`"""
    measure: int
    n_drawn_pairs: int
    """The pairs that are drawn for each row. With 0, the first rows are paired with all below."""
    seed: int
    divides_by_gap: bool
    """Whether a pair's weight is divided by the gap between its scores."""
    scales_queries: bool
    """Whether gradients are divided by `n_drawn_pairs`, or their sum `s` made `log2(1 + s)`."""
    n_positions: int
    """The number of a query's first positions whose bias is estimated."""
    bias_exponent: float
    biases: Float64s
    """`[2, position]`: each position's bias for a pair's better row, and for its worse row."""
    position_losses: Float64s
    """`[task, 2, position]`: the round's losses, from which the biases are estimated."""

    def configure(self, name: str, options: ObjectiveOptions, labels: Labels) -> None:
        self.measure = Measure[name.removeprefix("rank:").upper()]
        self.divides_by_gap = options.lambdarank_score_normalization
        self.scales_queries = options.lambdarank_normalization
        n_pairs = options.lambdarank_num_pair_per_sample
        draws_pairs = options.lambdarank_pair_method == "mean"
        self.n_drawn_pairs = (n_pairs or 1) if draws_pairs else 0
        top = len(labels.values) if draws_pairs else (n_pairs or _DEFAULT_TOP)
        is_ndcg = self.measure == Measure.NDCG
        exponential = is_ndcg and options.ndcg_exp_gain
        self.queries = Queries.of(labels, top, exponential=exponential, normalized=is_ndcg)
        shape = current_team().size, QUERY_ARRAYS, self.queries.longest
        self.query_arrays = aligned(shape, np.float32)
        self._start_biases(options)
        self._normalize_weights()

    def _start_biases(self, options: ObjectiveOptions) -> None:
        """Choose the positions whose bias is estimated, and start each bias at 1."""
        if options.lambdarank_unbiased:
            sizes = np.diff(self.queries.starts)
            longest_by_worker = self.shard.counts(int(sizes.max(initial=0)))
            if options.lambdarank_pair_method == "mean":
                self.n_positions = min(int(longest_by_worker.max()), _MEAN_POSITIONS)
            else:
                self.n_positions = self.queries.top
        self.bias_exponent = 1 / (1 + options.lambdarank_bias_norm)
        self.biases = np.ones((2, self.n_positions))
        self.position_losses = np.zeros((self.n_tasks, 2, self.n_positions))

    def _normalize_weights(self) -> None:
        """Scale the queries' weights to a mean of 1, as XGBoost does."""
        has_rows = np.diff(self.queries.starts) > 0
        first_rows = self.queries.starts[:-1][has_rows]
        own_weight = len(first_rows)
        if self.weights is not None:
            own_weight = self.weights[first_rows].sum(dtype=np.float64)
        weight, n_queries = self.shard.allreduce([float(own_weight), len(first_rows)])
        if self.weights is not None:
            self.weights = self.weights * np.float32(n_queries / weight)

    def start_round(self, seed: int) -> None:
        self.seed = seed
        self.position_losses.fill(0)

    def end_round(self) -> None:
        if self.n_positions:
            all_losses = self.shard.allreduce(self.position_losses.sum(axis=0))
            for bias, losses in zip(self.biases, all_losses, strict=True):
                if losses[0] >= _TINY:
                    bias[:] = (losses / losses[0]) ** self.bias_exponent

    @property
    def n_tasks(self) -> int:
        return self.queries.n_tasks
