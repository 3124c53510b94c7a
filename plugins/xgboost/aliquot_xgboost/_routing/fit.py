"""The stock estimators' `fit`, with its matrices and its `xgb.train` taken over."""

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
from aliquot_xgboost._data.binning import Binning, Inputs, ReadOptions
from aliquot_xgboost._data.prepared import read_for_evaluation
from aliquot_xgboost._data.rows import ArrayRows
from aliquot_xgboost._data.targets import on_host
from aliquot_xgboost._routing.native import announce

# The arguments that `fit` builds its training matrix from, and those for its evaluation sets.
_FOR_EVALS = {
    "sample_weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


class _Rows(NamedTuple):
    inputs: Inputs
    one_row: xgb.DMatrix
    """It has the names, types and categories that XGBoost would give the columns."""


class _Declined(Exception):
    """The call is left to XGBoost. The message goes on from "because"."""


class _NeedsMatrix(Exception):
    """The data is in a form that only XGBoost can read, or judge."""


def fit(routed: hosts.Call) -> Any:
    own = fit_with_aliquot(routed.stock, functools.partial(announce, routed), saves_report=False)
    return own(*routed.arguments, **routed.keywords)


def fit_with_aliquot(
    stock: Callable[..., Any], announce: Callable[[str | None], None], *, saves_report: bool
) -> Callable[..., Any]:
    """Return the `fit` of a stock class, which settles the parameters as it always does."""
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


def _training(call: Call, data: dict[str, Any], ranks: bool) -> Training:
    settings = call.settings()
    if isinstance(settings, str):
        raise _Declined(settings)
    if _is_read_in_place(data, call.model):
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


def _is_read_in_place(data: dict[str, Any], model: xgb.Booster | None) -> bool:
    """Return whether the data can do without a `DMatrix`, which would copy it."""
    # When `fit` goes on from a model, it puts that one's categories in place of the types.
    has_types = data["feature_types"] and not (model is not None and _is_table(data["X"]))
    is_shared = xgb.collective.get_world_size() > 1
    return not has_types and data["feature_weights"] is None and not is_shared


def _training_in_place(
    call: Call, settings: _host.Settings, data: dict[str, Any], ranks: bool
) -> Training:
    own = {"X": data["X"], "y": data["y"]} | {name: data[name] for name in _FOR_EVALS}
    inputs, one_row = _rows_of(own, data, ranks)
    # In a matrix, XGBoost puts the codes of the model that `fit` goes on from.
    if support.reason_in_frame(one_row) or support.reason_in_model(call.model, one_row):
        raise _NeedsMatrix

    options = ReadOptions(one_row.missing, False, None, settings.threads, "cpu", None)
    table = replace(Binning.of(inputs, options, settings.max_bin, one_row), one_row=one_row)
    if table.targets.classes:
        raise _NeedsMatrix
    evals = []
    for number, given in enumerate(_eval_sets(data)):
        name = f"validation_{number}"
        if all(given[key] is own[key] for key in own):
            evals.append(EvalSet(name, table))
            continue
        rows = _rows_of(given, data, ranks)
        _decline_for(support.reason_in_evaluation_set(rows.one_row, one_row, name))
        evals.append(EvalSet(name, read_for_evaluation(rows.inputs, table, name)))

    with limit_threads(thread_limit(settings)):
        _decline_for(support.reason_in_table(table, settings, call.options.objective))
        for each in evals:
            each.table.binned(table)  # a value that is refused is then still XGBoost's to judge
    host_matrices = functools.partial(_host.matrices_of_fit, data)
    plan = Plan(table, evals, call.options, host_matrices=host_matrices, announce=call.announce)
    return Training(plan, call.arguments, thread_limit(settings))


def _is_table(x: Any) -> bool:
    kinds = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}
    imported = {name: kind for name, kind in kinds.items() if name in sys.modules}
    return any(isinstance(x, getattr(sys.modules[name], kind)) for name, kind in imported.items())


def _eval_sets(data: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        sets = [{"X": x, "y": y} | dict.fromkeys(_FOR_EVALS) for x, y in data["eval_set"] or ()]
        for name, listed in _FOR_EVALS.items():
            if data[listed] is not None:
                for given, values in zip(sets, data[listed], strict=True):
                    given[name] = values
    except (TypeError, ValueError) as error:
        raise _Declined(support.refusal(error)) from error
    return sets


def _rows_of(given: dict[str, Any], data: dict[str, Any], ranks: bool) -> _Rows:
    x = given["X"]
    # SciPy adds up two entries for one cell, and XGBoost does not.
    is_plain_csr = getattr(x, "format", None) == "csr" and x.has_canonical_format
    is_known = type(x) is np.ndarray or _is_table(x) or is_plain_csr
    if not is_known or len(x.shape) != 2:
        raise _NeedsMatrix
    if 0 in x.shape or given["y"] is None:
        raise _NeedsMatrix
    try:  # these are XGBoost's and NumPy's own conversions, which refuse what `fit` would
        x, qid = _host.without_qid(x, given["qid"]) if ranks else (x, None)
        options = {"missing": data["missing"], "enable_categorical": data["enable_categorical"]}
        one_row = xgb.DMatrix(x[:1], nthread=1, **options)
        named = {"label": given["y"], "weight": given["sample_weight"], "qid": qid}
        named |= {"base_margin": given["base_margin"], "sizes": given["group"]}
        targets = {role: None if v is None else on_host(v) for role, v in named.items()}
        sizes = targets.pop("sizes")
        if sizes is not None:
            targets["qid"] = np.arange(len(sizes)).repeat(sizes)
        is_sorted = targets["qid"] is None or (targets["qid"][:-1] <= targets["qid"][1:]).all()
    except (TypeError, ValueError) as error:
        raise _Declined(support.refusal(error)) from error
    if (sizes is not None and qid is not None) or not is_sorted:
        raise _NeedsMatrix
    is_plain = type(x) is np.ndarray and x.dtype in (np.float32, np.float64)
    return _Rows(Inputs(ArrayRows(x) if is_plain else x, targets), one_row)
