"""The objectives whose gradients are compiled, under XGBoost's names.

To add one whose gradient depends on one margin and one label, write its formula in `pointwise`, and
name it in `OBJECTIVES`.
"""

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot._trees.objectives.losses import (
    CoxObjective,
    IntervalObjective,
    Objective,
    QuantileObjective,
)
from aliquot._trees.objectives.options import ObjectiveOptions
from aliquot._trees.objectives.ranking import RankingObjective
from aliquot._trees.shard import Shard
from aliquot._trees.targets import Labels

__all__ = [
    "OBJECTIVES",
    "Objective",
    "ObjectiveOptions",
    "RankingObjective",
    "objective_named",
    "struct_of",
]

OBJECTIVES = {
    "binary:hinge": "pointwise.hinge",
    "binary:logistic": "pointwise.logistic",
    "binary:logitraw": "pointwise.logistic",
    "count:poisson": "pointwise.poisson",
    "multi:softmax": "joint.softmax",
    "multi:softprob": "joint.softmax",
    "rank:map": "lambdarank.lambdarank",
    "rank:ndcg": "lambdarank.lambdarank",
    "rank:pairwise": "lambdarank.lambdarank",
    "reg:absoluteerror": "quantiles.absolute_error",
    "reg:expectileerror": "joint.expectiles",
    "reg:gamma": "pointwise.gamma",
    "reg:linear": "pointwise.squared_error",
    "reg:logistic": "pointwise.logistic",
    "reg:normal": "joint.normal",
    "reg:pseudohubererror": "pointwise.pseudo_huber",
    "reg:quantileerror": "quantiles.quantile_error",
    "reg:squarederror": "pointwise.squared_error",
    "reg:squaredlog1perror": "pointwise.squared_log1p_error",
    "reg:squaredlogerror": "pointwise.squared_log_error",
    "reg:tweedie": "pointwise.tweedie",
    "survival:aft": "intervals.failure_time",
    "survival:cox": "cox.cox",
}
"""The kernel of each objective."""

_STRUCTS: dict[str, type[Objective]] = {
    "cox": CoxObjective,
    "intervals": IntervalObjective,
    "lambdarank": RankingObjective,
    "quantiles": QuantileObjective,
}
"""What the kernels of a module take, unless that is a plain `Objective`."""


def objective_named(
    name: str, options: ObjectiveOptions, margins: NDArray[np.float32], labels: Labels, shard: Shard
) -> Objective:
    _check_shapes(name, options, len(margins), labels.values.shape[1])
    kernel_name = OBJECTIVES[name]
    objective = struct_of(kernel_name)(shard=shard)
    vars(objective)["kernel_name"] = kernel_name
    objective.classifies = kernel_name in ("pointwise.logistic", "joint.softmax")
    objective.point_to(margins, labels)
    objective.configure(name, options, labels)
    return objective


def struct_of(kernel_name: str) -> type[Objective]:
    module, _, _ = kernel_name.partition(".")
    return _STRUCTS.get(module, Objective)


def _check_shapes(name: str, options: ObjectiveOptions, n_outputs: int, n_targets: int) -> None:
    """Kernels check no bounds, so they must never be given margins that the labels do not fit."""
    shapes = {
        "cox.cox": (1, 1),
        "intervals.failure_time": (1, 2),
        "joint.expectiles": (len(options.expectile_alpha), 1),
        "joint.normal": (2, 1),
        "joint.softmax": (n_outputs, 1),
        "lambdarank.lambdarank": (1, 1),
        "quantiles.quantile_error": (len(options.quantile_alpha), 1),
    }
    if (n_outputs, n_targets) != shapes.get(OBJECTIVES[name], (n_targets, n_targets)):
        raise InvalidValueError(
            f"{name} cannot fit {n_outputs} outputs to {n_targets} labels a row"
        )
