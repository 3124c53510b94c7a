"""Awkward data and parameters. XGBoost and the saved model's own predictions are the oracles."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot_xgboost
from aliquot_xgboost import enable, report, train
from boosting_data import problem

EXACT = {"split_search": "exact"}
LARGEST = np.finfo(np.float32).max


def grown(params, *arguments, **options):
    booster = train(params, *arguments, verbose_eval=False, **options)
    assert report(booster).grower == "aliquot"
    return booster


def trees_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


def reloaded(booster):
    return xgb.Booster(model_file=booster.save_raw("json"))


def rmse(booster, x, y, weight=None):
    return np.sqrt(np.average((booster.inplace_predict(x) - y) ** 2, weights=weight))


COLUMNS = {
    "few values": lambda rng, n: rng.integers(0, 5, n) * 1.0,
    "many values": lambda rng, n: rng.normal(size=n).round(1),
    "constant": lambda rng, n: np.full(n, 3.0),
    "empty": lambda rng, n: np.full(n, np.nan),
    "rare": lambda rng, n: (rng.random(n) < 0.01) * -7.0,
    "huge": lambda rng, n: rng.choice([-LARGEST / 4, -1e20, -0.0, 0, 1e-40, LARGEST], n),
    "few categories": lambda rng, n: pd.Categorical(rng.choice(list("abc"), n), list("abcd")),
    "many categories": lambda rng, n: pd.Categorical(rng.zipf(1.3, n) % 300, range(300)),
}
PARAMETERS = {
    "eta": st.sampled_from([0.1, 1]),
    "max_depth": st.integers(1, 9),
    "max_leaves": st.sampled_from([2, 7]),
    "grow_policy": st.just("lossguide"),
    "min_child_weight": st.sampled_from([0.1, 5.5]),
    "lambda": st.sampled_from([0.01, 30]),
    "alpha": st.just(0.5),
    "gamma": st.just(0.7),
    "max_cat_to_onehot": st.sampled_from([1, 4, 999]),
    "max_cat_threshold": st.sampled_from([2, 999]),
}
METRICS = {
    "reg:squarederror": ["rmse", "mae"],
    "binary:logistic": ["logloss", "auc", "error", "rmse"],
    "count:poisson": ["rmse", "poisson-nloglik"],
    "multi:softprob": ["mlogloss", "merror"],
    "rank:ndcg": ["ndcg", "ndcg@3-"],
}


@st.composite
def awkward_jobs(draw):
    """Return parameters, and two matrices whose columns have so few values that cuts are given."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n = draw(st.sampled_from([20, 300, 9000]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=7))
    objective = draw(st.sampled_from(list(METRICS)))
    frame = pd.DataFrame({f"x{i}": COLUMNS[kind](rng, 2 * n) for i, kind in enumerate(kinds)})
    frame = frame.mask(rng.random(frame.shape) < draw(st.sampled_from([0, 0.2])))
    frame["full"] = rng.integers(0, 40, 2 * n)
    effects = [rng.normal(size=400)[pd.factorize(frame[name])[0]] for name in frame]
    signal = np.sum(effects, axis=0) + rng.normal(size=2 * n)
    grades = np.digitize(signal, np.quantile(signal, [0.4, 0.8]))
    info = {"label": {"reg": signal, "binary": grades > 0}.get(objective.split(":")[0], grades)}
    info["base_margin"] = rng.normal(size=(2 * n, 3 if objective.startswith("multi") else 1)) / 3
    if objective == "rank:ndcg":
        info["qid"] = np.arange(2 * n) // (10 if n == 20 else 100)
    elif draw(st.booleans()):
        info["weight"] = rng.lognormal(size=2 * n)
    params = draw(st.fixed_dictionaries({}, optional=PARAMETERS))
    params |= {"objective": objective, "eval_metric": METRICS[objective]}
    params |= {"num_class": 3} if objective.startswith("multi") else {}
    halves = slice(n), slice(n, None)
    return params, *(
        xgb.DMatrix(frame[rows], **{k: v[rows] for k, v in info.items()}, enable_categorical=True)
        for rows in halves
    )


