"""Sparse matrices, one-hot columns, binned matrices, and whatever `fit` is given."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import aliquot_xgboost
from aliquot_xgboost import cv, enable, report, train
from boosting_data import problem
from oracle import assert_grows_as_xgboost, assert_same_model, binned, grown, mixed


def texts(n=4000, n_words=3000, seed=0, length=20):
    """Return weighted words of falling frequency, and a label that some of them decide."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, n_words + 1)
    words = rng.choice(n_words, n * length, p=frequencies / frequencies.sum())
    places = np.arange(n).repeat(length), words
    x = sparse.csr_array((rng.random(n * length).astype("f4") - 0.1, places), (n, n_words))
    effects = np.random.default_rng(9).normal(size=n_words) * np.minimum(np.arange(n_words) / 20, 3)
    return x, x @ effects + rng.normal(size=n) / 3


def as_dense(x):
    dense = np.full(x.shape, np.nan, "f4")
    stored = x.tocoo()
    dense[stored.row, stored.col] = stored.data
    return dense


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 200, "min_child_weight": 6},
        {"monotone_constraints": (1, -1) * 100},
    ],
    ids=["plain", "deep", "monotone"],
)
def test_sparse_text_gives_xgboosts_trees(params):
    x, y = texts()
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    assert_grows_as_xgboost({"min_child_weight": 3} | params, binned(x, y, weight=weight), 2)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.sampled_from([1, 70, 3000, 9000]),
    st.sampled_from([40, 400]),
    st.sampled_from([sparse.csr_array, sparse.csc_matrix, xgb.DMatrix]),
    st.fixed_dictionaries(
        {},
        optional={
            "subsample": st.just(0.6),
            "max_depth": st.just(12),
            "max_bin": st.sampled_from([3, 300]),
            "colsample_bylevel": st.just(0.5),
            "multi_strategy": st.just("multi_output_tree"),
        },
    ),
)
def test_a_sparse_matrix_gives_the_model_and_the_log_of_its_dense_form(n, n_words, form, params):
    x, y = texts(n, n_words, length=5)
    held, truth = texts(2500, n_words, seed=1, length=5)
    y = np.column_stack([y, y > 0])
    truth = np.column_stack([truth, truth > 0])

    def model_and_log(data, evaluated):
        log = {}
        options = {"evals": [(evaluated, "v")], "evals_result": log, "verbose_eval": False}
        return train(params | {"split_search": "exact"}, *data, num_boost_round=3, **options), log

    if form is xgb.DMatrix:  # It has XGBoost's last cut, where a source has the greatest float.
        ours, log = model_and_log([form(x, y)], form(held, truth))
        dense, dense_log = model_and_log([form(as_dense(x), y)], form(as_dense(held), truth))
    else:
        ours, log = model_and_log([form(x), y], (form(held), truth))
        dense, dense_log = model_and_log([as_dense(x), y], (as_dense(held), truth))
    assert ours.save_raw() == dense.save_raw()
    assert log == dense_log
    errors = ours.inplace_predict(sparse.csr_matrix(held)) - truth
    assert log["v"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


def test_stored_nan_named_missing_values_and_repeated_entries_are_read_as_xgboost_predicts():
    x, y = texts(2000, 200, length=5)
    x.data[::7] = np.nan
    x.data[1::7] = -9
    twice = sparse.csr_array(
        (np.column_stack([x.data + 1, x.data]).ravel(), x.indices.repeat(2), 2 * x.indptr), x.shape
    )
    dense = as_dense(x)
    dense[dense == -9] = np.nan
    expected = train({}, dense, y, 3).get_dump()
    assert train({}, x, y, 3, missing=-9).get_dump() == expected
    twice.data[::2] = np.where(np.isnan(x.data) | (x.data == -9), np.nan, twice.data[::2])
    with enable():
        fitted = xgb.XGBRegressor(n_estimators=3, missing=-9).fit(twice, y)
        fitted_on_dense = xgb.XGBRegressor(n_estimators=3).fit(dense, y)
    assert fitted.get_booster().get_dump() == fitted_on_dense.get_booster().get_dump()


@pytest.mark.slow
def test_two_stages_lose_nothing_on_text():
    x, y = texts(40_000)
    held, truth = texts(40_000, seed=1)
    ours = train({}, x, y, 30)
    stock = xgb.train({}, xgb.DMatrix(x, y), 30)
    errors = [np.std(each.predict(xgb.DMatrix(held)) - truth) for each in (ours, stock)]
    assert errors[0] < 1.005 * errors[1]


@pytest.mark.slow
def test_memory_follows_the_stored_values_and_not_the_shape():
    x, y = texts(50_000, 300_000, length=10)
    train({}, x[:100], y[:100], 1)
    tracemalloc.start()
    model = train({"max_depth": 3}, x, y, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert report(model).grower == "aliquot"
    assert peak < 250e6  # a byte for each cell would be 15,000e6, and a float for each cut 300e6


def test_a_few_huge_weights_lose_nothing_on_a_sparse_table():
    x, y = texts(2000, 300)
    rows = binned(x, y)
    rows.set_weight(np.where(np.arange(2000) < 3, 1e13, 1))
    errors = [np.std(run({}, rows, 8).predict(rows) - y) for run in (grown, xgb.train)]
    assert errors[0] < 1.02 * errors[1]


def test_the_folds_of_a_sparse_table_are_those_of_its_dense_form():
    x, y = texts(1500, 200, length=5)
    params = {"split_search": "exact"}
    pd.testing.assert_frame_equal(cv(params, x, y, 3), cv(params, as_dense(x), y, 3))


def test_folds_may_be_denser_than_their_sparse_table():
    shares = np.repeat([0.02, 0.479], 20)
    x = sparse.csr_array(np.where(np.random.default_rng(1).random((600, 40)) < shares, 1.0, 0))
    x.data[150 * 40 - 1 :] = 0
    x.eliminate_zeros()
    y = x @ np.sin(np.arange(40))
    pd.testing.assert_frame_equal(cv({}, x, y, 2, nfold=9), cv({}, as_dense(x), y, 2, nfold=9))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["zeros", "stored ones"])
def test_one_hot_columns_give_xgboosts_trees(form):
    rng = np.random.default_rng(0)
    codes = rng.zipf(1.3, (5000, 3)) % [150, 200, 4]
    x = np.column_stack(
        [*(np.eye(k)[codes[:, i]] for i, k in enumerate([150, 200, 4])), rng.normal(size=5000)]
    )
    y = np.sin(codes).sum(axis=1) + x[:, -1] + rng.normal(size=5000) / 3
    assert_grows_as_xgboost({"min_child_weight": 4}, binned(form(x), y))


@pytest.mark.parametrize("build", [binned, aliquot_xgboost.matrix], ids=["XGBoost's", "ours"])
def test_a_binned_matrix_keeps_its_cuts_and_scores_sets_that_refer_to_it(build):
    x, y = mixed()
    held, truth = mixed(seed=1)
    held["a"] *= 50
    rows = build(x, y, max_bin=40)
    evals = [(rows, "train"), (build(held, truth, max_bin=40, ref=rows), "held")]
    params = {"max_bin": 40, "max_depth": 4}
    logs = {}, {}
    models = [
        run(params, rows, 4, evals=evals, evals_result=log, verbose_eval=False)
        for run, log in zip((grown, xgb.train), logs, strict=True)
    ]
    assert_same_model(*models, xgb.DMatrix(held, enable_categorical=True))
    for name in "train", "held":
        np.testing.assert_allclose(*(log[name]["rmse"] for log in logs), rtol=1e-5)


def test_a_binned_matrix_of_millions_of_values_is_read_in_parts():
    x = np.random.default_rng(0).integers(0, 9, (300_000, 30)).astype("f4")
    x[::5, 3] = np.nan
    assert_grows_as_xgboost({"max_depth": 2}, binned(x, x[:, 29] * x[:, 0] + np.isnan(x[:, 3])), 2)


def test_a_binned_matrix_with_another_max_bin_is_refused_as_xgboost_refuses_it():
    with enable(), pytest.raises(xgb.core.XGBoostError, match="max_bin"):
        xgb.train({"max_bin": 9}, binned(*mixed(100)), 1)


FORMS = {
    "lists": lambda x: x.tolist(),
    "tuples": lambda x: tuple(map(tuple, x.tolist())),
    "arrow": lambda x: pa.table(list(x.T), list("abcde")),
    "csr": sparse.csr_matrix,
    "csr array": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_matrix,
    "matrix of a subclass": lambda x: x.view(np.recarray),
}


@pytest.mark.filterwarnings("ignore:Unknown data type")
@pytest.mark.parametrize(
    ("form", "options"),
    [
        *((form, {}) for form in FORMS),
        ("csr", {"feature_types": ["c", "q", "q", "q", "q"], "enable_categorical": True}),
        ("lists", {"feature_weights": [1, 2, 3, 4, 5]}),
    ],
    ids=str,
)
def test_fit_takes_over_every_form_of_data(form, options):
    _, x, info = problem(n=2000)
    x = np.abs(x * 3).round() * (x > -1)
    data = FORMS[form](x)
    label = info["label"]
    stock = xgb.XGBClassifier(n_estimators=4, max_depth=3, **options)
    ours = xgb.XGBClassifier(**stock.get_params())
    stock.fit(data, label, eval_set=[(FORMS[form](x[:500]), label[:500])], verbose=False)
    with enable():
        ours.fit(data, label, eval_set=[(FORMS[form](x[:500]), label[:500])], verbose=False)
    assert report(ours).grower == "aliquot"
    np.testing.assert_allclose(ours.predict_proba(data), stock.predict_proba(data), atol=1e-5)
    logs = (each.evals_result()["validation_0"]["logloss"] for each in (ours, stock))
    np.testing.assert_allclose(*logs, rtol=1e-5)
    assert ours.get_booster().feature_names == stock.get_booster().feature_names
    assert ours.get_booster().feature_types == stock.get_booster().feature_types
