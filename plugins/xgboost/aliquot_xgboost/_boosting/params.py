"""XGBoost's settings, as the grower takes them."""

import os
from collections.abc import Mapping
from typing import Any

import xgboost as xgb

import aliquot
from aliquot._trees import ObjectiveOptions, Transform, TreeParams
from aliquot_xgboost import _host

_SEARCH = "split_search"
_DEFAULT_PAIRS = 2**32 - 1  # how XGBoost's configuration spells its default
_NUMBERS = [
    "learning_rate",
    "min_child_weight",
    "min_split_loss",
    "reg_lambda",
    "reg_alpha",
    "max_delta_step",
    "subsample",
    "colsample_bytree",
    "colsample_bylevel",
    "colsample_bynode",
]
_COUNTS = "max_depth", "max_leaves", "max_cat_to_onehot", "max_cat_threshold"

TRANSFORMS = {
    "binary:logistic": Transform.SIGMOID,
    "count:poisson": Transform.EXP,
    "multi:softmax": Transform.SOFTMAX,
    "multi:softprob": Transform.SOFTMAX,
    "rank:ndcg": Transform.IDENTITY,
    "rank:pairwise": Transform.IDENTITY,
    "reg:gamma": Transform.EXP,
    "reg:logistic": Transform.SIGMOID,
    "reg:pseudohubererror": Transform.IDENTITY,
    "reg:squarederror": Transform.IDENTITY,
    "reg:squaredlogerror": Transform.IDENTITY,
    "reg:tweedie": Transform.EXP,
}
"""What the metrics of each objective are given. XGBoost scores the other objectives itself."""


def split_off_search(params: Any) -> tuple[Any, bool]:
    """Return the parameters that are XGBoost's, and whether ours asks for the exact search."""
    pairs = list(params.items() if isinstance(params, Mapping) else params or ())
    if _SEARCH not in dict(pairs):
        return params or {}, False
    search = aliquot.hosts.check_choice(_SEARCH, dict(pairs)[_SEARCH], ["two_stage", "exact"])
    rest = [pair for pair in pairs if pair[0] != _SEARCH]
    return dict(rest) if isinstance(params, Mapping) else rest, search == "exact"


def thread_limit(settings: _host.Settings) -> int:
    """Return the threads that XGBoost would use, or 0 for all.

    Pools of processes, such as joblib's, give each worker its share through OpenMP's variable.
    """
    shared = os.environ.get("OMP_NUM_THREADS", "")
    limits = settings.threads, xgb.get_config()["nthread"], int(shared) if shared.isdecimal() else 0
    return min((limit for limit in limits if limit > 0), default=0)


def tree_params(settings: _host.Settings, is_exact: bool) -> TreeParams:
    options = settings.tree_options
    lightest = float(options["min_child_weight"]) if _host.IGNORES_LIGHT_SUMS else 0
    return TreeParams(
        **{name: float(options[name]) for name in _NUMBERS},
        **{name: int(options[name]) for name in _COUNTS},
        is_lossguide=options["grow_policy"] == "lossguide",
        sorts_by_leaf_weight=_host.SORTS_PENALIZED,
        min_weighed_hessian=lightest,
        is_exact=is_exact,
    )


def objective_options(settings: _host.Settings) -> ObjectiveOptions:
    given = settings.objective_options
    options: dict[str, Any] = {}
    for name in "scale_pos_weight", "huber_slope", "max_delta_step", "tweedie_variance_power":
        if name in given:
            options[name] = float(given[name])
    if "expectile_alpha" in given:
        options["expectile_alpha"] = _host.numbers_in(given["expectile_alpha"])
    if settings.ranks:
        for name in "lambdarank_normalization", "lambdarank_score_normalization", "ndcg_exp_gain":
            options[name] = given[name] == "1"
        if int(given["lambdarank_num_pair_per_sample"]) != _DEFAULT_PAIRS:
            options["lambdarank_num_pair_per_sample"] = int(given["lambdarank_num_pair_per_sample"])
    return ObjectiveOptions(bounds_steps=_host.BOUNDS_STEPS, **options)
