"""`train` with a rate or a sampler, and the samples that the grower draws by itself."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
import scipy.sparse
import xgboost as xgb

import aliquot
from aliquot_xgboost import Subsample, enable, matrix, report, train
from boosting_data import RANKING, WITH_GRADIENTS, problem, root_covers


def log_loss(booster, x, label):
    p = booster.inplace_predict(x)
    return -np.mean(np.log(np.where(label, p, 1 - p)))


@pytest.mark.parametrize("options", [{"rate": 1.0}, {"rate": 1, "sampler": "mvs"}], ids=str)
@pytest.mark.parametrize("extra", [{}, {"monotone_constraints": "(1)"}], ids=["ours", "XGBoost's"])
def test_a_rate_of_one_uses_all_the_rows(options, extra):
    params, x, info = problem()
    ours = train(params | extra, x, info["label"], 5, **options)
    assert ours.get_dump() == train(params | extra, x, info["label"], 5).get_dump()
    assert report(ours).shares == (1,) * 5


@pytest.mark.parametrize("sampler", [None, "uniform", "mvs"])
@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_splits_come_from_the_rate_of_the_rows_and_leaves_from_all(rate, sampler):
    _, x, info = problem("reg:squarederror", 20_000)
    booster = train({"eta": 1, "lambda": 0}, x, info["label"], 1, rate, sampler=sampler)
    assert report(booster).grower == "aliquot"
    assert report(booster).shares[0] == pytest.approx(rate, rel=0.15)
    leaves = booster.predict(xgb.DMatrix(x), pred_leaf=True).ravel()
    means = pd.Series(info["label"]).groupby(leaves).transform("mean")
    np.testing.assert_allclose(booster.inplace_predict(x), means, rtol=1e-5)


@pytest.mark.parametrize("reweight", [True, False])
@pytest.mark.parametrize("sampler", ["bernoulli", "balanced", "mvs"])
def test_under_enable_subsample_feeds_the_grower_the_rows_that_xgboost_would_get(sampler, reweight):
    params, x, info = problem(n=3000)
    rows = xgb.DMatrix(x.round(1), **info)
    ours, theirs = (Subsample(sampler, 0.4, reweight=reweight) for _ in range(2))
    with enable():
        grown = xgb.train(params | {"split_search": "exact"}, rows, 3, callbacks=[ours])
    stock = xgb.train(params, rows, 3, callbacks=[theirs])
    assert report(grown).grower == "aliquot"
    assert report(grown).shares[0] == pytest.approx(len(ours.used(0)) / 3000, abs=1e-3)
    np.testing.assert_array_equal(ours.used(0), theirs.used(0))
    np.testing.assert_allclose(grown.predict(rows), stock.predict(rows), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, "uniform", "stratified", "balanced", "mvs", "goss"])
def test_sorted_rows_do_as_well_as_shuffled_ones_and_nearly_as_all(sampler):
    params, x, info = problem(n=40_000)
    params = params | {"scale_pos_weight": 1}
    label = info["label"]
    test = (x[20_000:], label[20_000:])
    x = x[:20_000]
    label = label[:20_000]
    stock = log_loss(xgb.train(params, xgb.DMatrix(x, label), 45), *test)
    for order in np.arange(20_000), np.lexsort([x[:, 0], label]):
        booster = train(params, x[order], label[order], 45, 0.25, sampler=sampler)
        assert log_loss(booster, *test) < 1.04 * stock


@pytest.mark.parametrize("objective", [*WITH_GRADIENTS, *RANKING])
def test_every_objective_starts_from_the_intercept_of_all_rows(objective):
    params, x, info = problem(objective, 3000)
    stock = xgb.train(params, matrix(x, **info), 8)
    for sampler in [None, "mvs"][: 1 + (objective in WITH_GRADIENTS)]:
        booster = train(params, x, num_boost_round=8, rate=0.4, sampler=sampler, **info)
        ours, theirs = (b.inplace_predict(x, predict_type="margin") for b in (booster, stock))
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9
        assert booster.save_config().split("base_score")[1][:60] in stock.save_config()


def test_a_samplers_weights_and_the_users_both_count():
    label = 1.0 * (np.arange(20_000) % 50 == 0)
    x = np.zeros((20_000, 1))
    weight = np.where(label, 2, 1)
    options = {"sampler": "balanced", "weight": weight, "base_margin": np.zeros(20_000)}
    booster = train({"objective": "binary:logistic"}, x, label, 40, **options)
    assert float(booster.attr("aliquot_share")) < 0.15
    chance = booster.inplace_predict(x[:1], base_margin=np.zeros(1))[0]
    assert chance == pytest.approx(np.average(label, weights=weight), rel=0.1)


def test_groups_stay_whole():
    table = {"x": np.arange(900.0), "who": [f"c{n % 30}" for n in range(900)], "y": np.arange(900)}
    booster = train({}, table, "y", 6, 0.3, group="who")
    assert booster.feature_names == ["x"]
    searched = np.round(np.multiply(report(booster).shares, 900))
    assert searched.max() < 900
    assert not (searched % 30).any()


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, "mvs"])
@pytest.mark.parametrize("kind", ["array", "sparse", "parquet"])
def test_a_memory_limit_changes_nothing(kind, sampler, tmp_path, monkeypatch):
    params, x, info = problem(n=3000)
    data = x
    label = info["label"]
    options = {"sampler": sampler}
    if kind == "sparse":
        data = scipy.sparse.csr_array(np.maximum(x, 0))
    if kind == "parquet":
        table = pa.table({"a": x[:, 0], "b": np.where(x[:, 1] > 0, "up", "down"), "y": label})
        data = tmp_path / "rows.parquet"
        pa.parquet.write_table(table, data, row_group_size=500)
        label = "y"
        options = options | {"filter": pc.field("a") < 2}
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    roomy = train(params, data, label, 42, 0.3, **options)
    tight = train(params, data, label, 42, 0.3, memory_limit="30kB", **options)
    assert tight.get_dump() == roomy.get_dump()
    assert not list((tmp_path / "spill").iterdir())


@pytest.mark.parametrize("sampler", [None, "bernoulli"])
@pytest.mark.parametrize("saved", [False, True])
def test_training_on_from_a_model_equals_an_unbroken_run(sampler, saved, tmp_path):
    params, x, info = problem(n=2000)
    data = params, x, info["label"]
    first = train(*data, 5, 0.25, sampler=sampler)
    if saved:
        path = tmp_path / "model.json"
        first.save_model(path)
        first = path
    resumed = train(*data, 90, 0.25, sampler=sampler, xgb_model=first)
    assert resumed.get_dump() == train(*data, 95, 0.25, sampler=sampler).get_dump()


def test_a_model_keeps_its_columns_and_categories_when_trained_on():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"city": rng.choice(list("abc"), 900), "x": rng.random(900)})
    frame["y"] = frame.city.map({"a": 1, "b": 5, "c": 9})
    first = train({}, frame, "y", 3, 0.5)
    later = frame[frame.city != "a"][["y", "x", "city"]]
    booster = train({}, later, "y", 20, 0.5, xgb_model=first)
    features = later[["city", "x"]].astype({"city": "category"})
    np.testing.assert_allclose(booster.inplace_predict(features), later.y, atol=0.05)


@pytest.mark.parametrize("rate", [0.3, 1])
def test_evaluation_sets_of_any_form_agree_and_stop_training(rate):
    params, x, info = problem(n=1000)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(y=info["label"])
    log = {}
    held = frame[700:]
    features = frame[700:].drop(columns="y")
    evals = [(held, "source"), ((features, held.y), "pair"), (xgb.DMatrix(features, held.y), "dm")]
    options = {"evals": evals, "evals_result": log, "verbose_eval": False}
    booster = train(params, frame[:700], "y", 500, rate, early_stopping_rounds=5, **options)
    assert booster.num_boosted_rounds() == booster.best_iteration + 6 < 500
    assert log["source"] == log["pair"]
    np.testing.assert_allclose(log["source"]["logloss"], log["dm"]["logloss"], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, "uniform"])
@pytest.mark.parametrize(("rows", "is_sampled"), [(51_000, False), (6_000_000, True)])
def test_only_a_table_of_millions_of_rows_is_sampled_without_a_rate(rows, is_sampled, sampler):
    x = np.random.default_rng(0).random((rows, 1), "f4")
    booster = train({"max_depth": 1}, x, x[:, 0], 1, sampler=sampler)
    assert (report(booster).shares[0] < 0.5) == is_sampled
    assert root_covers(booster) == [rows]


@pytest.mark.parametrize("penalty", [{"min_child_weight": 30}, {"gamma": 8}], ids=str)
def test_no_split_breaks_a_limit_on_all_the_rows_though_its_sample_allowed_it(penalty):
    params, x, info = problem(n=4000)
    booster = train(params | {"max_depth": 6} | penalty, x, info["label"], 10, 0.1)
    nodes = booster.trees_to_dataframe()
    assert nodes.Cover.min() >= 0.999 * penalty.get("min_child_weight", 1)
    assert nodes.Gain[nodes.Feature != "Leaf"].min() >= penalty.get("gamma", 0)


@pytest.mark.parametrize(
    "penalty", [{"min_child_weight": 400}, {"reg_lambda": 9000}, {"alpha": 900}, {"gamma": 900}]
)
def test_a_penalty_means_what_it_does_on_all_the_rows(penalty):
    x = np.random.default_rng(0).normal(size=(8000, 1))
    stock, ours = (train(penalty, x, x[:, 0], 10, rate) for rate in (1, 0.1))
    errors = [np.std(booster.inplace_predict(x) - x[:, 0]) for booster in (stock, ours)]
    assert errors[1] == pytest.approx(errors[0], rel=0.25)


@pytest.mark.filterwarnings("ignore:.*dart:UserWarning")
def test_where_xgboost_grows_the_trees_a_sampler_still_chooses_their_rows():
    params, x, info = problem()
    first = train(
        params | {"booster": "dart", "rate_drop": 0.2}, x, info["label"], 3, 0.5, sampler="mvs"
    )
    assert report(first).grower == "xgboost"
    whole = xgb.train(params | {"booster": "dart", "rate_drop": 0.2}, matrix(x, **info), 3)
    assert first.get_dump() != whole.get_dump()
    np.testing.assert_allclose(root_covers(first), root_covers(whole), rtol=0.15)


def test_the_share_is_that_of_the_last_call():
    params, x, info = problem()
    first = train(params, x, info["label"], 3, 0.5)
    assert float(first.attr("aliquot_share")) == pytest.approx(0.5, abs=0.1)
    assert train({}, x, info["label"], 1, xgb_model=first).attr("aliquot_share") is None


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"subsample": 0.5}, {"rate": 0.5}, "subsample=0.5"),
        ({"tree_method": "approx"}, {}, "by hist, not approx"),
        ({"objective": "rank:ndcg"}, {"rate": 0.5}, "needs a qid"),
        ({"objective": "rank:ndcg"}, {"sampler": "mvs", "rate": 0.5}, "MVS needs gradients"),
        ({}, {"rate": 0}, "above 0"),
        ({"objective": "survival:aft"}, {}, "no label bounds"),
        ({}, {"qid": np.zeros(600), "evals": [((np.ones((3, 5)), [1] * 3), "v")]}, "has a qid"),
        ({}, {"rate": 7}, "between 0 and 1"),
        ({}, {"rate": lambda round: 0.5}, "one rate"),
        ({}, {"rate": 0.5, "callbacks": [Subsample(rate=0.5)]}, "not both"),
        ({}, {"evals": [(np.ones((3, 5)), "v")]}, r"'v' as \(features, label\)"),
        ({}, {"evals": [(xgb.QuantileDMatrix(np.ones((3, 5))), "v")]}, "other cuts"),
    ],
)
def test_what_cannot_work_is_refused_by_name(params, options, message):
    _, x, info = problem()
    with pytest.raises(aliquot.AliquotError, match=message):
        train(params, x, info["label"], 2, **options)
