"""The reasons for which XGBoost grows the trees, and not aliquot.

A reason is text that completes "XGBoost grew the trees, because". Each `reason_in_` function
returns the first reason that it finds, or `None`. Input that XGBoost may refuse is left to it too,
so that the error is XGBoost's own.
"""

from typing import Any

import numpy as np
import xgboost as xgb

import aliquot
from aliquot._trees import CAN_PAGE, MAX_ALL_ROWS, MAX_BINS, MAX_ROWS, OBJECTIVES, Cuts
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


def reason_of_any_worker(reason: str | None) -> str | None:
    """Return the first reason that any worker has. They all grow the trees, or none does."""
    return Collective.current().first(reason)  # type: ignore[no-any-return]


def reason_in_settings(settings: _host.Settings, objective: Any) -> str | None:
    """Return what rules out the parameters, or a custom `objective`."""
    options = settings.tree_options
    if settings.on_gpu:
        return f"of device={settings.device}"
    if settings.tree_method != "hist":
        return f"of {settings.tree_method}"
    if settings.drops_trees:
        return "of DART"
    for name, usual in _USUAL_TREES.items():
        if options.get(name, usual) != usual:
            return f"of {name}={options[name]}"
    if settings.max_bin > MAX_BINS:
        return f"max_bin is over {MAX_BINS:,}"
    if objective is None and settings.objective not in OBJECTIVES:
        return f"of {settings.objective}"
    if isinstance(objective, _host.Objective) or hasattr(objective, "split_grad"):
        return "of the objective's class"
    if settings.has_older_vector_leaves and float(options["max_delta_step"]):
        return "of max_delta_step with vector leaves, before 3.4"
    if settings.refits_leaves and xgb.collective.get_world_size() > 1:
        return "several workers would refit leaves, before XGBoost 3.4"
    if not _host.GROWS_AS_TESTED and not passes_self_test(settings, objective is not None):
        return f"XGBoost {xgb.__version__} grew other trees than aliquot in a self-test"
    return None


def may_hand_over(settings: _host.Settings) -> bool:
    """Return whether XGBoost can take over in the middle of a run, if this worker decides so."""
    estimates_biases = settings.objective_options.get("lambdarank_unbiased") == "1"
    return xgb.collective.get_world_size() == 1 and not estimates_biases


def reason_in_model(model: xgb.Booster | None, like: xgb.DMatrix) -> str | None:
    """Return what rules out continuing a model, on a table with the columns of `like`."""
    if model is None:
        return None
    if not ModelDocument(model.save_raw("ubj")).is_sum_of_trees:
        return "xgb_model is not a plain sum of trees"
    has_other_names = model.feature_names not in (None, like.feature_names)
    if model.num_features() != like.num_col() or has_other_names:
        return "xgb_model has other columns"
    return _reason_in_categories(model, like, "xgb_model", must_equal=True)


def reason_in_table(table: Table, settings: _host.Settings, objective: Any) -> str | None:
    """Return what rules out a training set. Its features are read only if its targets pass."""
    reason = reason_of_any_worker(_reason_in_targets(table, settings, objective))
    return reason or _reason_in_cuts(table.cuts, settings)


def _reason_in_targets(table: Table, settings: _host.Settings, objective: Any) -> str | None:
    targets = table.targets
    n_rows = len(targets.label)
    n_all_rows = table.shard.n_all_rows
    if not n_all_rows:
        return "there are no rows"
    labels = targets.bounds if settings.objective == "survival:aft" else targets.label
    if labels is None or labels.shape[1:] == (0,):
        return "there are no labels"
    if n_rows > MAX_ROWS:
        return f"there are over {MAX_ROWS:,} rows"
    if n_all_rows > MAX_ALL_ROWS:
        return f"the workers have over {MAX_ALL_ROWS:,} rows"
    needs_queries = settings.ranks and objective is None and n_rows > 0
    if needs_queries and targets.query_sizes is None:
        return "there is no qid"
    if not targets.match_rows:
        return "the weights or queries do not fit the rows"
    feature_weights = table.feature_weights
    if feature_weights is not None and len(feature_weights) != table.placeholder.num_col():
        return "feature_weights do not fit the columns"
    return None


