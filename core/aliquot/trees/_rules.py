"""The parameters of a tree."""

from dataclasses import dataclass, replace

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends._trees import Array, Penalties, SplitRules


@dataclass(frozen=True, kw_only=True)
class Rules:
    """XGBoost's parameters of the same names, and two things in which its versions differ."""

    learning_rate: float = 0.3
    max_depth: int = 6
    min_child_weight: float = 1
    min_split_loss: float = 0
    reg_lambda: float = 1
    reg_alpha: float = 0
    max_delta_step: float = 0
    subsample: float = 1
    colsample_bytree: float = 1
    colsample_bylevel: float = 1
    colsample_bynode: float = 1
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64
    sort_penalized: bool = True
    """Whether categories are sorted by their values as leaves, or by gradient over hessian."""
    min_cat_weight: float = 0
    """A category with a smaller sum of hessians is sorted as if its value were 0."""

    def __post_init__(self) -> None:
        for name in "max_depth", "max_cat_to_onehot", "max_cat_threshold":
            check_integer(name, getattr(self, name), 1)
        for name, value in vars(self).items():
            if not 0 <= value <= (most := 1 if "sample" in name else np.inf):
                raise InvalidValueError(f"{name} must be from 0 to {most}, not {value}")


def penalties_of(rules: Rules, scales: Array) -> Penalties:
    """Return the rules for pairs whose gradients and hessians were multiplied by `scales`."""
    steps = rules.reg_lambda, rules.reg_alpha, rules.max_delta_step or np.inf
    return Penalties(*map(np.float32, [*(1 / scales), *steps, rules.min_child_weight]))


def split_rules(rules: Rules, scales: Array) -> SplitRules:
    sorting = rules if rules.sort_penalized else Rules(reg_lambda=0)
    sorting = replace(sorting, min_child_weight=rules.min_cat_weight)
    limits = rules.max_cat_to_onehot, rules.max_cat_threshold
    return SplitRules(penalties_of(rules, scales), penalties_of(sorting, scales), *limits)
