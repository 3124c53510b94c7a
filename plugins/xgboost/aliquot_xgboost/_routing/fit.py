"""The stock estimators' `fit`, with its matrices and its `xgb.train` taken over.

The data is read in place if it can be, and otherwise through a plain `DMatrix`. If aliquot cannot
grow the trees at all, XGBoost gets the very matrices and the call that its own `fit` would make.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb

import aliquot
from aliquot import hosts
from aliquot.hosts import limit_threads
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import support
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.matrix_calls import Call, plan_on_matrix
from aliquot_xgboost._boosting.params import thread_limit
from aliquot_xgboost._boosting.trainer import Plan
from aliquot_xgboost._boosting.training import Training
from aliquot_xgboost._data.arrays import to_numpy
from aliquot_xgboost._data.inputs import Inputs, ReadOptions
from aliquot_xgboost._data.opening import open_table
from aliquot_xgboost._data.prepared import read_for_evaluation
from aliquot_xgboost._data.rows import ArrayRows
from aliquot_xgboost._routing.native import announce

FitData = dict[str, Any]
"""All the arguments from which the stock `fit` would build its matrices, under XGBoost's names."""

# For each argument about the training rows, the one that lists the same for the evaluation sets.
_EVAL_ARGUMENTS = {
    "sample_weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}
_TABLE_CLASSES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}


class _Dataset(NamedTuple):
    """The arguments of `fit` for the training rows, or for one evaluation set."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    group: Any = None
    """The number of rows in each query."""
    qid: Any = None


class _Readable(NamedTuple):
    """A dataset in a form that aliquot reads in place."""

    inputs: Inputs
    one_row: xgb.DMatrix
    """Its first row, with the names, types and categories that XGBoost gives the columns."""


class _Declined(Exception):
    """The call is left to XGBoost. The message is a reason, as in `support`."""


class _NeedsMatrix(Exception):
    """The data is in a form that only XGBoost can read or check, so it goes into a `DMatrix`."""


def fit(routed: hosts.Call) -> Any:
    """Run a stock estimator's `fit` that `enable` has routed here."""
    method = fit_with_aliquot(routed.stock, functools.partial(announce, routed), saves_report=False)
    return method(*routed.arguments, **routed.keywords)


def fit_with_aliquot(
    stock: Callable[..., Any], announce: Callable[[str | None], None], *, saves_report: bool
) -> Callable[..., Any]:
    """Return a stock class's `fit` with aliquot growing the trees. All else in it is XGBoost's."""
    ranks = stock.__qualname__.startswith("XGBRanker")

    def train(params: Any, data: Any, num_boost_round: int, *, evals: Any, **rest: Any) -> Any:
        arguments = {"params": params, "num_boost_round": num_boost_round, **rest}
        call = Call.of(arguments, announce)
        try:
            training = _training(call, data, ranks)
        except _Declined as declined:
            reason = str(declined)
        except aliquot.AliquotError as error:
            reason = support.refusal(error)
        else:
            return training.train(saves_report=saves_report)
        matrix, evals = _host.matrices_of_fit(data)
        return call.leave_to_xgboost(reason, dtrain=matrix, evals=evals)

    return _host.fit_through(stock, train)


def _decline_for(reason: str | None) -> None:
    if reason:
        raise _Declined(reason)


def _training(call: Call, data: FitData, ranks: bool) -> Training:
    settings = call.settings()
    if isinstance(settings, str):
        raise _Declined(settings)
    if _may_read_in_place(data, call.model):
        with suppress(_NeedsMatrix):
            return _training_in_place(call, settings, data, ranks)
    try:
        matrix, evals = _host.plain_matrices_of_fit(data)
    except (TypeError, ValueError) as error:
        raise _Declined(support.refusal(error)) from error
    with limit_threads(thread_limit(settings)):
        plan = plan_on_matrix(call, settings, matrix, evals)
    if isinstance(plan, str):
        raise _Declined(plan)
    return Training(plan, call.arguments, thread_limit(settings))


def _may_read_in_place(data: FitData, model: xgb.Booster | None) -> bool:
    """Return whether the options can do without a `DMatrix`, which would copy the data."""
    # When `fit` continues a model on a table, it passes the model's categories as the types.
    has_users_types = data["feature_types"] and not (model is not None and _is_table(data["X"]))
    is_distributed = xgb.collective.get_world_size() > 1
    return not has_users_types and data["feature_weights"] is None and not is_distributed


