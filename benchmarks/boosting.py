"""Sampled boosting beside XGBoost, LightGBM and CatBoost, from raw arrays to a finished model.

python benchmarks/boosting.py [--plot FILE] [descriptors] [fashion] [flights] [waves]
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np

import datasets
from harness import isolated, print_machine, print_table

DEPTH_AND_ROUNDS = {
    "descriptors": (8, 150),
    "fashion": (6, 100),
    "flights": (8, 300),
    "waves": (8, 150),
}
RATE, ETA, REPEATS, POINTS = 0.2, 0.1, 3, 10


def xgboost(x, y, depth, rounds, tick, seed, *, sampler=None, train=None, **params):
    import xgboost as xgb

    import aliquot_xgboost

    class Tick(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            tick()

    params |= {"objective": "binary:logistic", "eta": ETA, "max_depth": depth, "seed": seed}
    callbacks = [Tick(), *([aliquot_xgboost.Subsample(sampler, RATE)] if sampler else [])]
    if train is None:
        model = xgb.train(params, xgb.QuantileDMatrix(x, y), rounds, callbacks=callbacks)
    else:
        model = aliquot_xgboost.train(params, x, y, rounds, callbacks=callbacks, **train)
    return lambda rows, stop: model.inplace_predict(rows, iteration_range=(0, stop))


def lightgbm(x, y, depth, rounds, tick, seed):
    import lightgbm as lgb

    params = {"objective": "binary", "learning_rate": ETA, "seed": seed, "verbose": -1}
    params |= {"max_depth": depth, "num_leaves": 2**depth, "data_sample_strategy": "goss"}
    params |= {"top_rate": RATE / 2, "other_rate": RATE / 2}
    model = lgb.train(params, lgb.Dataset(x, y), rounds, callbacks=[lambda _: tick()])
    return lambda rows, stop: model.predict(rows, num_iteration=stop)


def catboost(x, y, depth, rounds, tick, seed):
    from catboost import CatBoostClassifier

    class Tick:
        def after_iteration(self, info):
            tick()
            return True

    params = {"depth": depth, "learning_rate": ETA, "bootstrap_type": "MVS", "subsample": RATE}
    model = CatBoostClassifier(rounds, random_seed=seed, allow_writing_files=False, **params)
    model.fit(x, y, callbacks=[Tick()], verbose=False)
    return lambda rows, stop: model.predict_proba(rows, ntree_end=stop)[:, 1]


SIDES = {
    "XGBoost, all rows": xgboost,
    "`train`": partial(xgboost, train={}),
    "`train`, `mvs`": partial(xgboost, train={"sampler": "mvs", "rate": RATE}),
    "XGBoost, uniform": partial(xgboost, subsample=RATE),
    "`Subsample`, `bernoulli`": partial(xgboost, sampler="bernoulli"),
    "XGBoost, gradient-based": partial(xgboost, subsample=RATE, sampling_method="gradient_based"),
    "`Subsample`, `mvs`": partial(xgboost, sampler="mvs"),
    "LightGBM, GOSS": lightgbm,
    "CatBoost, MVS": catboost,
}


def curve(name, side, seed):
    """Return seconds and test log loss at each tenth of the rounds. Losses are found afterwards."""
    (x, y), (depth, rounds) = datasets.table(name), DEPTH_AND_ROUNDS[name]
    test = np.random.default_rng(0).random(len(y)) >= 0.85
    held, truth, x, y = x[test], y[test], x[~test], y[~test]
    SIDES[side](x[::20], y[::20], 2, 2, lambda: None, seed)

    ticks, started = [], time.perf_counter()
    predict = SIDES[side](x, y, depth, rounds, lambda: ticks.append(time.perf_counter()), seed)
    ticks[-1] = time.perf_counter()
    points = []
    for stop in range(rounds // POINTS, rounds + 1, rounds // POINTS):
        p = predict(held, stop).astype(np.float64)
        points.append((ticks[stop - 1] - started, -np.log(np.where(truth, p, 1 - p)).mean()))
    return points


def compare(name):
    """Return each side's curve: median seconds and mean loss, over seeds taken in turn."""
    sides = list(SIDES)[: 2 if name == "waves" else None]  # it shows where `train` loses most
    runs = [{side: isolated(curve, name, side, seed) for side in sides} for seed in range(REPEATS)]
    return {
        side: [
            (statistics.median(s for s, _ in same), statistics.mean(loss for _, loss in same))
            for same in zip(*(run[side] for run in runs), strict=True)
        ]
        for side in sides
    }


def table_rows(name, curves):
    stock_seconds, stock_loss = curves["XGBoost, all rows"][-1]
    for side, points in curves.items():
        seconds, loss = points[-1]
        figures = f"{seconds:.1f}", f"{stock_seconds / seconds:.2f}", f"{loss:.4f}"
        yield name, side, *figures, f"{loss / stock_loss - 1:+.2%}"


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure((3.5 * len(results), 4), layout="constrained")
    for axes, (name, curves) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for side, points in curves.items():
            style = "-" if side.startswith("`") else "--"
            axes.plot(*zip(*points, strict=True), style, label=side.replace("`", ""))
        least = min(points[-1][1] for points in curves.values())
        axes.set(title=name, xlabel="seconds", ylabel="test log loss", xlim=0)
        axes.set_ylim(0.99 * least, 1.25 * least)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(DEPTH_AND_ROUNDS))
    parser.add_argument("--plot", default=datasets.CACHE / "boosting.png")
    arguments = parser.parse_args()
    print_machine("xgboost-cpu", "lightgbm", "catboost")
    results = {name: compare(name) for name in arguments.data}
    header = "data", "trained by", "seconds", "speed-up", "test log loss", "against all rows"
    print_table(header, (row for name in results for row in table_rows(name, results[name])))
    plot(results, arguments.plot)
    print(f"The plot is in {arguments.plot}")
