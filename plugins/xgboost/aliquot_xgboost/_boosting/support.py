"""The reasons for which XGBoost grows the trees. Each goes on from "because".

Input that XGBoost may refuse is left to it too, so that the error is its own.
"""

from typing import Any

import numpy as np
import xgboost as xgb

import aliquot
from aliquot._trees import CAN_PAGE, MAX_ALL_ROWS, MAX_BINS, MAX_ROWS, OBJECTIVES
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._boosting.self_test import passes_self_test
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.table import Table

UPDATER = "grow_quantile_histmaker"
NO_ROUNDS = "there are no rounds"
READ_TOO_OFTEN = "a callback reads the model so often"
NEW_MAX_BIN = "a callback has changed max_bin"

_MAX_BINNED_VALUES = 1 << 28  # a `QuantileDMatrix` gives its values back whole, at 16 bytes each
_NOT_ASCII = "its categories are not ASCII"
_USUAL_TREES = {
    "name": "gbtree",
    "multi_projection_ratio": "1",
    "process_type": "default",
    "updater": UPDATER,
}


def first_reason(reasons: dict[str, object]) -> str | None:
    """Return the first of some reasons that holds."""
    return next((why for why, holds in reasons.items() if holds), None)


def reason_of_any_worker(reason: str | None) -> str | None:
    """Return the first reason that any worker has. They all grow the trees, or none does."""
    return Collective.current().first(reason)  # type: ignore[no-any-return]


def reason_in_settings(settings: _host.Settings, objective: Any) -> str | None:
    """Return what rules out the parameters, or a custom `objective`."""
    options = settings.tree_options
    unusual = [name for name, value in _USUAL_TREES.items() if options.get(name, value) != value]
    reason = first_reason(
        {
            f"of device={settings.device}": settings.on_gpu,
            f"of {settings.tree_method}": settings.tree_method != "hist",
            "of DART": settings.drops_trees,
            **{f"of {name}={options[name]}": True for name in unusual},
            f"max_bin is over {MAX_BINS:,}": settings.max_bin > MAX_BINS,
            f"of {settings.objective}": objective is None and settings.objective not in OBJECTIVES,
            "of the objective's class": isinstance(objective, _host.Objective)
            or hasattr(objective, "split_grad"),
            "of max_delta_step with vector leaves, before 3.4": settings.has_older_vector_leaves
            and float(options["max_delta_step"]),
            "several workers would refit leaves, before XGBoost 3.4": settings.refits_leaves
            and xgb.collective.get_world_size() > 1,
        }
    )
    if reason or _host.GROWS_AS_TESTED or passes_self_test(settings, objective is not None):
        return reason
    return f"XGBoost {xgb.__version__} grew other trees than aliquot in a self-test"


def may_hand_over(settings: _host.Settings) -> bool:
    """Return whether XGBoost could go on in the middle of a run, on this worker's word alone."""
    estimates_biases = settings.objective_options.get("lambdarank_unbiased") == "1"
    return xgb.collective.get_world_size() == 1 and not estimates_biases


def reason_in_model(model: xgb.Booster | None, like: xgb.DMatrix) -> str | None:
    """Return what rules out going on from a model, on a table with the columns of `like`."""
    if model is None:
        return None
    document = ModelDocument(model.save_raw("ubj"))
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
    labels = targets.bounds if settings.objective == "survival:aft" else targets.label
    lacks_queries = settings.ranks and objective is None and targets.group_sizes is None
    shard = table.shard
    own = {
        "there are no rows": not shard.n_all_rows,
        "there are no labels": labels is None or labels.shape[1:] == (0,),
        f"there are over {MAX_ROWS:,} rows": n_rows > MAX_ROWS,
        f"the workers have over {MAX_ALL_ROWS:,} rows": shard.n_all_rows > MAX_ALL_ROWS,
        "there is no qid": lacks_queries and n_rows,
        "the weights or queries do not fit the rows": not targets.fit_rows,
        "feature_weights do not fit the columns": table.feature_weights is not None
        and len(table.feature_weights) != table.placeholder.num_col(),
    }
    if reason := reason_of_any_worker(first_reason(own)):
        return reason
    cuts = table.cuts
    is_infinite = np.isneginf(cuts.minimum) | np.isposinf(cuts.maximum)
    return first_reason(
        {
            "a value is infinite": is_infinite.any(),
            "a category's code is negative": (cuts.minimum[cuts.is_categorical] < 0).any(),
            f"a column has over {MAX_BINS:,} categories": cuts.n_bins.max() > MAX_BINS,
            "of categories with vector leaves, before XGBoost 3.4": settings.has_older_vector_leaves
            and cuts.is_categorical.any(),
        }
    )


def reason_in_reading(external_memory: bool) -> str | None:
    return "this system cannot page our bins" if external_memory and not CAN_PAGE else None


def refusal(error: Exception) -> str:
    """Return the reason for a call whose input is refused. XGBoost is left to judge it."""
    first_line = str(error).partition("\n")[0]
    return f"aliquot found: {first_line}"


def reason_in_matrix(matrix: Any, max_bin: int) -> str | None:
    """Return what rules out a training matrix, before its values are read."""
    if reason := _reason_in_kind(matrix):
        return f"the data is {reason}"
    n_queries = len(matrix.get_uint_info("group_ptr")) - 1
    return first_reason(
        {
            "its weights are not by query": n_queries > 0
            and len(matrix.get_weight()) not in (0, n_queries),
            "the matrix has no columns": not matrix.num_col(),
            "the matrix has another max_bin": _host.is_binned(matrix)
            and (matrix.max_bin or 256) != max_bin,
        }
    )


def _reason_in_kind(matrix: Any) -> str | None:
    """Return what a matrix is, if that keeps its values from being read."""
    if type(matrix) not in (xgb.DMatrix, xgb.QuantileDMatrix):
        return f"of the class {type(matrix).__name__}, which does not give its values back"
    if _host.is_paged(matrix):
        return "a DMatrix in external memory, which does not give its values back"
    if _host.is_binned(matrix) and matrix.num_nonmissing() > _MAX_BINNED_VALUES:
        return f"a QuantileDMatrix of over {_MAX_BINNED_VALUES:,} values"
    return None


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


def reason_in_evals(evals: Any, like: xgb.DMatrix | None) -> str | None:
    """Return what rules out the `evals` of `xgb.train`, beside any training matrix `like`."""
    are_pairs = isinstance(evals, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[1], str)
        for pair in evals
    )
    if not are_pairs:
        return "evals is not a list of matrices with their names"
    reasons = (reason_in_evaluation_set(matrix, like, name) for matrix, name in evals if like)
    return next(filter(None, reasons), None)


def reason_in_evaluation_set(matrix: Any, like: xgb.DMatrix, name: object) -> str | None:
    """Return why XGBoost must judge an evaluation set, beside the training matrix `like`."""
    if reason := _reason_in_kind(matrix):
        return f"the evaluation set {name!r} is {reason}"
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
