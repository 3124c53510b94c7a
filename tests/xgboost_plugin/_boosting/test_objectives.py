"""Objectives whose gradients depend on other rows, or whose leaves are refitted."""

import json

import numpy as np
import pytest
import xgboost as xgb

from aliquot_xgboost import cv, enable, report, train
from boosting_data import RANKING, problem, squared_error
from oracle import assert_grows_as_xgboost, binned, grown


def queries(objective, n=3000, size=50):
    params, x, info = problem(objective, n)
    label = (
        info["label"]
        if objective == "rank:map"
        else np.digitize(x[:, 0] + info["label"], [0, 1, 2])
    )
    return params, x, {"label": label, "qid": np.arange(n) // size}


def survival(n=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 4))
    return x, np.exp(x[:, 0] - x[:, 1] * x[:, 2] / 2 + rng.normal(size=n)), rng.random(n)


def test_quantiles_cover_their_shares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 3))
    y = x[:, 0] + np.exp(x[:, 1] / 2) * rng.normal(size=len(x))
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.95], "max_depth": 4}
    model = train(params, x[:30_000], y[:30_000], 80)
    assert report(model).grower == "aliquot"
    covered = (y[30_000:, None] < model.inplace_predict(x[30_000:])).mean(axis=0)
    np.testing.assert_allclose(covered, [0.1, 0.5, 0.95], atol=0.012)


def test_absolute_error_takes_several_targets_weights_of_zero_and_a_custom_objective():
    params, x, info = problem("reg:absoluteerror", 2000)
    weight = np.random.default_rng(0).uniform(0, 2, 2000) * (np.arange(2000) % 7 > 0)
    rows = binned(x, np.outer(info["label"], [1, -2]) ** [1, 2], weight=weight)
    assert_grows_as_xgboost(params, rows)
    assert_grows_as_xgboost(params, binned(x, **info), obj=squared_error)


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:quantileerror"])
def test_the_trees_of_a_forest_all_start_from_the_rounds_residuals(objective):
    params, x, info = problem(objective, 2000)
    assert_grows_as_xgboost(params | {"num_parallel_tree": 4, "eta": 1}, binned(x, **info), 2)


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:quantileerror"])
def test_a_constant_label_is_predicted(objective):
    params, x, _ = problem(objective)
    model = train(params, x, np.full(len(x), 3.0), 3)
    np.testing.assert_allclose(model.inplace_predict(x), 3, atol=1e-5)


@pytest.mark.parametrize("decimals", [0, 6], ids=["tied", "distinct"])
def test_cox_with_censored_times_is_xgboosts(decimals):
    x, time, draw = survival()
    label = np.where(draw < 0.3, -1, 1) * (time.round(decimals) + 1)
    assert_grows_as_xgboost({"objective": "survival:cox", "max_depth": 3}, binned(x, label))


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
@pytest.mark.parametrize("scale", [1.2, 0.3])
def test_failure_times_of_every_kind_of_censoring_are_xgboosts(distribution, scale):
    x, time, draw = survival()
    time **= scale / 2
    lower = np.where(draw < 0.2, 0, time)
    upper = np.select([draw < 0.4, draw < 0.6], [2 * time, np.inf], time)
    rows = binned(x, label_lower_bound=lower, label_upper_bound=upper)
    params = {"objective": "survival:aft", "aft_loss_distribution": distribution, "max_depth": 3}
    params["aft_loss_distribution_scale"] = scale
    logs = {}, {}
    assert_grows_as_xgboost(params, rows)
    for run, log in zip((grown, xgb.train), logs, strict=True):
        run(params, rows, 2, evals=[(rows, "v")], evals_result=log, verbose_eval=False)
    np.testing.assert_allclose(*(log["v"]["aft-nloglik"] for log in logs), rtol=1e-4)


@pytest.mark.parametrize("objective", RANKING)
@pytest.mark.parametrize("top", [5, 32, 70])
def test_position_bias_is_estimated_and_saved_as_xgboost_does(objective, top):
    params, x, info = queries(objective)
    params |= {"lambdarank_unbiased": True, "lambdarank_num_pair_per_sample": top}
    params["lambdarank_bias_norm"] = 0.5
    rows = binned(x, **info)
    ours = assert_grows_as_xgboost(params, rows)
    stock = xgb.train(params, rows, 3)
    for save in lambda model: model.save_raw("json"), lambda model: model.save_config():
        found, expected = (json.loads(save(each))["learner"]["objective"] for each in (ours, stock))
        for name in "ti+", "tj-":
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-3)


@pytest.mark.parametrize("objective", RANKING)
@pytest.mark.parametrize("is_unbiased", [False, True])
def test_mean_pairs_of_two_rows_are_xgboosts(objective, is_unbiased):
    """A query of two rows has one pair, so the draws do not matter."""
    params, x, info = queries(objective, size=2)
    params |= {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 3}
    assert_grows_as_xgboost(params | {"lambdarank_unbiased": is_unbiased}, binned(x, **info))


@pytest.mark.parametrize("objective", RANKING)
def test_many_mean_pairs_come_to_xgboosts_gradients(objective):
    """With a leaf for each row and no penalty, a leaf's cover is its row's hessian."""
    n = 60
    label = np.random.default_rng(0).integers(0, 2 if objective == "rank:map" else 4, n)
    rows = binned(np.arange(n)[:, None] // 3, label, qid=np.arange(n) // 30)
    rows.set_base_margin(np.sin(np.arange(n)))
    params = {"objective": objective, "lambdarank_pair_method": "mean", "max_depth": 0}
    params |= {
        "lambdarank_num_pair_per_sample": 20_000,
        "lambda": 0,
        "min_child_weight": 0,
        "eta": 1,
    }
    ours, stock = (run(params, rows, 1) for run in (grown, xgb.train))
    np.testing.assert_allclose(ours.predict(rows), stock.predict(rows), atol=0.03)
    covers = (each.trees_to_dataframe().Cover[0] for each in (ours, stock))
    np.testing.assert_allclose(*covers, rtol=0.025)  # each has a standard error of 0.5%


def test_cv_takes_a_custom_objective_and_a_custom_metric():
    def metric(predicted, matrix):
        return "gap", np.abs(predicted - matrix.get_label()).mean()

    params, x, info = problem("reg:squarederror", 1500)
    rows = xgb.DMatrix(x.round(1), **info)
    options = {"obj": squared_error, "custom_metric": metric, "nfold": 3}
    stock = xgb.cv(params, rows, 4, **options)
    with enable():
        routed = xgb.cv(params, rows, 4, **options)
    for table in routed, cv(params, rows, 4, **options):
        assert list(table) == list(stock)
        np.testing.assert_allclose(table, stock, atol=2e-3)
