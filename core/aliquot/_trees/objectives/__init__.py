"""The objectives whose gradients are compiled, under XGBoost's names.

An objective has two halves. Its *kernel* writes the gradients and hessians of some rows. Its
*struct* is an `Objective`, which Python fills with all that the kernel reads.

| objectives | kernel | struct |
|---|---|---|
| one margin and one label at a time | `pointwise` | `losses` |
| several outputs for one label | `joint` | `losses` |
| absolute error, quantiles, survival | `quantiles`, `cox`, `intervals` | `losses` |
| ranking | `lambdarank` | `ranking` |

Most objectives are pointwise, and the docstring of `pointwise` lists the steps to add one. Any
other kind also needs its shape in `_check_shapes`, and if it has a struct of its own, an entry in
`_STRUCTS`.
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
"""The kernel of each of XGBoost's objectives, as `module.function` inside this package."""

_STRUCTS: dict[str, type[Objective]] = {
    "cox": CoxObjective,
    "intervals": IntervalObjective,
    "lambdarank": RankingObjective,
    "quantiles": QuantileObjective,
}
"""The struct that the kernels of each module take, unless that is a plain `Objective`."""


def objective_named(
    name: str, options: ObjectiveOptions, margins: NDArray[np.float32], labels: Labels, shard: Shard
) -> Objective:
    """Return one of `OBJECTIVES`, set up to read these margins of `[output, row]`."""
    _check_shapes(name, options, len(margins), labels.values.shape[1])
    kernel_name = OBJECTIVES[name]
    objective = struct_of(kernel_name)(shard=shard)
    vars(objective)["kernel_name"] = kernel_name
    objective.classifies = kernel_name in ("pointwise.logistic", "joint.softmax")
    objective.point_to(margins, labels)
    objective.configure(name, options, labels)
    return objective


def struct_of(kernel_name: str) -> type[Objective]:
    """Return the struct that a kernel such as `"pointwise.hinge"` takes."""
    module, _, _ = kernel_name.partition(".")
    return _STRUCTS.get(module, Objective)


def _check_shapes(name: str, options: ObjectiveOptions, n_outputs: int, n_targets: int) -> None:
    """Refuse margins that the labels do not fit, since kernels check no bounds."""
    # These are the outputs and the labels of a row. Any other kernel has an output for each label.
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
