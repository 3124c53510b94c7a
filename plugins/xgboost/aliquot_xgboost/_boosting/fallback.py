"""Which models aliquot grows itself. XGBoost trains the others, on all the rows."""

from dataclasses import fields
from typing import Any

from aliquot.trees import Rules, Table
from aliquot_xgboost import _host
from aliquot_xgboost._callback.gradients import FORMULAS
from aliquot_xgboost._data.binning import Binning

_FEWEST_CELLS = 500_000  # a smaller table's round is mostly fixed costs, and XGBoost's are lower
_FEWEST_ROWS = 10_000
_LEAST_DENSITY = 0.25  # XGBoost skips missing values, and aliquot does not

_OBJECTIVES = {*FORMULAS, "rank:ndcg", "rank:pairwise"}
_OBJECTIVES -= {"reg:absoluteerror", "reg:quantileerror"}  # their leaves are quantiles
_USUAL = {
    "name": "gbtree",
    "grow_policy": "depthwise",
    "interaction_constraints": "",
    "max_leaves": "0",
    "monotone_constraints": "()",
    "multi_strategy": "one_output_per_tree",
    "num_parallel_tree": "1",
    "process_type": "default",
    "sampling_method": "uniform",
    "updater": "grow_quantile_histmaker",
}
_USUAL_PAIRS = {"lambdarank_pair_method": "topk", "lambdarank_unbiased": "0"}


def fallback_reason(settings: _host.Settings, binning: Binning, objective: Any) -> str | None:
    """Return why XGBoost must grow the trees, if it must. A reason goes on from "because"."""
    n_rows, ranks = len(binning.targets.label), settings.ranks and objective is None
    bins = max([binning.max_bin, *map(len, binning.features.categories.values())])
    reasons = {
        "there is no qid": ranks and binning.targets.group_sizes is None,
        "of external_memory": binning.read_options.external_memory,
        f"a column has over {Table.MOST_BINS:,} bins or categories": bins > Table.MOST_BINS,
        f"there are over {Table.MOST_ROWS:,} rows": n_rows > Table.MOST_ROWS,
        "the table is sparse": is_sparse(binning.density),
        "the table is small": is_small(n_rows, len(binning.source.names)),
    }
    return reason_in_settings(settings, objective) or _first(reasons)


def is_small(n_rows: int, width: int) -> bool:
    return n_rows < _FEWEST_ROWS or n_rows * width < _FEWEST_CELLS


def is_sparse(density: float) -> bool:
    return density < _LEAST_DENSITY


def reason_in_settings(settings: _host.Settings, objective: Any) -> str | None:
    ranks = settings.ranks and objective is None
    options = settings.tree_options | settings.objective_options
    usual = _USUAL | (_USUAL_PAIRS if ranks else {})
    reasons = {
        "aliquot has not been tested with this XGBoost": not _host.GROWS_AS_TESTED,
        f"of device={settings.device}": settings.on_gpu,
        "of DART": settings.drops_trees,
        **{f"of {n}={options[n]}": True for n, v in usual.items() if options.get(n, v) != v},
        "of alpha with max_delta_step": not _host.CAPPED_GAIN_HAS_ALPHA
        and "0" not in (options.get("alpha"), options.get("max_delta_step")),
        "of max_depth=0": options.get("max_depth") == "0",
        f"of {settings.objective}": objective is None and settings.objective not in _OBJECTIVES,
        "of the objective's class": isinstance(objective, _host.TreeObjective)
        or hasattr(objective, "split_grad"),
        "the objective refits its leaves": objective is not None
        and settings.objective in FORMULAS.keys() - _OBJECTIVES,
    }
    return _first(reasons)


def _first(reasons: dict[str, bool]) -> str | None:
    return next((why for why, holds in reasons.items() if holds), None)


def left_to_xgboost(why: str) -> str:
    return f"XGBoost grew the trees, because {why}"


def rules_of(settings: _host.Settings) -> Rules:
    options: dict[str, Any] = settings.tree_options | {"min_cat_weight": "0"}
    options["sort_penalized"] = _host.SORTS_PENALIZED
    if _host.IGNORES_LIGHT_CATEGORIES:
        options["min_cat_weight"] = options["min_child_weight"]
    kinds: dict[str, Any] = {field.name: field.type for field in fields(Rules)}
    return Rules(**{name: kind(options[name]) for name, kind in kinds.items()})
