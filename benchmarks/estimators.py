"""Whole programs that use XGBoost's own calls, with `enable()` and without.

python benchmarks/estimators.py [--only JOB ...] [--tables TABLE ...]
"""

import argparse
import contextlib
import logging
import re
import statistics
import subprocess
import sys
import time

import numpy as np

from harness import isolated, print_machine, print_table
from tables import PANEL

TABLES = "cells", "loans", "wages", "diamonds", "movies", "flights", "fashion"
SEEDS, TRIALS = 3, 20


def matrix_of(problem):
    import xgboost as xgb

    return xgb.DMatrix(problem.x, problem.y, enable_categorical=True)


def classifies(problem):
    return problem.params["objective"].startswith("binary")


def fit(problem, test, seed):
    """An estimator of 100 trees, on samples of the rows and of the columns."""
    import xgboost as xgb

    options = {"subsample": 0.8, "colsample_bytree": 0.8, "learning_rate": 0.1}
    kind = xgb.XGBClassifier if classifies(problem) else xgb.XGBRegressor
    model = kind(enable_categorical=True, random_state=seed, **options).fit(problem.x, problem.y)
    return lambda: test.loss(model.get_booster().inplace_predict(test.x))


def cv(problem, test, seed):
    """Five folds of 50 rounds."""
    import xgboost as xgb

    table = xgb.cv(problem.params | {"eta": 0.1}, matrix_of(problem), 50, nfold=5, seed=seed)
    return lambda: table.iloc[-1, 2]


def early_stopping(problem, test, seed):
    """Up to 1,000 rounds, with AUC on the training rows and on held-out ones, or else RMSE."""
    import xgboost as xgb

    rows, held = map(matrix_of, problem.split(0.8, seed))
    params = problem.params | {"eta": 0.2, "eval_metric": "auc" if classifies(problem) else "rmse"}
    options = {"evals": [(rows, "train"), (held, "held")], "verbose_eval": False}
    model = xgb.train(params, rows, 1000, early_stopping_rounds=10, **options)
    best = 0, model.best_iteration + 1
    return lambda: test.loss(model.inplace_predict(test.x, iteration_range=best))


def pruned_trials(problem, test, seed):
    """Random trials of up to 100 rounds on one matrix, which Optuna's median rule prunes."""
    import optuna
    import xgboost as xgb

    class Pruning(xgb.callback.TrainingCallback):
        def __init__(self, trial):
            self.trial = trial

        def after_iteration(self, model, epoch, evals_log):
            self.trial.report(next(iter(evals_log["held"].values()))[-1], epoch)
            if epoch % 5 == 4 and self.trial.should_prune():
                raise optuna.TrialPruned

    def loss(trial):
        params = {
            "eta": trial.suggest_float("eta", 0.03, 0.3, log=True),
            "max_depth": trial.suggest_int("max_depth", 3, 9),
            "min_child_weight": trial.suggest_float("min_child_weight", 1, 30, log=True),
            "subsample": trial.suggest_float("subsample", 0.6, 1),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.6, 1),
        }
        log = {}
        options = {"evals": [(held, "held")], "evals_result": log, "verbose_eval": False}
        options["callbacks"] = [Pruning(trial)]
        models[trial.number] = xgb.train(problem.params | params, rows, 100, **options)
        return next(iter(log["held"].values()))[-1]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    rows, held = map(matrix_of, problem.split(0.8, seed))
    models = {}
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), pruner=pruner)
    study.optimize(loss, TRIALS)
    return lambda: test.loss(models[study.best_trial.number].inplace_predict(test.x))


JOBS = {job.__name__: job for job in (fit, cv, early_stopping, pruned_trials)}