def assert_same_but_for_ties(ours, theirs, our_leaves, their_leaves, may_part_early):
    """Walk down two trees. Where they send rows different ways, their gains must be the same."""

    def rows_below(tree, leaves, node):
        left = tree["left_children"][node]
        right = tree["right_children"][node]
        if left < 0:
            return leaves == node
        return rows_below(tree, leaves, left) | rows_below(tree, leaves, right)

    def gain(tree, node):
        return tree["loss_changes"][node] if tree["left_children"][node] >= 0 else 0

    waiting = [(0, 0)]
    while waiting:
        a, b = waiting.pop(0)
        cover = theirs["sum_hessian"][b]
        assert ours["sum_hessian"][a] == pytest.approx(cover, rel=1e-4)
        rounding = 1e-5 * (1 + cover * theirs["base_weights"][b] ** 2)
        assert gain(ours, a) == pytest.approx(gain(theirs, b), rel=1e-3, abs=rounding)
        our_left = ours["left_children"][a]
        their_left = theirs["left_children"][b]
        if our_left < 0 and their_left < 0:
            value = theirs["split_conditions"][b]
            assert ours["split_conditions"][a] == pytest.approx(value, rel=1e-3, abs=1e-5)
        if our_left < 0 or their_left < 0:
            continue
        our_rows = rows_below(ours, our_leaves, our_left)
        for side in 0, 1:
            if (our_rows == rows_below(theirs, their_leaves, their_left + side)).all():
                waiting += [(our_left, their_left + side), (our_left + 1, their_left + 1 - side)]
                if side and may_part_early:
                    return
                break
        else:
            if may_part_early:
                return


@pytest.mark.slow
@settings(max_examples=120)
@given(awkward_jobs())
@pytest.mark.filterwarnings("ignore:.*Dataset is empty")
def test_the_exact_search_grows_xgboosts_trees_and_logs_the_saved_models_metrics(job):
    params, rows, held = job
    stock = xgb.train(params, rows, 1)
    ours = train(params | EXACT, rows, 1)
    leaves = (
        each.predict(rows, pred_leaf=True).reshape(rows.num_row(), -1).T for each in (ours, stock)
    )
    for trees in zip(trees_of(ours), trees_of(stock), *leaves, strict=True):
        assert_same_but_for_ties(*trees, may_part_early="max_leaves" in params)

    log = {}
    evals = [(rows, "rows"), (held, "held")]
    saved = reloaded(train(params, rows, 3, evals=evals, evals_result=log, verbose_eval=False))
    saved.set_param([("eval_metric", name) for name in params["eval_metric"]])
    for entry in saved.eval_set(evals).split()[1:]:
        key, value = entry.split(":")
        name, metric = key.split("-", 1)
        assert log[name][metric][-1] == pytest.approx(float(value), rel=1e-5, nan_ok=True)


@pytest.mark.parametrize("extreme", [LARGEST, -LARGEST, 5])
def test_the_saved_model_parts_missing_values_from_all_others_at_xgboosts_threshold(extreme):
    x = np.random.default_rng(0).choice([np.nan, extreme, 1, 2], (900, 1)).astype("f4")
    rows = xgb.DMatrix(x, np.isnan(x))
    log = {}
    params = {"objective": "binary:logistic"}
    beyond = xgb.DMatrix(np.array([[np.nan], [-1e30], [3], [9], [11], [1e30]]), np.ones(6))
    ours = reloaded(grown(params, rows, 9, evals=[(rows, "a"), (beyond, "b")], evals_result=log))
    stock = xgb.train(params, rows, 9)
    for name, each in ("a", rows), ("b", beyond):
        np.testing.assert_allclose(ours.predict(each), stock.predict(each), rtol=1e-5)
        assert log[name]["logloss"][-1] == pytest.approx(float(ours.eval(each).split(":")[1]), 1e-5)


def counts(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    return x, rng.poisson(np.exp(x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3]))


@pytest.mark.slow
def test_a_few_huge_hessians_do_not_hide_the_others():
    """Leaves overshoot here, so XGBoost's own loss runs from 0.48 to 0.63 with the table's seed."""
    params = {"objective": "reg:squaredlogerror"}
    test_x, test_y = counts(50_000, 99)
    losses = []
    for seed in range(4):
        x, y = counts(50_000, seed)
        ours = grown(params, x, y, 100)
        stock = xgb.train(params, xgb.DMatrix(x, y), 100)
        assert min(len(tree["left_children"]) for tree in trees_of(ours)) > 1
        predicted = [np.maximum(each.inplace_predict(test_x), 0) for each in (ours, stock)]
        losses.append([np.std(np.log1p(each) - np.log1p(test_y)) for each in predicted])
    our_loss, their_loss = np.mean(losses, axis=0)
    assert our_loss < 1.1 * their_loss


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e7, 1e12])
@pytest.mark.parametrize("kind", ["one weight", "half the weights", "one label"])
def test_ordinary_rows_are_fitted_beside_weights_and_labels_of_any_size(kind, size):
    _, x, info = problem("reg:squarederror", 20_000)
    x = x.round(1)
    y = info["label"]
    weight = np.ones(20_000)
    is_odd = x[:, 4] > 0 if kind == "half the weights" else np.arange(20_000) == 0
    x[is_odd, 3] = 9
    (y if kind == "one label" else weight)[is_odd] *= size
    params = {"base_score": 1}
    ours = grown(params, x, y, 20, weight=weight)
    stock = xgb.train(params, xgb.DMatrix(x, y, weight=weight), 20)
    assert rmse(ours, x[~is_odd], y[~is_odd]) < 1.02 * rmse(stock, x[~is_odd], y[~is_odd])


