"""The stock estimators' `fit`, with its matrices and its `xgb.train` taken over."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb

from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.job import Job
from aliquot_xgboost._data.binning import Inputs
from aliquot_xgboost._data.prepared import read_for_evaluation
from aliquot_xgboost._data.targets import on_host
from aliquot_xgboost._routing import takeover
from aliquot_xgboost._routing.takeover import Notes, Rows, decline_if

# The arguments that `fit` builds its training matrix from, and those for its evaluation sets.
_FOR_EVALS = {
    "sample_weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "group": "eval_group",
    "qid": "eval_qid",
}


def routed_fit(owner: type[xgb.XGBModel], notes: Notes) -> Callable[..., Any]:
    """Return the `fit` of a stock class, which settles the parameters as it always does."""
    ranks = owner is xgb.XGBRanker

    def train(params: Any, data: Any, num_boost_round: int, *, evals: Any, **rest: Any) -> Any:
        arguments = {"params": params, "num_boost_round": num_boost_round, **rest}
        if isinstance(job := notes.attempt("fit", lambda: _job(arguments, data, ranks)), Job):
            return job.train()
        matrix, evals = _host.matrices_of_fit(data)
        booster = _host.stock_train(dtrain=matrix, evals=evals, **arguments)
        return takeover.left_alone(booster, arguments, job)

    return _host.fit_through(owner, train)


def _job(arguments: dict[str, Any], data: dict[str, Any], ranks: bool) -> Job:
    x, kind = data["X"], type(data["X"]).__name__
    decline_if({f"the data is a {kind}": type(x) is not np.ndarray and not _is_frame(x)})
    settings = takeover.settings_of(arguments, x.shape)
    # When `fit` goes on from a model, it puts that one's categories in place of the types.
    types = None if arguments["xgb_model"] and _is_frame(x) else data["feature_types"]
    decline_if(
        {"of feature_types": types, "of feature_weights": data["feature_weights"] is not None}
    )
    own = {"X": x, "y": data["y"]} | {name: data[name] for name in _FOR_EVALS}
    read = functools.partial(_rows_of, data=data, ranks=ranks)
    job, evals = takeover.job_of(arguments, settings, rows := read(own)), []
    for number, given in enumerate(_eval_sets(data)):
        binning, name = job.binning, f"validation_{number}"
        if any(given[key] is not own[key] for key in own):
            source, targets, like = read(given)
            decline_if({f"{name} has other columns": like.feature_names != rows.like.feature_names})
            numbered = replace(binning, targets=replace(binning.targets, classes=None))
            binning = read_for_evaluation(Inputs(source, targets), numbered, name)
        evals.append(EvalSet(name, binning))
    return replace(job, evals=evals)


def _ascends(values: Any) -> bool:
    return bool((values[:-1] <= values[1:]).all())


def _is_frame(x: Any) -> bool:
    libraries = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(library and isinstance(x, library.DataFrame) for library in libraries)


def _eval_sets(data: dict[str, Any]) -> list[dict[str, Any]]:
    sets = [{"X": x, "y": y} | dict.fromkeys(_FOR_EVALS) for x, y in data["eval_set"] or ()]
    for name, listed in _FOR_EVALS.items():
        if data[listed] is not None:
            for given, values in zip(sets, data[listed], strict=True):
                given[name] = values
    return sets


def _rows_of(given: dict[str, Any], data: dict[str, Any], ranks: bool) -> Rows:
    x, qid = _host.without_qid(given["X"], given["qid"]) if ranks else (given["X"], None)
    if given["group"] is not None:
        decline_if({"it has both group and qid": qid is not None})
        qid = np.arange(len(sizes := on_host(given["group"]))).repeat(sizes)
    decline_if({"qid is not sorted": qid is not None and not _ascends(on_host(qid))})
    like = xgb.DMatrix(
        x[:1], missing=data["missing"], enable_categorical=data["enable_categorical"]
    )
    arrays = {"label": given["y"], "weight": given["sample_weight"], "qid": qid}
    arrays["base_margin"] = given["base_margin"]
    return Rows(x, {role: None if v is None else on_host(v) for role, v in arrays.items()}, like)
