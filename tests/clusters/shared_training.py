"""Training jobs that one process and several workers run alike, each on its span of the rows."""

import os

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy import sparse

import aliquot_xgboost
from boosting_data import VERSION
from oracle import Calling, mixed

N = 9000
ROUNDS = 3
FIXED_INTERCEPT = {"base_score": 0.5}  # XGBoost's own depends on the workers in its last bit


def table():
    x, y = mixed(N)
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 22))).add_prefix("x")
    return x.join(more), y + np.sin(2 * more.x0.to_numpy())


def on_matrix(params, rows, label=lambda y: y, **info):
    """Categories are given as codes, since XGBoost takes no frame of them on an empty worker."""
    x, y = table()
    kinds = ["c" if kind == "category" else "q" for kind in x.dtypes]
    x = x.apply(lambda c: c.cat.codes.where(c.notna()) if c.dtype == "category" else c).to_numpy()
    info = {name: values[rows] for name, values in info.items()}
    matrix = xgb.DMatrix(
        x[rows], label(y)[rows], feature_types=kinds, enable_categorical=True, **info
    )
    with aliquot_xgboost.enable():
        return xgb.train(FIXED_INTERCEPT | params, matrix, ROUNDS)


def on_sparse(rows):
    x = sparse.random_array((N, 300), density=0.03, format="csr", rng=0)
    return aliquot_xgboost.train(
        FIXED_INTERCEPT, xgb.DMatrix(x[rows], (x @ np.sin(range(300)))[rows]), ROUNDS
    )


def on_source(rows, **options):
    """Its categories and its classes are text, and the first rows lack some of them."""
    x, y = table()
    x = x.assign(many=x.many.astype(object).fillna("none").astype(str))
    label = np.where(np.arange(N) > 8000, "rare", np.where(y > 0, "high", "low"))
    params = {"objective": "multi:softprob"}
    return aliquot_xgboost.train(params, x.iloc[rows], label[rows], ROUNDS, **options)


WEIGHTS = np.random.default_rng(2).uniform(0.5, 2, N)
SAMPLES = {"subsample": 0.5, "colsample_bynode": 0.7}
LEAVES = {"grow_policy": "lossguide", "max_leaves": 30, "monotone_constraints": "(1,-1)"}
RANKS = {"objective": "rank:ndcg", "lambdarank_unbiased": 1, "lambdarank_pair_method": "mean"}
JOBS = {
    "plain": lambda rows: on_matrix({}, rows, weight=WEIGHTS),
    "exact": lambda rows: on_matrix({"split_search": "exact"}, rows),
    "classes": lambda rows: on_matrix(
        {"objective": "multi:softprob", "num_class": 3}, rows, lambda y: np.digitize(y, [0, 1])
    ),
    "samples": lambda rows: on_matrix(SAMPLES | {"sampling_method": "gradient_based"}, rows),
    "leaves": lambda rows: on_matrix(LEAVES, rows),
    "huge weights": lambda rows: on_matrix({}, rows, weight=np.where(np.arange(N) < 2, 2.0**40, 1)),
    "ranking": lambda rows: on_matrix(RANKS, rows, lambda y: y > 0, qid=np.arange(N) // 10),
    "precision": lambda rows: on_matrix(
        {"objective": "rank:map"}, rows, lambda y: y > 0, qid=np.arange(N) // 10
    ),
    "own seeds": lambda rows: on_matrix(SAMPLES | {"seed": xgb.collective.get_rank()}, rows),
    "sparse": on_sparse,
}
if VERSION >= (3, 5):  # before, XGBoost cannot find these intercepts with an empty worker
    JOBS["quantile"] = lambda rows: on_matrix(
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}, rows
    )
    JOBS["vectors"] = lambda rows: on_matrix(
        {"multi_strategy": "multi_output_tree"}, rows, lambda y: np.column_stack([y, y > 0])
    )
SOURCE_JOBS = {
    "source": on_source,
    "rate": lambda rows: on_source(rows, rate=0.3),
    "paged": lambda rows: on_source(rows, external_memory=True, memory_limit="1MB"),
}


def on_binned_matrix(rows, run):
    """Return the model and the log. The first worker alone reads the model in every round."""
    x, y = table()
    matrix = xgb.QuantileDMatrix(x.iloc[rows, :3], y[rows] > 0)
    evals = [(xgb.QuantileDMatrix(x.iloc[rows, :3], y[rows] > 1, ref=matrix), "v")]
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"], "max_depth": 3}
    reads = [] if xgb.collective.get_rank() else [Calling(lambda model, epoch: model.get_dump())]
    log = {}
    model = run(
        params, matrix, ROUNDS, evals=evals, evals_result=log, callbacks=reads, verbose_eval=False
    )
    return model, log


def with_a_reason_on_one_worker(rows):
    x, y = table()

    class Subclass(xgb.DMatrix):
        pass

    kind = Subclass if xgb.collective.get_rank() else xgb.DMatrix
    return aliquot_xgboost.train({}, kind(x.iloc[rows, :3], y[rows]), 1)


def run_jobs(tracker, rank, start, stop, has_empty_worker):
    rows = slice(start, stop)
    jobs = JOBS if has_empty_worker else JOBS | SOURCE_JOBS
    prepared_alone = aliquot_xgboost.prepare(*table())
    with xgb.collective.CommunicatorContext(**tracker, dmlc_task_id=str(rank)):
        with pytest.raises(ValueError, match="prepare it inside"):
            aliquot_xgboost.train({}, prepared_alone)
        found = {name: job(rows) for name, job in jobs.items()}
        found["sketched"] = None if has_empty_worker else on_source(rows, eps=0.01)
        found["binned"] = [
            on_binned_matrix(rows, run) for run in (aliquot_xgboost.train, xgb.train)
        ]
        found["reason"] = with_a_reason_on_one_worker(rows)
    return found


def fail(tracker, rank, how):
    """The second worker fails in the second round."""

    def call(model, epoch):
        if rank == 1 and epoch == 1:
            os._exit(3) if how == "dies" else 1 / 0

    x, y = table()
    with xgb.collective.CommunicatorContext(**tracker, dmlc_task_id=str(rank)):
        aliquot_xgboost.train({}, x, y, 5, callbacks=[Calling(call)])


def ray_train_loop():
    import ray.train
    from ray.train.xgboost import RayTrainReportCallback

    rank = ray.train.get_context().get_world_rank()
    x, y = table()
    rows = slice(rank * N // 2, (rank + 1) * N // 2)
    matrix = xgb.DMatrix(x.iloc[rows], y[rows], enable_categorical=True)
    options = {"evals": [(matrix, "train")], "callbacks": [RayTrainReportCallback(frequency=1)]}
    with aliquot_xgboost.enable():
        model = xgb.train(FIXED_INTERCEPT, matrix, ROUNDS, **options)
    assert aliquot_xgboost.report(model).grower == "aliquot"