MODELS = {
    "DART": {"booster": "dart", "rate_drop": 0.5},
    "a forest": {"num_parallel_tree": 2, "subsample": 1},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
    "another objective": {"objective": "reg:pseudohubererror"},
    "constraints": {"monotone_constraints": "(1,-1)"},
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.filterwarnings("ignore:.*dart:UserWarning")
def test_going_on_from_any_model_gives_xgboosts_result(kind, saved):
    _, x, info = problem("reg:squarederror")
    rows = xgb.DMatrix(x.round(), np.outer(info["label"], [1, 2]))
    first = xgb.train(MODELS[kind] | {"max_depth": 2}, rows, 3)
    first = first.save_raw() if saved else first
    params = {"max_depth": 2, "rate_drop": 0} if kind == "DART" else {"max_depth": 2}
    with enable():
        ours = xgb.train(params, rows, 4, xgb_model=first)
    stock = xgb.train(params, rows, 4, xgb_model=first)
    np.testing.assert_allclose(reloaded(ours).predict(rows), stock.predict(rows), rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame], ids=["array", "frame"])
def test_missing_is_compared_in_float32(form):
    x = np.random.default_rng(0).choice([-999.9, -2000, 1, 2], (500, 1)).astype("f4")
    wide = form(x.astype("f8"))
    y = np.where(x[:, 0] == np.float32(-999.9), 9, x[:, 0] > 0)
    log = {}
    ours = grown(
        {"max_depth": 1}, wide, y, 5, missing=-999.9, evals=[((wide, y), "v")], evals_result=log
    )
    rows = xgb.DMatrix(wide, y, missing=-999.9)
    stock = xgb.train({"max_depth": 1}, rows, 5)
    np.testing.assert_allclose(ours.predict(rows), stock.predict(rows), rtol=1e-5)
    np.testing.assert_array_equal(aliquot_xgboost.predict(ours, wide), ours.predict(rows))
    assert log["v"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean((ours.predict(rows) - y) ** 2)))


def test_a_root_that_is_too_light_has_xgboosts_leaf():
    rows = xgb.DMatrix(np.arange(200.0)[:, None], np.arange(200) < 20)
    params = {"objective": "binary:logistic", "min_child_weight": 100, "base_score": 0.5}
    stock = xgb.train(params, rows, 2)
    np.testing.assert_allclose(grown(params, rows, 2).predict(rows), stock.predict(rows), 1e-5)


def test_a_source_may_refill_one_buffer_for_every_batch():
    _, x, info = problem("reg:squarederror")

    def batches():
        buffer = np.empty_like(x[:100])
        for part in np.split(x, 6):
            buffer[:] = part
            yield buffer

    dumps = [grown({}, source, info["label"], 2).get_dump() for source in (batches, x)]
    assert dumps[0] == dumps[1]


@pytest.mark.parametrize("depth", [1000, 0])
def test_a_tree_of_any_depth_is_grown_and_scored(depth):
    x = np.random.default_rng(0).normal(size=(20_000, 6))
    y = np.sin(9 * x).sum(axis=1)
    log = {}
    params = {"max_depth": depth, "eta": 1, "lambda": 0}
    ours = grown(params, x, y, 1, evals=[((x + 0.01, y), "v")], evals_result=log)
    assert len(trees_of(ours)[0]["left_children"]) > 30_000
    assert rmse(ours, x, y) < 0.01
    assert log["v"]["rmse"] == [pytest.approx(rmse(ours, x + 0.01, y), rel=1e-5)]


@pytest.mark.slow
def test_thirty_thousand_categories_are_all_weighed():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 30_000, 200_000)
    y = rng.normal(size=30_000)[codes] + rng.normal(size=200_000)
    rows = xgb.DMatrix(pd.DataFrame({"id": pd.Categorical(codes)}), y, enable_categorical=True)
    params = {"max_cat_to_onehot": 1, "max_cat_threshold": 30_000, "max_depth": 2}
    ours = grown(params, rows, 1)
    stock = xgb.train(params, rows, 1)
    assert np.std(ours.predict(rows) - y) == pytest.approx(np.std(stock.predict(rows) - y), 1e-4)


