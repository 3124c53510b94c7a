"""`train` beside XGBoost, and beside what a user could do without it, from raw data to a model.

python benchmarks/boosting.py [--plot FILE] [--params JSON] [--using FEATURE] [table ...]

One run of 500 rounds gives the figures at 30 and 100 too, since no side looks ahead. Finished runs
are kept in `--results`, so a benchmark that is cut short goes on where it stopped.
"""

import argparse
import itertools
import json
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import datasets
from harness import isolated, print_machine, print_table
from tables import PANEL

ETAS, ROUNDS, STOPS = (0.05, 0.3), (30, 100, 500), (10, 20, 30, 50, 70, 100, 150, 200, 300, 500)


def custom_objective(problem):
    def gradients(margin, rows):
        if problem.params["objective"].startswith("reg"):
            return margin - rows.get_label(), np.ones_like(margin)
        chance = 1 / (1 + np.exp(-margin))
        return chance - rows.get_label(), chance * (1 - chance)

    return problem, {"obj": gradients}


def early_stopping(problem):
    problem, held = problem.split(0.9, 2)
    return problem, {"held": held, "early_stopping_rounds": 20, "verbose_eval": False}


def resuming(problem):
    import xgboost as xgb

    rows = xgb.QuantileDMatrix(problem.x, problem.y, qid=problem.qid, enable_categorical=True)
    return problem, {"xgb_model": xgb.train(problem.params | {"eta": ETAS[0]}, rows, 20)}


FEATURES = {each.__name__: each for each in (custom_objective, early_stopping, resuming)}


