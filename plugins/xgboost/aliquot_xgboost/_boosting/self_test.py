"""Whether an XGBoost that our tests have not covered still grows the trees that aliquot does.

Both train on a small table, with the objective and the kinds of tree that a job asks for, and with
every parameter of it that aliquot does not know. The answer is kept beside the compiled kernels.
"""

import functools
import hashlib
import json
import logging
import warnings
from typing import Any

import numpy as np
import xgboost as xgb

from aliquot._trees import cached
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.params import GROWN_PARAMS
from aliquot_xgboost._boosting.state import BoostingState, GrowerOptions, load_trees
from aliquot_xgboost._data.dmatrix import MatrixTable

_ROWS = 600
_ROUNDS = 3
_QUERY_ROWS = 40  # more than the ranks that are paired by default
_TOLERANCE = 1e-3
# A trial leaves these out of the configuration. They repeat other parameters, or XGBoost sets them.
_ALIASES = {
    "alpha",
    "eta",
    "gamma",
    "lambda",
    "name",
    "num_trees",
    "objective",
    "updater",
    "updater_seq",
}


def passes_self_test(settings: _host.Settings, has_custom_objective: bool) -> bool:
    """Return whether XGBoost and aliquot grow the same trees for this kind of job."""
    params = _trial_params(settings, has_custom_objective)
    return _remembered(json.dumps([xgb.__version__, params], sort_keys=True))


def _trial_params(settings: _host.Settings, has_custom_objective: bool) -> dict[str, Any]:
    """Return the parameters of a small trial that uses the same features as the job."""
    options = settings.tree_options
    params: dict[str, Any] = {
        name: value for name, value in options.items() if name not in GROWN_PARAMS | _ALIASES
    }
    params |= {"max_depth": 3, "min_child_weight": 3, "reg_alpha": 1.5, "nthread": 1}
    params |= {name: options[name] for name in ("grow_policy", "multi_strategy")}
    if int(options["num_parallel_tree"]) > 1:
        params["num_parallel_tree"] = 2
    if int(options["max_leaves"]):
        params["max_leaves"] = 6
    if float(options["max_delta_step"]):
        params["max_delta_step"] = 0.7
    if _host.numbers_in(options["monotone_constraints"]):
        params["monotone_constraints"] = "(0,-1,0,0)"
    if options["interaction_constraints"]:
        params["interaction_constraints"] = "[[0,1],[1,2,3]]"
    if not has_custom_objective:
        params |= settings.objective_options | {"objective": settings.objective}
        # Values that a search varies would each need a test of their own.
        params |= {name: 1.5 for name in ("scale_pos_weight", "huber_slope") if name in params}
        if settings.ranks:
            params["lambdarank_pair_method"] = "topk"  # the other method draws pairs at random
        params["num_class"] = 3 if settings.objective.startswith("multi:") else 0
    return params


@functools.cache
def _remembered(trial: str) -> bool:
    """Return whether a trial passes, running it only if the answer is not on disk.

    An error is a failure too, since a new XGBoost may store or name things differently. That answer
    is not kept on disk, since the error may not come again.
    """
    digest = hashlib.blake2b(trial.encode(), digest_size=8).hexdigest()
    name = f"xgboost-{digest}.self-test"
    _, params = json.loads(trial)
    try:
        return cached(name, lambda: b"1" if _agrees(params) else b"0") == b"1"
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError):
        logging.getLogger("aliquot_xgboost").debug("the self-test failed", exc_info=True)
        return False


@_host.apart_from_workers
def _agrees(params: dict[str, Any]) -> bool:
    with xgb.config_context(verbosity=0), warnings.catch_warnings(action="ignore"):
        matrix = _trial_matrix(params)
        stock = _host.stock_train(params, matrix, _ROUNDS)
        theirs = _outcome(stock, matrix, stock.eval(matrix))
        ours = _grow(params, matrix)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE)


def _grow(params: dict[str, Any], matrix: xgb.DMatrix) -> Any:
    """Train with aliquot's grower, and return the `_outcome`."""
    booster = xgb.Booster(params, [matrix])
    settings = _host.Settings.of(booster)
    table = MatrixTable(matrix, settings.max_bin)
    evals = [EvalSet("eval", table)]
    state = BoostingState(booster, settings, table, evals, GrowerOptions(is_exact=True))
    for _ in range(_ROUNDS):
        state.add_round(None)
    line = state.evaluate(evals, 0, None, output_margin=False)
    load_trees(state.model, booster, settings)
    return _outcome(booster, matrix, line)


def _outcome(booster: xgb.Booster, matrix: xgb.DMatrix, line: str) -> Any:
    """Return a model's margins, its gains by column, and the metrics of a line of its log."""
    _, *entries = line.split()  # the round, and then `set-metric:value` for each metric
    metrics = [float(entry.rpartition(":")[2]) for entry in entries]
    gains = booster.get_score(importance_type="total_gain").values()
    return np.append(booster.predict(matrix, output_margin=True), [*gains, *metrics])


def _trial_matrix(params: dict[str, Any]) -> xgb.DMatrix:
    """Return a table with categories, and numbers so few that both growers have the same cuts."""
    objective = params.get("objective", "reg:squarederror")
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, (_ROWS, 4)).astype(np.float32)
    signal = (x[:, 0] * x[:, 1] / 12 - x[:, 2] / 4 + np.sin(3 * x[:, 3])) + rng.normal(size=_ROWS)
    x[rng.random(x.shape) < 0.1] = np.nan
    has_categories = _host.HAS_FULL_VECTOR_LEAVES or params["multi_strategy"] != "multi_output_tree"
    kinds = ["q", "q", "q", "c" if has_categories else "q"]
    matrix = xgb.DMatrix(x, feature_types=kinds, enable_categorical=True, nthread=1)
    label = np.exp(signal / 3)
    if objective.startswith(("binary", "rank", "reg:logistic")):
        label = signal > 0.5
    elif objective.startswith("multi"):
        label = np.digitize(signal, [-0.5, 1])
    elif objective == "reg:squarederror":
        label = np.column_stack([label, signal])
    matrix.set_info(label=label)
    if objective.startswith("rank"):
        matrix.set_info(group=np.full(_ROWS // _QUERY_ROWS, _QUERY_ROWS))
    else:
        matrix.set_info(weight=rng.uniform(0.5, 2, _ROWS))  # which keeps splits from tying
    if objective == "survival:aft":
        upper_bound = np.where(signal > 0, 2, 1) * label
        matrix.set_info(label_lower_bound=label, label_upper_bound=upper_bound)
    return matrix