def _training_in_place(
    call: Call, settings: _host.Settings, data: FitData, ranks: bool
) -> Training:
    training_set = _Dataset(*(data[name] for name in _Dataset._fields))
    inputs, one_row = _readable(training_set, data, ranks)
    # Only in a matrix does XGBoost translate categories to the codes of a model that it continues.
    if support.reason_in_frame(one_row) or support.reason_in_model(call.model, one_row):
        raise _NeedsMatrix

    options = ReadOptions(missing=one_row.missing, nthread=settings.threads)
    table = open_table(inputs, options, settings.max_bin, model=one_row)
    table = replace(table, one_row=one_row)
    if table.targets.classes:
        raise _NeedsMatrix
    evals = []
    for number, dataset in enumerate(_evaluation_sets(data)):
        name = f"validation_{number}"
        if all(own is training for own, training in zip(dataset, training_set, strict=True)):
            evals.append(EvalSet(name, table))
            continue
        readable = _readable(dataset, data, ranks)
        _decline_for(support.reason_in_evaluation_set(readable.one_row, one_row, name))
        evals.append(EvalSet(name, read_for_evaluation(readable.inputs, table, name)))

    with limit_threads(thread_limit(settings)):
        _decline_for(support.reason_in_table(table, settings, call.options.objective))
        for each in evals:
            each.table.binned(table)  # done now, a refused value can still be left to XGBoost
    host_matrices = functools.partial(_host.matrices_of_fit, data)
    plan = Plan(table, evals, call.options, host_matrices=host_matrices, announce=call.announce)
    return Training(plan, call.arguments, thread_limit(settings))


def _is_table(x: Any) -> bool:
    """Return whether `x` is a table of a library that we know, without importing any of them."""
    for library, class_name in _TABLE_CLASSES.items():
        if library in sys.modules and isinstance(x, getattr(sys.modules[library], class_name)):
            return True
    return False


def _evaluation_sets(data: FitData) -> list[_Dataset]:
    try:
        sets = [{"X": x, "y": y} for x, y in data["eval_set"] or ()]
        for name, list_name in _EVAL_ARGUMENTS.items():
            if data[list_name] is not None:
                for arguments, values in zip(sets, data[list_name], strict=True):
                    arguments[name] = values
    except (TypeError, ValueError) as error:
        raise _Declined(support.refusal(error)) from error
    return [_Dataset(**arguments) for arguments in sets]


def _readable(dataset: _Dataset, data: FitData, ranks: bool) -> _Readable:
    """Return a dataset as aliquot reads it, or raise `_NeedsMatrix` or `_Declined`."""
    if not _has_plain_features(dataset.X) or dataset.y is None:
        raise _NeedsMatrix
    try:  # these are XGBoost's and NumPy's own conversions, which refuse what `fit` would
        x, qid = _host.without_qid(dataset.X, dataset.qid) if ranks else (dataset.X, None)
        one_row = xgb.DMatrix(
            x[:1], missing=data["missing"], enable_categorical=data["enable_categorical"], nthread=1
        )
        targets = _targets_of(dataset._replace(qid=qid))
    except (TypeError, ValueError) as error:
        raise _Declined(support.refusal(error)) from error
    is_float_array = type(x) is np.ndarray and x.dtype in (np.float32, np.float64)
    return _Readable(Inputs(ArrayRows(x) if is_float_array else x, targets), one_row)


def _has_plain_features(x: Any) -> bool:
    """Return whether aliquot reads these features just as XGBoost does."""
    # SciPy adds up two entries for one cell, and XGBoost does not.
    is_plain_csr = getattr(x, "format", None) == "csr" and x.has_canonical_format
    is_known = type(x) is np.ndarray or _is_table(x) or is_plain_csr
    return is_known and len(x.shape) == 2 and 0 not in x.shape


def _targets_of(dataset: _Dataset) -> dict[str, Any]:
    """Return the targets by role. Queries that XGBoost must check raise `_NeedsMatrix`."""

    def as_array(values: Any) -> Any:
        return None if values is None else to_numpy(values)

    targets = {
        "label": as_array(dataset.y),
        "weight": as_array(dataset.sample_weight),
        "qid": as_array(dataset.qid),
        "base_margin": as_array(dataset.base_margin),
    }
    if dataset.group is not None:
        sizes = to_numpy(dataset.group)
        targets["qid"] = np.arange(len(sizes)).repeat(sizes)
    qid = targets["qid"]
    is_sorted = qid is None or (qid[:-1] <= qid[1:]).all()
    has_both = dataset.group is not None and dataset.qid is not None
    if has_both or not is_sorted:
        raise _NeedsMatrix
    return targets
