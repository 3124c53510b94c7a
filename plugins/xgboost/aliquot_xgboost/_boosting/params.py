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

_SEARCH = "split_search"  # the one parameter that is aliquot's and not XGBoost's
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


def _is_true(option: str) -> bool:
    return option == "1"


_OPTIONS: dict[str, Callable[[str], Any]] = {
    "aft_loss_distribution": str,
    "aft_loss_distribution_scale": float,
    "expectile_alpha": _host.numbers_in,
    "huber_slope": float,
    "lambdarank_bias_norm": float,
    "lambdarank_normalization": _is_true,
    "lambdarank_num_pair_per_sample": int,
    "lambdarank_pair_method": str,
    "lambdarank_score_normalization": _is_true,
    "lambdarank_unbiased": _is_true,
    "max_delta_step": float,
    "ndcg_exp_gain": _is_true,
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
"""How each objective's margins become what its metrics read. XGBoost scores the others itself."""


def split_off_search(params: Any) -> tuple[Any, bool]:
    """Return the parameters without `split_search`, and whether that asks for the exact search.

    The parameters may be a mapping or a list of pairs, and keep their form.
    """
    is_mapping = isinstance(params, Mapping)
    pairs = list(params.items() if is_mapping else params or ())
    by_name = dict(pairs)
    if _SEARCH not in by_name:
        return params or {}, False
    search = aliquot.hosts.check_choice(_SEARCH, by_name[_SEARCH], ["two_stage", "exact"])
    others = [(name, value) for name, value in pairs if name != _SEARCH]
    return (dict(others) if is_mapping else others), search == "exact"


def thread_limit(settings: _host.Settings) -> int:
    """Return the threads that XGBoost would use, or 0 for all.

    Pools of processes, such as joblib's, give each worker its share through OpenMP's variable.
    """
    variable = os.environ.get("OMP_NUM_THREADS", "")
    openmp_limit = int(variable) if variable.isdecimal() else 0
    limits = settings.threads, xgb.get_config()["nthread"], openmp_limit
    return next((limit for limit in limits if limit > 0), 0)


def structure_of(settings: _host.Settings) -> list[str]:
    """Return the parameters whose change during training means that the state must be rebuilt.

    They shape the model, or XGBoost checks them only as it grows a tree.
    """
    return [settings.base_score, *(settings.tree_options[name] for name in _STRUCTURE)]


def tree_params(
    settings: _host.Settings, table: Table, shape: RoundShape, is_exact: bool
) -> TreeParams:
    """Return the grower's parameters, with the rules of the installed version of XGBoost."""
    options = settings.tree_options
    params = TreeParams(
        **{name: float(options[name]) for name in _NUMBERS},
        **{name: int(options[name]) for name in _COUNTS},
        is_lossguide=options["grow_policy"] == "lossguide",
        is_gradient_based=options["sampling_method"] != "uniform" and settings.subsample < 1,
        sorts_by_leaf_weight=_host.SORTS_PENALIZED,
        is_exact=is_exact,
    )
    params.learning_rate /= shape.group_size  # the parallel trees of a round share one step
    n_columns = len(table.cuts.n_bins)
    directions = _host.numbers_in(options["monotone_constraints"])
    params.constrain_directions(list(map(int, directions)), n_columns)
    if options["interaction_constraints"]:
        params.constrain_interactions(json.loads(options["interaction_constraints"]), n_columns)
    weights = table.feature_weights
    params.feature_weights = weights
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
