"""`aliquot_xgboost.train` with a rate or a sampler, where XGBoost grows the trees."""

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
from aliquot_xgboost import Subsample, matrix, report, train
from aliquot_xgboost._boosting.shard_size import default_rate
from aliquot_xgboost._host import Settings
from boosting_data import RANKING, WITH_GRADIENTS, problem, root_covers, squared_error


def log_loss(booster, x, label):
    p = booster.inplace_predict(x)
    return -np.mean(np.log(np.where(label, p, 1 - p)))


@pytest.mark.parametrize("options", [{}, {"rate": 1.0}, {"rate": 1, "sampler": "mvs"}], ids=str)
def test_small_data_or_a_rate_of_one_trains_the_stock_model(options):
    params, x, info = problem()
    stock = xgb.train(params, matrix(x, **info), 5)
    assert train(params, x, info["label"], 5, **options).save_raw() == stock.save_raw()


@pytest.mark.parametrize("rate", [0.25, 0.3])
def test_rounds_take_turns_through_small_shards_that_cover_every_row(rate):
    x, seen = np.arange(4000.0)[:, None], []

    def objective(margin, shard):
        seen.append(shard.get_label().astype(int))
        np.testing.assert_allclose(margin, booster_so_far(x[seen[-1]]), rtol=1e-4)
        return squared_error(margin, shard)

    class Spy(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            nonlocal booster_so_far
            booster_so_far = model.copy().inplace_predict if epoch else lambda rows: 1

    booster_so_far = None
    booster = train({"base_score": 1}, x, x[:, 0], 9, rate, obj=objective, callbacks=[Spy()])
    assert all(abs(len(rows) - 4000 * rate) < 120 for rows in seen)
    assert len(np.unique(np.concatenate(seen[:4]))) == 4000
    np.testing.assert_array_equal(seen[1], seen[5])
    assert float(booster.attr("aliquot_share")) == pytest.approx(rate, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, "uniform", "stratified", "balanced", "mvs", "goss"])
def test_sorted_rows_do_as_well_as_shuffled_ones_and_nearly_as_all(sampler):
    params, x, info = problem(n=40_000)
    params, label = params | {"scale_pos_weight": 1}, info["label"]
    test, x, label = (x[20_000:], label[20_000:]), x[:20_000], label[:20_000]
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
    x, weight = np.zeros((20_000, 1)), np.where(label, 2, 1)
    options = {"sampler": "balanced", "weight": weight, "base_margin": np.zeros(20_000)}
    booster = train({"objective": "binary:logistic"}, x, label, 40, **options)
    assert float(booster.attr("aliquot_share")) < 0.15
    chance = booster.inplace_predict(x[:1], base_margin=np.zeros(1))[0]
    assert chance == pytest.approx(np.average(label, weights=weight), rel=0.1)


def test_groups_stay_whole():
    table = {"x": np.arange(900.0), "who": [f"c{n % 30}" for n in range(900)], "y": np.arange(900)}
    booster = train({}, table, "y", 6, 0.3, group="who")
    assert booster.feature_names == ["x"]
    assert not ((root_covers(booster) * 0.3).round() % 30).any()


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, "mvs"])
@pytest.mark.parametrize("kind", ["array", "sparse", "parquet"])
def test_a_memory_limit_spills_shards_and_changes_nothing(kind, sampler, tmp_path, monkeypatch):
    params, x, info = problem(n=3000)
    data, label, options = x, info["label"], {"sampler": sampler}
    if kind == "sparse":
        data = scipy.sparse.csr_array(np.maximum(x, 0))
    if kind == "parquet":
        table = pa.table({"a": x[:, 0], "b": np.where(x[:, 1] > 0, "up", "down"), "y": label})
        pa.parquet.write_table(table, data := tmp_path / "rows.parquet", row_group_size=500)
        label, options = "y", options | {"filter": pc.field("a") < 2}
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
        first.save_model(first := tmp_path / "model.json")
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
    frame, log = pd.DataFrame(x, columns=list("abcde")).assign(y=info["label"]), {}
    held, features = frame[700:], frame[700:].drop(columns="y")
    evals = [(held, "source"), ((features, held.y), "pair"), (xgb.DMatrix(features, held.y), "dm")]
    options = {"evals": evals, "evals_result": log, "verbose_eval": False}
    booster = train(params, frame[:700], "y", 500, rate, early_stopping_rounds=5, **options)
    assert booster.num_boosted_rounds() == booster.best_iteration + 6 < 500
    assert log["source"] == log["pair"]
    np.testing.assert_allclose(log["source"]["logloss"], log["dm"]["logloss"], rtol=1e-3)


