"""XGBoost's settings, as the grower takes them."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xgboost as xgb

import aliquot
from aliquot._trees import ObjectiveOptions, RoundShape, Transform, TreeParams
from aliquot_xgboost import _host
from aliquot_xgboost._data.table import Table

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
_STRUCTURE = (
    "monotone_constraints",
    "interaction_constraints",
    "num_parallel_tree",
    "multi_strategy",
)
_OPTIONS: dict[str, Callable[[str], Any]] = {
    "aft_loss_distribution": str,
    "aft_loss_distribution_scale": float,
    "expectile_alpha": _host.numbers_in,
    "huber_slope": float,
    "lambdarank_bias_norm": float,
    "lambdarank_normalization": "1".__eq__,
    "lambdarank_num_pair_per_sample": int,
    "lambdarank_pair_method": str,
    "lambdarank_score_normalization": "1".__eq__,
    "lambdarank_unbiased": "1".__eq__,
    "max_delta_step": float,
    "ndcg_exp_gain": "1".__eq__,
    "quantile_alpha": _host.numbers_in,
    "scale_pos_weight": float,
    "tweedie_variance_power": float,
}
"""How to read each of the objectives' parameters from XGBoost's configuration."""

GROWN_PARAMS = {*_NUMBERS, *_COUNTS, *_STRUCTURE, "grow_policy", "sampling_method", "max_bin"}
"""The parameters of trees that the grower follows."""

TRANSFORMS = {
    "binary:logistic": Transform.SIGMOID,
    "count:poisson": Transform.EXP,
    "multi:softmax": Transform.SOFTMAX,
    "multi:softprob": Transform.SOFTMAX,
    "rank:map": Transform.IDENTITY,
    "rank:ndcg": Transform.IDENTITY,
    "rank:pairwise": Transform.IDENTITY,
    "reg:absoluteerror": Transform.IDENTITY,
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
    return next((limit for limit in limits if limit > 0), 0)


def structure_of(settings: _host.Settings) -> list[str]:
    """Return the parameters that XGBoost checks only as it grows a tree, or shape the model."""
    return [settings.base_score, *(settings.tree_options[name] for name in _STRUCTURE)]


def tree_params(
    settings: _host.Settings, table: Table, shape: RoundShape, is_exact: bool
) -> TreeParams:
    options = settings.tree_options
    params = TreeParams(
        **{name: float(options[name]) for name in _NUMBERS},
        **{name: int(options[name]) for name in _COUNTS},
        is_lossguide=options["grow_policy"] == "lossguide",
        is_gradient_based=options["sampling_method"] != "uniform" and settings.subsample < 1,
        sorts_by_leaf_weight=_host.SORTS_PENALIZED,
        is_exact=is_exact,
    )
    params.learning_rate /= shape.group_size
    n_columns = len(table.cuts.n_bins)
    directions = _host.numbers_in(options["monotone_constraints"])
    params.constrain_directions(list(map(int, directions)), n_columns)
    if options["interaction_constraints"]:
        params.constrain_interactions(json.loads(options["interaction_constraints"]), n_columns)
    weights = params.feature_weights = table.feature_weights
    if weights is not None and len(weights) != n_columns:
        raise aliquot.InvalidValueError(f"{len(weights)} feature_weights, for {n_columns} columns")

    is_limited = params.max_delta_step or directions
    params.gain_alpha = 0 if is_limited and not _host.LIMITED_GAIN_HAS_ALPHA else params.reg_alpha
    if shape.leaf_size > 1 and settings.has_older_vector_leaves:
        params.min_output_hessian = params.min_child_weight
        params.min_child_weight = 0
    elif _host.IGNORES_LIGHT_SUMS:
        params.min_root_or_category_hessian = params.min_child_weight
    return params


def objective_options(settings: _host.Settings) -> ObjectiveOptions:
    given = settings.objective_options
    options = {name: read(given[name]) for name, read in _OPTIONS.items() if name in given}
    if options.get("lambdarank_num_pair_per_sample") == _DEFAULT_PAIRS:
        del options["lambdarank_num_pair_per_sample"]
    return ObjectiveOptions(_host.BOUNDS_STEPS, _host.SMOOTHS_QUANTILES, **options)


def leaf_quantiles(settings: _host.Settings) -> Sequence[float] | None:
    """Return the quantiles of their residuals that leaves are refitted to, if they are."""
    if not settings.refits_leaves:
        return None
    return objective_options(settings).quantile_alpha or [0.5]
