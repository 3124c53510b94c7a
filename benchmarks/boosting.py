"""`train` beside XGBoost and LightGBM, from raw data to a model, with the kernels loaded.

python benchmarks/boosting.py [--plot FILE] [--params JSON] [--no-peer] [table ...]

Each seed splits a table anew, and the sides take turns on it. Finished tables are kept in
`--results`, so a benchmark that is cut short goes on where it stopped.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np

import corpus
from harness import isolated, print_machine, print_table
from tables import KINDS, PANEL, SET_ASIDE

ROUNDS, ETA = 100, 0.1
SECONDS_FOR_SEEDS, MOST_SEEDS, PEER_SEEDS = 25, 60, 3


def by_xgboost(problem, params, rounds):
    import xgboost as xgb

    rows = xgb.QuantileDMatrix(problem.x, problem.y, qid=problem.qid, enable_categorical=True)
    stock_params = {name: value for name, value in params.items() if name != "split_search"}
    return xgb.train(stock_params, rows, rounds).inplace_predict


def by_aliquot(problem, params, rounds):
    import aliquot_xgboost

    booster = aliquot_xgboost.train(params, problem.x, problem.y, rounds, qid=problem.qid)
    assert aliquot_xgboost.report(booster).grower == "aliquot"
    by_aliquot.share = statistics.mean(aliquot_xgboost.report(booster).shares)
    return booster.inplace_predict


def by_lightgbm(problem, params, rounds):
    """LightGBM has trees of the same depth, and otherwise its own defaults."""
    import lightgbm as lgb

    kinds = {"binary": "binary", "reg": "l2", "count": "poisson", "multi": "multiclass"}
    objective = kinds.get(params["objective"].partition(":")[0], "lambdarank")
    depth = params.get("max_depth", 6)
    params = params | {"objective": objective, "max_depth": depth, "num_leaves": 2**depth}
    sizes = None if problem.qid is None else np.unique(problem.qid, return_counts=True)[1]
    data = lgb.Dataset(problem.x, problem.y, group=sizes)
    return lgb.train(params | {"reg_lambda": 1, "verbose": -1}, data, rounds).predict


SIDES = {"XGBoost": by_xgboost, "aliquot": by_aliquot, "LightGBM": by_lightgbm}


def measure(name, extra, sides, least_seeds):
    """Return the table's shape, and each side's seconds and test loss for each seed.

    There are as many seeds as fit in a fixed time of XGBoost's, but only one if it is very slow.
    """
    whole = PANEL[name]()
    params = whole.params | {"eta": ETA} | extra
    runs = {side: [] for side in sides}
    few_rows = whole.split(min(20_000 / len(whole.y), 1), 0)[0]
    for side in sides:
        SIDES[side](few_rows, params, 2)
    seed, n_seeds = 0, 1
    while seed < n_seeds:
        problem, test = whole.split(0.8, seed)
        for side in sides if seed < min(PEER_SEEDS, n_seeds // 3 or 1) else sides[:2]:
            started = time.perf_counter()
            predict = SIDES[side](problem, params | {"seed": seed}, ROUNDS)
            runs[side].append((time.perf_counter() - started, test.loss(predict(test.x))))
        fastest = min(seconds for seconds, _ in runs["XGBoost"])
        affordable = min(int(SECONDS_FOR_SEEDS / fastest), MOST_SEEDS)
        n_seeds = 1 if fastest > 100 else max(affordable, least_seeds)
        seed += 1
    return {"shape": problem.x.shape, "share": by_aliquot.share, "runs": runs}


def against_xgboost(found, side):
    """Return the median speed-up, and the mean and standard error of the loss above XGBoost's."""
    ours = np.array(found["runs"][side])
    theirs = np.array(found["runs"]["XGBoost"])[: len(ours)]
    excess = ours[:, 1] / theirs[:, 1] - 1
    error = excess.std(ddof=1) / np.sqrt(len(ours)) if len(ours) > 1 else np.nan
    return np.median(theirs[:, 0] / ours[:, 0]), excess.mean(), error


def print_results(results, sides):
    def row(name, found):
        speed, excess, error = against_xgboost(found, "aliquot")
        seconds = np.median(found["runs"]["XGBoost"], axis=0)[0]
        peers = ("{:.1f}, {:+.1%}".format(*against_xgboost(found, side)) for side in sides[2:])
        return (
            name + "*" * (name in SET_ASIDE),
            "{:,} x {:,}".format(*found["shape"]),
            len(found["runs"]["aliquot"]),
            f"{seconds:.3g}",
            f"{speed:.1f}",
            f"{excess:+.2%}" + (f" ± {100 * error:.2f}" if error == error else ""),
            f"{found['share']:.0%}",
            *peers,
        )

    header = ["table", "trained on", "seeds", "XGBoost, s", "speed-up", "loss", "rows", *sides[2:]]
    print_table(header, (row(name, found) for name, found in results.items()))
    summaries = []
    for kind, names in (KINDS | {"all": list(PANEL)}).items():
        if found := [results[name] for name in names if name in results]:
            speeds, excess, _ = np.transpose([against_xgboost(each, "aliquot") for each in found])
            peers = ([against_xgboost(each, side)[0] for each in found] for side in sides[2:])
            means = (f"{statistics.geometric_mean(each):.1f}" for each in (speeds, *peers))
            losses = f"{excess.mean():+.2%}", f"{excess.max():+.2%}"
            summaries.append((kind, next(means), f"{speeds.min():.1f}", *losses, *means))
    print_table(["tables", "speed-up", "least", "loss, mean", "worst", *sides[2:]], summaries)


def plot(results, sides, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 0.25 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    for side, marker in zip(sides[1:], "ox", strict=False):
        speeds = [against_xgboost(found, side)[0] for found in results.values()]
        axes.plot(speeds, list(results), marker, label=side)
    axes.axvline(1, color="gray")
    axes.set(xlabel="times XGBoost's speed", xscale="log")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(PANEL))
    parser.add_argument("--plot", help="where to draw each table's speed-up")
    parser.add_argument("--params", type=json.loads, default={}, help="more, for every side")
    parser.add_argument("--seeds", type=int, default=3, help="the least number for each table")
    parser.add_argument("--no-peer", action="store_true", help="leave LightGBM out")
    parser.add_argument("--results", type=Path, default=corpus.CACHE / f"{time.time():.0f}.json")
    given = parser.parse_args()
    print_machine("xgboost", "lightgbm")
    sides = list(SIDES)[: 2 if given.no_peer else 3]
    given.results.parent.mkdir(parents=True, exist_ok=True)
    kept = json.loads(given.results.read_text()) if given.results.exists() else {}
    for name in given.tables:
        if name not in kept:
            kept[name] = isolated(measure, name, given.params, sides, given.seeds)
            given.results.write_text(json.dumps(kept))
    results = {name: kept[name] for name in given.tables}
    print_results(results, sides)
    if given.plot:
        plot(results, sides, given.plot)