@pytest.mark.parametrize("route", ["source", "matrix"])
def test_only_the_categories_up_to_the_last_that_is_used_count_towards_one_hot(route):
    codes = np.random.default_rng(0).integers(0, 8, 500)
    frame = pd.DataFrame({"kind": pd.Categorical(codes, range(20))})
    rows = xgb.DMatrix(frame, codes % 2, enable_categorical=True)
    params = {"max_cat_to_onehot": 10}
    ours = grown(params, frame, codes % 2, 1) if route == "source" else grown(params, rows, 1)
    assert set(trees_of(ours)[0]["categories_sizes"]) == {1}
    np.testing.assert_allclose(ours.predict(rows), xgb.train(params, rows, 1).predict(rows), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["tail", "band", "flag"])
def test_the_two_stage_search_finds_a_signal_in_one_row_of_thousands(where):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(240_000, 60)).astype("f4")
    x[:, 7] = rng.random(240_000) < 1 / 4000 if where == "flag" else x[:, 7]
    marked = {"tail": x[:, 7] > 3.3, "band": abs(x[:, 7] - 0.4) < 0.001, "flag": x[:, 7] > 0}[where]
    y = rng.logistic(size=240_000) + x[:, 0] / 2 + 8 * marked > 5
    params = {"objective": "binary:logistic"}
    half = slice(120_000)
    ours = grown(params, x[half], y[half], 30)
    stock = xgb.train(params, xgb.QuantileDMatrix(x[half], y[half]), 30)
    unseen = x[120_000:][marked[120_000:]]
    assert ours.inplace_predict(unseen).mean() > 0.7 * stock.inplace_predict(unseen).mean()


@pytest.mark.parametrize("level", ["bytree", "bylevel", "bynode"])
def test_column_sampling_leaves_each_column_its_share(level):
    x = np.random.default_rng(0).normal(size=(400, 8))
    params = {f"colsample_{level}": 0.25, "max_depth": 2, "eta": 1e-4}
    trees = trees_of(grown(params, x, 9 * x[:, 3] + x.sum(axis=1), 400))
    assert np.mean([tree["split_indices"][0] == 3 for tree in trees]) == pytest.approx(
        0.25, abs=0.06
    )
    most_columns = max(len({*tree["split_indices"][:3]}) for tree in trees)
    assert most_columns == (2 if level == "bytree" else 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [
        {"objective": "binary:logistic", "subsample": 0.7, "colsample_bynode": 0.5},
        {"objective": "multi:softprob", "num_class": 3, "max_depth": 11},
        {"objective": "reg:squarederror", "weight": 1e12, "grow_policy": "lossguide"},
    ],
    ids=lambda extra: extra["objective"],
)
def test_a_seed_gives_the_same_model_and_log_on_any_number_of_threads(extra, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(90_000, 30)).astype("f4")
    y = np.digitize(
        x[:, :9].sum(axis=1) + x[:, 0] * x[:, 1], [4, 6][: extra.get("num_class", 2) - 1]
    )
    weight = np.where(x[:, 2] > 0, extra.get("weight", 1), 1)
    params = {name: value for name, value in extra.items() if name != "weight"}
    found = []
    for threads in "1", "2", "7":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        log = {}
        booster = grown(params, x, y, 4, weight=weight, evals=[((x, y), "v")], evals_result=log)
        found.append((booster.save_raw(), log))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "count:poisson"])
@pytest.mark.parametrize("weighted", [False, True])
def test_many_rows_of_classes_have_xgboosts_intercept(objective, weighted):
    params, x, info = problem(objective, 120_000)
    rows = xgb.DMatrix(x[:, :1], **info, weight=x[:, 0] ** 2 if weighted else None)
    configs = (json.loads(run(params, rows, 1).save_config()) for run in (grown, xgb.train))
    scores = (json.loads(each["learner"]["learner_model_param"]["base_score"]) for each in configs)
    np.testing.assert_allclose(*scores, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("has_custom_objective", [False, True])
@pytest.mark.parametrize("objective", ["binary:logistic", "count:poisson", "reg:gamma"])
def test_the_first_round_starts_from_the_margin_of_the_intercept(objective, has_custom_objective):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 50, (2000, 3))
    y = x[:, 0] > 47 if objective.startswith("binary") else 50 + rng.poisson(x[:, 0])
    rows = xgb.DMatrix(x, y)
    params = {"objective": objective, "max_depth": 1}
    obj = (lambda margin, _: (margin - y, np.ones(len(y)))) if has_custom_objective else None
    expected = xgb.train(params, rows, 3, obj=obj).predict(rows, output_margin=True)
    found = reloaded(grown(params, rows, 3, obj=obj)).predict(rows, output_margin=True)
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)
