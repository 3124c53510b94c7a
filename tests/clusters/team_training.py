"""One worker's part of a distributed training."""

import numpy as np
import xgboost as xgb

import aliquot_xgboost
from boosting_data import problem, squared_error

N, ROUNDS = 600, 3
CUSTOMERS = np.array([f"c{id}" for id in np.random.default_rng(0).integers(90, size=N)])

# The objective, and the arguments of Subsample.
CASES = {
    "bernoulli": ("reg:squarederror", ("bernoulli", 0.3), {}),
    "uniform": ("multi:softprob", ("uniform", 0.3), {}),
    "chunked": ("binary:logistic", ("chunked", 0.3), {}),
    "reservoir": ("binary:logistic", ("reservoir", 0.3), {}),
    "stratified": ("reg:squarederror", ("stratified", 0.3), {}),
    "balanced": ("multi:softprob", ("balanced",), {}),
    "by class": ("binary:logistic", ("balanced", {0: 0.2}), {}),
    "weighted": ("binary:logistic", ("weighted", 0.3), {}),
    "queries": ("rank:ndcg", ("bernoulli", 0.3), {}),
    "few queries": ("rank:pairwise", ("uniform", 1 / 60), {}),
    "customers": ("binary:logistic", ("group", 0.3), {"group": CUSTOMERS}),
    "exact customers": ("binary:logistic", ("stratified", 0.3), {"group": CUSTOMERS}),
    "one row": ("binary:logistic", ("uniform", 1 / N), {}),
    "nothing": ("binary:logistic", ("bernoulli", 1e-9), {}),
    "every row": ("binary:logistic", ("bernoulli", 1.0), {}),
    "mvs": ("binary:logistic", ("mvs", 0.3), {}),
    "goss": ("multi:softprob", ("goss", 0.3), {}),
    "mvs of customers": ("reg:squarederror", ("mvs", 0.3), {"group": CUSTOMERS}),
    "custom": ("reg:squarederror", ("mvs", 0.3), {}),
}


def train(case, start, stop):
    """Return the rows of each round, numbered through the whole table, and the predictions."""
    objective, arguments, options = CASES[case]
    params, x, info = problem(objective, N)
    if "qid" not in info:
        info["weight"] = np.linspace(0.1, 2, N)
    matrix = xgb.DMatrix(x[start:stop], **{name: v[start:stop] for name, v in info.items()})
    callback = aliquot_xgboost.Subsample(
        *arguments, **{k: v[start:stop] for k, v in options.items()}
    )
    obj = squared_error if case == "custom" else None
    booster = xgb.train(params | {"nthread": 1}, matrix, ROUNDS, obj=obj, callbacks=[callback])
    return [start + callback.used(round) for round in range(ROUNDS)], booster.inplace_predict(x)


def train_all(tracker, rank, start, stop):
    with xgb.collective.CommunicatorContext(**tracker, dmlc_task_id=str(rank), dmlc_timeout=60):
        return {case: train(case, start, stop) for case in CASES}
