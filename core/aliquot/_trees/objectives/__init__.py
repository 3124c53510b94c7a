"""The objectives whose gradients are compiled, under XGBoost's names.

To add one whose gradient depends on one margin and one label, write its formula in `pointwise`, and
name it in `OBJECTIVES`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._jit.native import Kernel, load_kernel
from aliquot._jit.structs import Float32, Float32s, aligned, struct
from aliquot._jit.team import current_team
from aliquot._trees.targets import Labels, Predictions, Queries

OBJECTIVES = {
    "binary:hinge": "pointwise.hinge",
    "binary:logistic": "pointwise.logistic",
    "binary:logitraw": "pointwise.logistic",
    "count:poisson": "pointwise.poisson",
    "multi:softmax": "joint.softmax",
    "multi:softprob": "joint.softmax",
    "rank:ndcg": "lambdarank.lambdarank",
    "rank:pairwise": "lambdarank.lambdarank",
    "reg:expectileerror": "joint.expectiles",
    "reg:gamma": "pointwise.gamma",
    "reg:linear": "pointwise.squared_error",
    "reg:logistic": "pointwise.logistic",
    "reg:normal": "joint.normal",
    "reg:pseudohubererror": "pointwise.pseudo_huber",
    "reg:squarederror": "pointwise.squared_error",
    "reg:squaredlog1perror": "pointwise.squared_log1p_error",
    "reg:squaredlogerror": "pointwise.squared_log_error",
    "reg:tweedie": "pointwise.tweedie",
}
"""The kernel of each objective."""

QUERY_ARRAYS = 5
"""How many arrays of one query's length `lambdarank` works in."""


@dataclass(frozen=True)
class ObjectiveOptions:
    """XGBoost's parameters of the same names, with its defaults."""

    bounds_steps: bool
    """Whether some losses have a curvature that bounds a step in place of their hessian."""
    scale_pos_weight: float = 1
    huber_slope: float = 1
    max_delta_step: float = 0.7
    tweedie_variance_power: float = 1.5
    expectile_alpha: Sequence[float] = ()
    lambdarank_num_pair_per_sample: int = 32
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    ndcg_exp_gain: bool = True


@struct
class Objective(Predictions):
    """A loss, and where its gradients go."""

    grad: Float32s
    """`[output, row]`, as the margins are."""
    hess: Float32s
    classifies: bool
    """Whether its gradients are near 0 for every row that is already classified well."""
    bounds_steps: bool
    scale_pos_weight: Float32
    huber_slope: Float32
    poisson_factor: Float32
    variance_power: Float32
    expectiles: Float32s
    queries: Queries
    query_arrays: Float32s
    """`[thread, QUERY_ARRAYS, queries.longest]`"""
    is_ndcg: bool
    divides_by_gap: bool
    """Whether a pair's weight is divided by the gap between its scores."""
    scales_queries: bool
    """Whether a query's gradients are scaled from their sum `s` to `log2(1 + s)`."""

    @classmethod
    def of(
        cls, name: str, options: ObjectiveOptions, margins: NDArray[np.float32], labels: Labels
    ) -> "Objective":
        _check_shapes(name, options, len(margins), labels.values.shape[1])
        objective = cls(
            classifies=OBJECTIVES[name] in ("pointwise.logistic", "joint.softmax"),
            bounds_steps=options.bounds_steps,
            scale_pos_weight=options.scale_pos_weight,
            huber_slope=options.huber_slope,
            poisson_factor=np.exp(min(options.max_delta_step, 80)),
            variance_power=options.tweedie_variance_power,
            expectiles=np.array(options.expectile_alpha, np.float32),
        )
        objective.point_to(margins, labels)
        if name.startswith("rank:"):
            objective._set_queries(name == "rank:ndcg", options, labels)
        vars(objective)["kernel_name"] = f"_trees.objectives.{OBJECTIVES[name]}"
        return objective

    def _set_queries(self, is_ndcg: bool, options: ObjectiveOptions, labels: Labels) -> None:
        self.is_ndcg = is_ndcg
        self.divides_by_gap = options.lambdarank_score_normalization
        self.scales_queries = options.lambdarank_normalization
        self.queries = Queries.of(
            labels,
            options.lambdarank_num_pair_per_sample,
            exponential=is_ndcg and options.ndcg_exp_gain,
            normalized=is_ndcg,
        )
        shape = current_team().size, QUERY_ARRAYS, self.queries.longest
        self.query_arrays = aligned(shape, np.float32)
        if self.weights is not None:  # XGBoost scales the queries' weights to a mean of 1
            starts = self.queries.starts
            self.weights = self.weights / self.weights[starts[:-1][np.diff(starts) > 0]].mean()

    @property
    def kernel(self) -> Kernel:
        return load_kernel(vars(self)["kernel_name"], Objective)

    @property
    def n_tasks(self) -> int:
        return super().n_tasks if self.queries is None else self.queries.n_tasks


def _check_shapes(name: str, options: ObjectiveOptions, n_outputs: int, n_targets: int) -> None:
    """Kernels check no bounds, so they must never be given margins that the labels do not fit."""
    outputs_for_one_label = {
        "joint.softmax": n_outputs,
        "joint.normal": 2,
        "joint.expectiles": len(options.expectile_alpha),
        "lambdarank.lambdarank": 1,
    }.get(OBJECTIVES[name])
    expected = (
        (n_targets, n_targets) if outputs_for_one_label is None else (outputs_for_one_label, 1)
    )
    if (n_outputs, n_targets) != expected:
        raise InvalidValueError(
            f"{name} cannot fit {n_outputs} outputs to {n_targets} labels a row"
        )