def by_xgboost(problem, params, rounds, tick, *, ours=False, share=1, held=None, **options):
    import xgboost as xgb

    import aliquot_xgboost

    class Tick(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            tick()

    def binned(part, ref=None):
        return xgb.QuantileDMatrix(part.x, part.y, qid=part.qid, ref=ref, enable_categorical=True)

    problem = problem.split(share, 1)[0] if share < 1 else problem
    first = options["xgb_model"].num_boosted_rounds() if "xgb_model" in options else 0
    options["callbacks"] = [Tick()]
    if ours:
        if held:
            queries = None if held.qid is None else xgb.DMatrix(held.x, held.y, qid=held.qid)
            options["evals"] = [(queries or (held.x, held.y), "held")]
        options["qid"] = problem.qid
        model = aliquot_xgboost.train(params, problem.x, problem.y, rounds, **options)
    else:
        matrix = binned(problem)
        evals = held and [(binned(held, matrix), "held")]
        model = xgb.train(params, matrix, rounds, evals=evals, **options)
    shares = aliquot_xgboost.report(model).shares if ours else [share] * rounds
    last = model.best_iteration + 1 if held else first + rounds

    def predict(rows, stop):
        return model.inplace_predict(rows, iteration_range=(0, min(first + stop, last)))

    return predict, shares


def by_lightgbm(problem, params, rounds, tick):
    import lightgbm as lgb

    kinds = {"binary": "binary", "reg": "l2", "multi": "multiclass", "rank": "lambdarank"}
    params = params | {"objective": kinds[params["objective"].partition(":")[0]], "verbose": -1}
    params |= {"max_depth": 6, "num_leaves": 64, "data_sample_strategy": "goss", "reg_lambda": 1}
    sizes = None if problem.qid is None else np.unique(problem.qid, return_counts=True)[1]
    data = lgb.Dataset(problem.x, problem.y, group=sizes)
    model = lgb.train(params, data, rounds, callbacks=[lambda _: tick()])
    return lambda rows, stop: model.predict(rows, num_iteration=stop), [0.3] * rounds


SIDES = {
    "XGBoost": by_xgboost,
    "aliquot": partial(by_xgboost, ours=True),
    "XGBoost, a fifth of the rows": partial(by_xgboost, share=0.2),
    "LightGBM, GOSS": by_lightgbm,
}


def curve(name, side, params, rounds, using):
    """Return the table's rows, and by round: seconds, test loss, and the mean share of rows."""
    problem, test = (whole := PANEL[name]()).split(0.8, 0)
    problem, options = FEATURES[using](problem) if using else (problem, {})
    train, params, ticks = partial(SIDES[side], **options), problem.params | params, []
    train(problem if side == "aliquot" else problem.split(0.05, 0)[0], params, 2, lambda: None)
    started = time.perf_counter()  # the libraries and kernels are loaded now
    predict, shares = train(problem, params, rounds, lambda: ticks.append(time.perf_counter()))
    last_step = time.perf_counter() - ticks[-1]  # making the model, which grows with the rounds
    stops = [stop for stop in (ROUNDS if params["seed"] else STOPS) if stop <= rounds]
    return len(whole.y), {
        str(stop): (
            ticks[:stop][-1] - started + last_step * min(stop / len(ticks), 1),
            test.loss(predict(test.x, stop)),
            statistics.mean(shares[:stop]),
        )
        for stop in stops
    }


def measure(given, sides):
    """Return, by table, side and eta, the table's rows and each seed's curve. Sides take turns."""
    found = {}
    for name, seed, (side, eta) in itertools.product(given.tables, range(given.seeds), sides):
        arguments = name, side, given.params | {"eta": eta, "seed": seed}, given.rounds, given.using
        kept = json.loads(given.results.read_text()) if given.results.exists() else {}
        if (key := json.dumps(arguments)) not in kept:
            kept[key] = isolated(curve, *arguments)
            given.results.write_text(json.dumps(kept))
        rows, run = kept[key]
        found.setdefault((name, side, eta), (rows, []))[1].append(run)
    return found


def against_xgboost(found, name, side, eta, rounds):
    """Return the speed-up at the median time, and how far the mean loss is above XGBoost's."""
    ours, theirs = (
        np.array([run[str(rounds)] for run in found[name, s, eta][1]]) for s in (side, "XGBoost")
    )
    speed = np.median(theirs[:, 0]) / np.median(ours[:, 0])
    return speed, ours[:, 1].mean() / theirs[:, 1].mean() - 1


def print_results(found, given):
    rounds = [each for each in ROUNDS if each <= given.rounds]
    settings = [(eta, each) for eta in ETAS for each in rounds]
    cell = "{:.1f}, {:+.2%}".format

    def longest(name, side):
        return np.median([run[str(rounds[-1])] for run in found[name, side, ETAS[0]][1]], axis=0)

    print_table(
        ["table", *(f"eta {eta}, {each} rounds" for eta, each in settings), "XGBoost, s", "share"],
        (
            (
                name,
                *(cell(*against_xgboost(found, name, "aliquot", *each)) for each in settings),
                f"{longest(name, 'XGBoost')[0]:.0f}",
                f"{longest(name, 'aliquot')[2]:.0%}",
            )
            for name in given.tables
        ),
    )
    rows = []
    for side in dict.fromkeys(side for _, side, _ in found if side != "XGBoost"):
        cases = [
            (name, *each)
            for name in given.tables
            for each in settings
            if (name, side, each[0]) in found
        ]
        speeds, losses = np.transpose(
            [against_xgboost(found, n, side, *each) for n, *each in cases]
        )
        large = [found[name, side, eta][0] >= 10**6 for name, eta, _ in cases]
        means = (
            f"{statistics.geometric_mean(some):.1f}" if len(some) else ""
            for some in (speeds, speeds[large])
        )
        rows.append(
            (side, *means, f"{speeds.min():.2f}", f"{losses.mean():+.2%}", f"{losses.max():+.2%}")
        )
    print_table(["trained by", "speed-up", "on large tables", "least", "loss, mean", "worst"], rows)


def plot(found, names, path):
    from matplotlib.figure import Figure

    figure = Figure((14, 3 * (height := -(-len(names) // 4))), layout="constrained")
    for name, axes in zip(names, figure.subplots(height, 4).ravel(), strict=False):
        losses = []
        for (table, side, eta), (_, runs) in found.items():
            if table == name:
                seconds, loss, _ = zip(*runs[0].values(), strict=True)
                style = f"C{list(SIDES).index(side)}" + ("-" if eta == ETAS[0] else "--")
                axes.plot(seconds, loss, style, label=f"{side}, eta {eta}")
                losses.extend(loss)
        least, top = min(losses), np.quantile(losses, 0.8)
        axes.set(title=name, xlabel="seconds", ylabel="test loss", xscale="log")
        axes.tick_params("x", which="minor", labelbottom=False)
        axes.set_ylim(least - (top - least) / 20, top)
    for axes in figure.axes[len(names) :]:
        axes.set_axis_off()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(PANEL))
    parser.add_argument("--plot", help="where to draw test loss against seconds")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, choices=ROUNDS, default=ROUNDS[-1])
    parser.add_argument("--params", type=json.loads, default={}, help="more, for both sides")
    parser.add_argument("--using", choices=FEATURES, help="on both sides, with --no-peers")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--results", type=Path, default=datasets.CACHE / f"{time.time():.0f}.json")
    given = parser.parse_args()
    print_machine("xgboost-cpu", "lightgbm")
    given.results.parent.mkdir(parents=True, exist_ok=True)
    sides = [(side, eta) for side in list(SIDES)[:2] for eta in ETAS]
    sides += [] if given.no_peers else [(side, ETAS[0]) for side in list(SIDES)[2:]]
    found = measure(given, sides)
    print_results(found, given)
    if given.plot:
        plot(found, given.tables, given.plot)
