"""What differs among the versions of XGBoost."""

from __future__ import annotations

import re
from typing import Any

import xgboost as xgb

VERSION = tuple(map(int, re.findall(r"\d+", xgb.__version__)[:2]))

SMOOTHS_QUANTILES = VERSION >= (3, 4)
"""Whether the quantile and absolute losses have smooth gradients, and no refitted leaves."""

BOUNDS_STEPS = VERSION >= (3, 5)
"""Whether several losses have, in place of their hessian, a curvature that bounds a leaf's step."""

IGNORES_LIGHT_SUMS = VERSION < (3, 4)
"""Whether a root or a category under `min_child_weight` has a weight of 0."""

SORTS_PENALIZED = VERSION < (3, 5)
"""Whether categories are sorted by their values as leaves, and not by gradient over hessian."""

LIMITED_GAIN_HAS_ALPHA = VERSION >= (3, 4)
"""Whether a gain counts `alpha` when there is a `max_delta_step` or a monotone constraint too."""

HAS_FULL_VECTOR_LEAVES = VERSION >= (3, 4)
"""Whether trees with vector leaves take categories, and limit their weights as other trees do.

Before 3.4, `min_child_weight` forbids no split, and only gives a light output a weight of 0.
"""

REREADS_BASE_MARGINS = VERSION >= (3, 5)
"""Whether a new base margin counts for a matrix that a booster has already predicted."""

GARBLES_NAMES = VERSION < (3, 4)
"""Whether pandas' categories are cut from their UTF-8 by their lengths in characters."""

NDCG_TOP = 32 if VERSION < (3, 5) else 2**31 - 1
"""The number of a query's ranks that the metric `ndcg` counts."""

GROWS_AS_TESTED = VERSION <= (3, 5)
"""Whether our tests have covered this XGBoost. A newer one must pass the self-test."""

# Before 3.5, an objective of these classes is given the round as its first argument.
Objective: Any
TreeObjective: Any
if VERSION < (3, 5):
    Objective = xgb.objective.Objective
    TreeObjective = xgb.objective.TreeObjective
else:
    Objective = TreeObjective = type("NoSuchObjective", (), {})
