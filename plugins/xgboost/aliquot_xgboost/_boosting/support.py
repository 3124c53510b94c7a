"""The reasons for which XGBoost grows the trees. Each goes on from "because".

`_routing/fit.py` also leaves it any input that it may refuse, so that the error is its own.
"""

from typing import Any

import numpy as np
import xgboost as xgb

import aliquot
from aliquot._trees import MAX_BINS, MAX_ROWS, OBJECTIVES
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._data.table import Table

_MIN_DENSITY = 0.25  # XGBoost skips missing values, and aliquot does not

NO_ROUNDS = "there are no rounds"
READ_TOO_OFTEN = "a callback reads the model so often"

_NOT_ASCII = "its categories are not ASCII"
_REFITTED = "reg:absoluteerror", "reg:quantileerror"
_USUAL_TREES = {
    "name": "gbtree",
    "interaction_constraints": "",
    "monotone_constraints": "()",
    "multi_strategy": "one_output_per_tree",
    "num_parallel_tree": "1",
    "process_type": "default",
    "sampling_method": "uniform",
    "updater": "grow_quantile_histmaker",
}
_USUAL_PAIRS = {"lambdarank_pair_method": "topk", "lambdarank_unbiased": "0"}


def first_reason(reasons: dict[str, object]) -> str | None:
    """Return the first of some reasons that holds."""
    return next((why for why, holds in reasons.items() if holds), None)


def reason_in_settings(settings: _host.Settings, objective: Any) -> str | None:
    """Return what rules out the parameters, or a custom `objective`."""
    options = settings.tree_options | settings.objective_options
    usual = _USUAL_TREES | (_USUAL_PAIRS if settings.ranks and objective is None else {})
    unusual = [name for name, value in usual.items() if options.get(name, value) != value]
    caps_with_alpha = "0" not in (options.get("alpha"), options.get("max_delta_step"))
    return first_reason(
        {
            "aliquot has not been tested with this XGBoost": not _host.GROWS_AS_TESTED,
            "it runs on several workers": xgb.collective.get_world_size() > 1,
            f"of device={settings.device}": settings.on_gpu,
            f"of {settings.tree_method}": settings.tree_method != "hist",
            "of DART": settings.drops_trees,
            **{f"of {name}={options[name]}": True for name in unusual},
            "of alpha with max_delta_step": caps_with_alpha and not _host.CAPPED_GAIN_HAS_ALPHA,
            f"max_bin is over {MAX_BINS:,}": settings.max_bin > MAX_BINS,
            f"of {settings.objective}": objective is None and settings.objective not in OBJECTIVES,
            "of the objective's class": isinstance(objective, _host.Objective)
            or hasattr(objective, "split_grad"),
            "the objective refits its leaves": settings.objective in _REFITTED,
        }
    )


def reason_in_model(model: xgb.Booster | None, like: xgb.DMatrix) -> str | None:
    """Return what rules out going on from a model, on a table with the columns of `like`."""
    if model is None:
        return None
    document = ModelDocument(model)
    return first_reason(
        {
            "xgb_model is not a plain sum of trees": not document.is_sum_of_trees,
            "xgb_model has other columns": model.num_features() != like.num_col()
            or model.feature_names not in (None, like.feature_names),
        }
    ) or _reason_in_categories(model, like, "xgb_model", must_equal=True)


def reason_in_table(table: Table, settings: _host.Settings, objective: Any) -> str | None:
    """Return what rules out a training set. The last reasons read its features."""
    targets = table.targets
    n_rows = len(targets.label)
    reason = first_reason(
        {
            "there are no labels": not targets.label.size,
            f"there are over {MAX_ROWS:,} rows": n_rows > MAX_ROWS,
            "there is no qid": settings.ranks and objective is None and targets.group_sizes is None,
            "the weights or queries do not fit the rows": not targets.fit_rows,
        }
    )
    if reason or table.density < _MIN_DENSITY:
        return reason or "the table is sparse"
    cuts = table.cuts
    is_infinite = np.isneginf(cuts.minimum) | np.isposinf(cuts.maximum)
    return first_reason(
        {
            "a value is infinite": is_infinite.any(),
            "a category's code is negative": (cuts.minimum[cuts.is_categorical] < 0).any(),
            f"a column has over {MAX_BINS:,} categories": cuts.n_bins.max() > MAX_BINS,
        }
    )


def reason_in_reading(external_memory: bool) -> str | None:
    return "of external_memory" if external_memory else None


def refusal(error: Exception) -> str:
    """Return the reason for a call whose input is refused. XGBoost is left to judge it."""
    first_line = str(error).partition("\n")[0]
    return f"aliquot found: {first_line}"


def reason_in_matrix(matrix: Any) -> str | None:
    """Return what rules out a training matrix, before its values are read."""
    if type(matrix) is not xgb.DMatrix:
        return f"a {type(matrix).__name__} does not give its values back"
    n_queries = len(matrix.get_uint_info("group_ptr")) - 1
    return first_reason(
        {
            "its weights are not by query": n_queries > 0
            and len(matrix.get_weight()) not in (0, n_queries),
            "the matrix is empty": not matrix.num_row() * matrix.num_col(),
            "of feature_weights": len(matrix.get_float_info("feature_weights")),
        }
    )


def reason_in_fit(has_feature_types: object, has_feature_weights: bool) -> str | None:
    return first_reason(
        {"of feature_types": has_feature_types, "of feature_weights": has_feature_weights}
    )


def reason_in_frame(row: xgb.DMatrix) -> str | None:
    """Return why a frame whose first row XGBoost reads like this must be read by XGBoost alone."""
    categories = _host.categories_of(row).values()
    return first_reason(
        {
            _NOT_ASCII: any(map(_host.may_be_garbled, categories)),
            "missing is the code of a category": any(
                row.missing in range(len(names)) for names in categories
            ),
        }
    )


def reason_in_evals(evals: Any, like: xgb.DMatrix) -> str | None:
    """Return what rules out the `evals` of `xgb.train`, beside the training matrix `like`."""
    are_pairs = isinstance(evals, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[1], str)
        for pair in evals
    )
    if not are_pairs:
        return "evals is not a list of matrices with their names"
    reasons = (reason_in_evaluation_set(matrix, like, name) for matrix, name in evals)
    return next(filter(None, reasons), None)


def reason_in_evaluation_set(matrix: Any, like: xgb.DMatrix, name: object) -> str | None:
    """Return why XGBoost must judge an evaluation set, beside the training matrix `like`."""
    if type(matrix) is not xgb.DMatrix:
        return f"the evaluation set {name!r} is a {type(matrix).__name__}"
    if matrix is like or not matrix.num_row():
        return None
    if matrix.num_col() > like.num_col() or matrix.feature_names != like.feature_names:
        return f"the evaluation set {name!r} has other columns"
    return _reason_in_categories(matrix, like, f"the evaluation set {name!r}", must_equal=False)


def _reason_in_categories(
    other: xgb.DMatrix | xgb.Booster, like: xgb.DMatrix, called: str, *, must_equal: bool
) -> str | None:
    try:
        known = _host.categories_of(like)
        own = _host.categories_of(other)
    except aliquot.InvalidValueError:
        return _NOT_ASCII
    if own == known:
        return None
    if any(map(_host.may_be_garbled, [*own.values(), *known.values()])):
        return _NOT_ASCII
    are_known = own.keys() == known.keys() and all(
        own[name].type == known[name].type
        and {*own[name].to_pylist()} <= {*known[name].to_pylist()}
        for name in own
    )
    return None if are_known and not must_equal else f"{called} has other categories"