def _reason_in_cuts(cuts: Cuts, settings: _host.Settings) -> str | None:
    if np.isneginf(cuts.minimum).any() or np.isposinf(cuts.maximum).any():
        return "a value is infinite"
    if (cuts.minimum[cuts.is_categorical] < 0).any():
        return "a category's code is negative"
    if cuts.n_bins.max() > MAX_BINS:
        return f"a column has over {MAX_BINS:,} categories"
    if settings.has_older_vector_leaves and cuts.is_categorical.any():
        return "of categories with vector leaves, before XGBoost 3.4"
    return None


def reason_in_reading(external_memory: bool) -> str | None:
    return "this system cannot page our bins" if external_memory and not CAN_PAGE else None


def refusal(error: Exception) -> str:
    """Return the reason for a call whose input is refused. XGBoost is left to judge it."""
    first_line = str(error).partition("\n")[0]
    return f"aliquot found: {first_line}"


def reason_in_matrix(matrix: Any, max_bin: int) -> str | None:
    """Return what rules out a training matrix, before its values are read."""
    unreadable = _describe_if_unreadable(matrix)
    if unreadable:
        return f"the data is {unreadable}"
    n_queries = len(matrix.get_uint_info("group_ptr")) - 1
    if n_queries > 0 and len(matrix.get_weight()) not in (0, n_queries):
        return "its weights are not by query"
    if not matrix.num_col():
        return "the matrix has no columns"
    if _host.is_binned(matrix) and _host.max_bin_of(matrix) != max_bin:
        return "the matrix has another max_bin"
    return None


def _describe_if_unreadable(matrix: Any) -> str | None:
    """Return what kind of matrix this is, if that keeps its values from being read."""
    if type(matrix) not in (xgb.DMatrix, xgb.QuantileDMatrix):
        return f"of the class {type(matrix).__name__}, which does not give its values back"
    if _host.is_paged(matrix):
        return "a DMatrix in external memory, which does not give its values back"
    if _host.is_binned(matrix) and matrix.num_nonmissing() > _MAX_BINNED_VALUES:
        return f"a QuantileDMatrix of over {_MAX_BINNED_VALUES:,} values"
    return None


def reason_in_frame(row: xgb.DMatrix) -> str | None:
    """Return why only XGBoost can read a frame, given the matrix that it made of the first row."""
    categories = _host.categories_of(row).values()
    if any(map(_host.may_be_garbled, categories)):
        return _NOT_ASCII
    if any(row.missing in range(len(names)) for names in categories):
        return "missing is the code of a category"
    return None


def reason_in_evals(evals: Any, like: xgb.DMatrix | None) -> str | None:
    """Return what rules out the `evals` of `xgb.train`, beside any training matrix `like`."""
    if not isinstance(evals, list | tuple) or not all(map(_is_named_pair, evals)):
        return "evals is not a list of matrices with their names"
    if like is None:
        return None
    for matrix, name in evals:
        reason = reason_in_evaluation_set(matrix, like, name)
        if reason:
            return reason
    return None


def _is_named_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], str)


def reason_in_evaluation_set(matrix: Any, like: xgb.DMatrix, name: object) -> str | None:
    """Return why XGBoost must judge an evaluation set, beside the training matrix `like`."""
    unreadable = _describe_if_unreadable(matrix)
    if unreadable:
        return f"the evaluation set {name!r} is {unreadable}"
    if matrix is like or not matrix.num_row():
        return None
    if matrix.num_col() > like.num_col() or matrix.feature_names != like.feature_names:
        return f"the evaluation set {name!r} has other columns"
    return _reason_in_categories(matrix, like, f"the evaluation set {name!r}", must_equal=False)


def _reason_in_categories(
    other: xgb.DMatrix | xgb.Booster, like: xgb.DMatrix, description: str, *, must_equal: bool
) -> str | None:
    """Return what rules out the categories of `other`, which must be among those of `like`."""
    try:
        known = _host.categories_of(like)
        own = _host.categories_of(other)
    except aliquot.InvalidValueError:
        return _NOT_ASCII
    if own == known:
        return None
    if any(map(_host.may_be_garbled, [*own.values(), *known.values()])):
        return _NOT_ASCII
    has_same_columns = own.keys() == known.keys()
    are_known = has_same_columns and all(_is_subset(own[name], known[name]) for name in own)
    if are_known and not must_equal:
        return None
    return f"{description} has other categories"


def _is_subset(categories: Any, known: Any) -> bool:
    return categories.type == known.type and set(categories.to_pylist()) <= set(known.to_pylist())