def compare(job, name):
    """Return stock's median seconds, the speed-up, and the mean loss above stock's."""
    import aliquot_xgboost

    logging.getLogger("aliquot_xgboost").disabled = True
    whole = PANEL[name]()
    with aliquot_xgboost.enable():
        JOBS[job](*whole.split(min(3000 / len(whole.y), 0.8), 0), 0)  # loads the kernels
    runs = []
    for seed in range(SEEDS if len(whole.y) < 100_000 else 1):
        problem, test = whole.split(0.8, seed)
        for route in contextlib.nullcontext, aliquot_xgboost.enable:
            with route():
                started = time.perf_counter()
                loss = JOBS[job](problem, test, seed)
                runs.append((time.perf_counter() - started, loss()))
    stock, ours = np.array(runs[::2]), np.array(runs[1::2])
    speed = stock[:, 0].sum() / ours[:, 0].sum()
    return np.median(stock[:, 0]), speed, np.mean(ours[:, 1] / stock[:, 1]) - 1


def print_job(job, tables):
    found = {name: isolated(compare, job, name) for name in tables}
    rows = [(name, f"{a:.3g}", f"{b:.1f}", f"{c:+.2%}") for name, (a, b, c) in found.items()]
    _, speeds, excess = np.transpose(list(found.values()))
    rows.append(("mean", "", f"{statistics.geometric_mean(speeds):.1f}", f"{excess.mean():+.2%}"))
    print_table([job, "stock, s", "speed-up", "loss"], rows)


PROGRAM = """
{first_line}
import numpy as np, xgboost as xgb
rng = np.random.default_rng(0)
x = rng.standard_normal(({rows}, {columns}), np.float32)
y = x[:, 0] * x[:, 1] + x[:, 2] + rng.standard_normal({rows}, np.float32) > 0
{call}
print(open("/proc/self/status").read())
"""
CALLS = {
    "fit": "xgb.XGBClassifier(n_estimators={rounds}).fit(x, y)",
    "train": "xgb.train(dict(objective='binary:logistic'), xgb.DMatrix(x, y), {rounds})",
}
PROCESSES = [
    ("fit", 200, 10, 1),
    ("train", 200, 10, 1),
    ("fit", 20_000, 30, 45),
    ("fit", 200_000, 20, 100),
    ("fit", 200_000, 500, 10),
    ("fit", 5_000_000, 20, 10),
    ("train", 5_000_000, 20, 10),
]


def run_process(code):
    """Return a new process's seconds and peak megabytes. `ru_maxrss` would count the parent's."""
    started = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.DEVNULL)
    return time.perf_counter() - started, int(re.search(rb"VmHWM:\s*(\d+)", status)[1]) / 1000


def print_processes():
    """A whole new process, imports included. The first run of each side fills the caches."""
    lines = []
    for call, rows, columns, rounds in PROCESSES:
        fields = {"rows": rows, "columns": columns, "call": CALLS[call].format(rounds=rounds)}
        first_lines = "", "import aliquot_xgboost; aliquot_xgboost.enable()"
        programs = [PROGRAM.format(first_line=line, **fields) for line in first_lines]
        repeats = 9 if rows * columns < 10**6 else 1
        runs = [[run_process(code) for code in programs] for _ in range(repeats + (not lines))]
        (stock, stock_memory), (ours, our_memory) = np.median(runs[-repeats:], axis=0)
        job = f"`{call}`, {rows:,} x {columns}, {rounds}"
        times = f"{stock:.2f}", f"{ours:.2f}", f"{ours / stock:.2f}"
        lines.append((job, *times, f"{stock_memory:,.0f}", f"{our_memory - stock_memory:+,.0f}"))
    header = ["call, table and rounds", "stock, s", "aliquot, s", "ratio", "stock, MB", "aliquot"]
    print_table(header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*JOBS, "process"], default=[*JOBS, "process"])
    parser.add_argument("--tables", nargs="+", choices=PANEL, default=TABLES)
    given = parser.parse_args()
    print_machine("xgboost")
    for job in given.only:
        print_processes() if job == "process" else print_job(job, given.tables)
