"""The estimators, routed calls, `cv` and a parameter search, each beside stock XGBoost.

python benchmarks/estimators.py [--only fit splits cv search cold] [--tables flights clicks]
"""

import argparse
import contextlib
import subprocess
import sys
from functools import partial

import numpy as np

from harness import alternate, isolated, print_machine, print_table, timed
from tables import PANEL

ROUNDS, FOLDS, TRIALS, MOST_ROUNDS = 100, 5, 20, 30


def fit(problem, library, routed=False):
    import aliquot_xgboost

    params = {"n_estimators": ROUNDS, "enable_categorical": True} | problem.params
    kind = {"reg": "Regressor", "rank": "Ranker"}.get(params["objective"].split(":")[0])
    queries = {} if problem.qid is None else {"qid": problem.qid}
    with aliquot_xgboost.enable() if routed else contextlib.nullcontext():
        model = getattr(library, f"XGB{kind or 'Classifier'}")(**params)
        return model.fit(problem.x, problem.y, **queries).get_booster()


def fits(name, repeats):
    import xgboost as xgb

    import aliquot_xgboost

    problem, test = PANEL[name]().split(0.8, 0)
    x, y, models = problem.x, problem.y, {}
    sides = {
        "stock": partial(fit, problem, xgb),
        "train": partial(aliquot_xgboost.train, problem.params, x, y, ROUNDS, qid=problem.qid),
        "estimator": partial(fit, problem, aliquot_xgboost),
        "routed": partial(fit, problem, xgb, routed=True),
    }
    calls = {side: lambda side=side: models.update({side: sides[side]()}) for side in sides}
    seconds = alternate(calls, repeats).values()
    stock, ours = (test.loss(models[s].inplace_predict(test.x)) for s in ("stock", "estimator"))
    return name, *(f"{each:.2f}" for each in seconds), f"{ours / stock - 1:+.2%}"


def excess_loss(name, split):
    import xgboost as xgb

    import aliquot_xgboost

    problem, test = PANEL[name]().split(0.8, split)
    models = (fit(problem, library) for library in (xgb, aliquot_xgboost))
    stock, ours = (test.loss(model.inplace_predict(test.x)) for model in models)
    return ours / stock - 1


def splits(name, count):
    excess = [isolated(excess_loss, name, split) for split in range(count)]
    return name, *(f"{summary(excess):+.2%}" for summary in (np.mean, min, max))


def cross_validations(name, repeats):
    import xgboost as xgb

    import aliquot_xgboost

    problem, tables = PANEL[name](), []
    x, y, params = problem.x, problem.y, problem.params
    aliquot_xgboost.cv(params, x, y, 1, nfold=2, qid=problem.qid)  # loads the kernels

    def stock():
        rows = xgb.DMatrix(x, y, qid=problem.qid, enable_categorical=True)
        tables.append(xgb.cv(params, rows, MOST_ROUNDS, nfold=FOLDS))

    def ours():
        tables.append(aliquot_xgboost.cv(params, x, y, MOST_ROUNDS, nfold=FOLDS, qid=problem.qid))

    a, b = np.median([(timed(stock), timed(ours)) for _ in range(repeats)], axis=0)
    metrics = " / ".join(f"{table.iloc[-1, 2]:.5f}" for table in tables[:2])
    return name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.1f}", metrics


def search(name, ours, seed):
    """Return a search's seconds, and its best model's test loss. Either side bins just once."""
    import optuna
    import xgboost as xgb

    import aliquot_xgboost

    known, test = PANEL[name]().split(0.8, 0)
    problem, held = known.split(0.8, 1)
    aliquot_xgboost.train(problem.params, problem.x, problem.y, 2, qid=problem.qid)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, models = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), []

    def loss(train, trial):
        params = {
            "eta": trial.suggest_float("eta", 0.03, 0.5, log=True),
            "max_depth": trial.suggest_int("max_depth", 3, 8),
            "min_child_weight": trial.suggest_float("min_child_weight", 1, 100, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.6, 1),
        }
        models.append(train(problem.params | params, num_boost_round=MOST_ROUNDS))
        return held.loss(models[-1].inplace_predict(held.x))

    def run():
        x, y, qid = problem.x, problem.y, problem.qid
        if ours:
            train = partial(aliquot_xgboost.train, data=aliquot_xgboost.prepare(x, y, qid=qid))
        else:
            train = partial(xgb.train, dtrain=xgb.QuantileDMatrix(x, y, qid=qid, **categorical))
        study.optimize(partial(loss, train), TRIALS)

    categorical = {"enable_categorical": True}
    return timed(run), test.loss(models[study.best_trial.number].inplace_predict(test.x))


def searches(name, repeats):
    """Each repeat has its own seed, since a search's path and its winner are partly chance."""
    runs = [[isolated(search, name, ours, i) for ours in (False, True)] for i in range(repeats)]
    seconds, (stock, ours) = np.transpose(runs)
    a, b = np.median(seconds, axis=1)
    losses = f"{ours.mean() / stock.mean() - 1:+.2%}", f"{max(ours / stock) - 1:+.2%}"
    return (
        name,
        f"{a:.1f}",
        f"{b:.1f}",
        f"{a / b:.1f}",
        *losses,
        f"{np.ptp(stock) / stock.mean():.2%}",
    )


_FIRST_FIT = """
import numpy as np, xgboost, {0}
rng = np.random.default_rng(0)
x = rng.standard_normal(({1}, 20), "f4")
{0}.XGBClassifier().fit(x, x[:, 0] * x[:, 1] + rng.standard_normal(len(x)) > 0)
"""


def first_fits(n_rows, repeats):
    def program(library):
        code = _FIRST_FIT.format(library, n_rows)
        return partial(subprocess.check_call, [sys.executable, "-c", code])

    sides = {library: program(library) for library in ("xgboost", "aliquot_xgboost")}
    a, b = alternate(sides, repeats).values()
    return f"{n_rows:,} x 20", f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"


if __name__ == "__main__":
    jobs = "fit", "splits", "cv", "search", "cold"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--tables", nargs="+", choices=PANEL)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--splits", type=int, default=6, help="into training and test rows")
    given = parser.parse_args()
    large = given.tables or ["military", "descriptors", "pixels", "clicks", "waves", "searches"]
    beside = "stock, s", "aliquot, s", "ratio"
    print_machine("numba")
    if "fit" in given.only:
        lines = (isolated(fits, name, given.repeats) for name in given.tables or PANEL)
        print_table(["seconds", "stock", "`train`", "estimator", "routed", "test loss"], lines)
    if "splits" in given.only:
        lines = (splits(name, given.splits) for name in given.tables or ["photos", "waves"])
        print_table([f"test loss over {given.splits} splits", "mean", "least", "most"], lines)
    if "cv" in given.only:
        lines = (isolated(cross_validations, name, given.repeats) for name in large)
        print_table(["`cv`", *beside, "test metric, stock / aliquot"], lines)
    if "search" in given.only:
        lines = (searches(name, given.repeats) for name in large)
        print_table(["a search", *beside, "test loss, mean", "worst", "stock's own range"], lines)
    if "cold" in given.only:
        sizes = 2000, 50_000, 200_000, 400_000, 800_000
        print_table(["a whole process", *beside], (first_fits(n, given.repeats) for n in sizes))