@pytest.mark.parametrize(
    ("rows", "columns", "params", "rate"),
    [
        (51_000, 784, {}, 1),
        (500_000, 20, {}, 1),
        (500_000, 100, {}, 1 / 5),
        (900_000, 20, {"max_depth": 8}, 1 / 8),
        (900_000, 100, {"max_depth": 12}, 1),
        (900_000, 100, {"max_depth": 0, "max_leaves": 64}, 1 / 8),
        (10**8, 100, {}, 1 / 32),
    ],
)
def test_the_default_rate_follows_the_size(rows, columns, params, rate):
    label, settings = np.arange(rows, dtype=np.uint8), Settings.expected(params, None)
    assert default_rate(label, columns, settings) == rate


def test_the_default_rate_leaves_a_rare_class_whole():
    assert default_rate(np.arange(10**6) % 500 == 0, 100, Settings.expected({}, None)) == 1


@pytest.mark.parametrize(("rows", "rate"), [(51_000, 1), (900_000, 1 / 8)])
def test_a_sampler_without_a_rate_gets_one_that_follows_the_size(rows, rate):
    x = np.arange(rows, dtype="f4")[:, None]
    booster = train({"max_depth": 1}, x, x[:, 0], 1, sampler="uniform")
    assert report(booster).shares == pytest.approx([rate])


def test_every_shard_has_its_turn_and_cover_and_gain_are_on_the_scale_of_all_rows():
    x, seen = np.arange(16_000.0)[:, None], []

    def objective(margin, shard):
        seen.append(shard.get_label())
        return squared_error(margin, shard)

    ours, stock = (train({"eta": 0.05}, x, x[:, 0], 8, r, obj=objective) for r in (1 / 8, 1))
    assert len(np.unique(np.concatenate(seen[:8]))) == 16_000
    np.testing.assert_allclose(root_covers(ours), 16_000, rtol=0.06)
    expected = stock.get_score(importance_type="total_gain")
    assert ours.get_score(importance_type="total_gain") == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    "penalty", [{"min_child_weight": 400}, {"reg_lambda": 9000}, {"alpha": 900}, {"gamma": 900}]
)
def test_a_penalty_means_what_it_does_on_all_the_rows(penalty):
    x = np.random.default_rng(0).normal(size=(8000, 1))
    stock, ours = (train(penalty, x, x[:, 0], 10, rate) for rate in (1, 0.1))
    errors = [np.std(booster.inplace_predict(x) - x[:, 0]) for booster in (stock, ours)]
    assert errors[1] == pytest.approx(errors[0], rel=0.25)
    assert Settings.of(ours).penalties == Settings.of(stock).penalties


@pytest.mark.filterwarnings("ignore:.*dart:UserWarning")
def test_dart_is_sampled_by_gradient_and_the_share_is_that_of_the_last_call():
    params, x, info = problem()
    first = train(
        params | {"booster": "dart", "rate_drop": 0.2}, x, info["label"], 3, 0.5, sampler="mvs"
    )
    assert float(first.attr("aliquot_share")) == pytest.approx(0.5, abs=0.1)
    assert train({}, x, info["label"], 1, xgb_model=first).attr("aliquot_share") is None


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"subsample": 0.5}, {"rate": 0.5}, "subsample=0.5"),
        ({"tree_method": "approx"}, {}, "by hist, not approx"),
        ({"objective": "rank:ndcg"}, {"rate": 0.5}, "needs a qid"),
        ({"objective": "rank:ndcg"}, {"sampler": "mvs"}, "MVS needs gradients"),
        ({}, {"rate": 0}, "above 0"),
        ({"objective": "survival:aft"}, {}, "no label bounds"),
        ({}, {"qid": np.zeros(600), "evals": [((np.ones((3, 5)), [1] * 3), "v")]}, "has a qid"),
        ({}, {"rate": 7}, "between 0 and 1"),
        ({}, {"rate": lambda round: 0.5}, "one rate"),
        ({}, {"callbacks": [Subsample(rate=0.5)]}, "not a Subsample"),
        ({}, {"evals": [(np.ones((3, 5)), "v")]}, r"'v' as \(features, label\)"),
        ({}, {"evals": [(xgb.QuantileDMatrix(np.ones((3, 5))), "v")]}, "other cuts"),
    ],
)
def test_what_cannot_work_is_refused_by_name(params, options, message):
    _, x, info = problem()
    with pytest.raises(aliquot.AliquotError, match=message):
        train(params, x, info["label"], 2, **options)
