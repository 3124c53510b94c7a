"""`cv` and `prepare`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import aliquot
from aliquot_xgboost import cv, prepare, train
from boosting_data import shop, squared_error

PARAMS = {"objective": "binary:logistic", "max_depth": 2}
X, Y = shop()
NUMBERS = X[["price", "age"]].to_numpy()
WEIGHT = np.arange(len(Y)) % 3 + 1.0


@pytest.mark.parametrize(
    "params", [PARAMS, PARAMS | {"monotone_constraints": "(1)"}], ids=["ours", "XGBoost's"]
)
@pytest.mark.parametrize(
    "keywords",
    [
        {"nfold": 5, "seed": 1},
        {"stratified": True, "metrics": ["auc", "error"]},
        {"folds": TimeSeriesSplit(2)},
        {"folds": [(np.arange(900)[::-1] % 700, np.arange(900, 1500))], "as_pandas": False},
        {"num_boost_round": 60, "early_stopping_rounds": 2, "shuffle": False},
        {"obj": squared_error, "custom_metric": lambda p, m: ("mean", m.get_label().mean())},
    ],
)
def test_the_table_is_that_of_xgboost(params, keywords):
    keywords = {"num_boost_round": 5} | keywords
    ours = cv(params, NUMBERS, Y, weight=WEIGHT, **keywords)
    theirs = xgb.cv(params, xgb.DMatrix(NUMBERS, Y, weight=WEIGHT), **keywords)
    assert type(ours) is type(theirs)
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs), atol=1e-3)


def test_queries_stay_whole_as_in_xgboost():
    params = PARAMS | {"objective": "rank:ndcg"}
    qid = np.arange(len(Y)) // 10
    theirs = xgb.cv(params, xgb.DMatrix(NUMBERS, Y, qid=qid), 3)
    pd.testing.assert_frame_equal(cv(params, NUMBERS, Y, 3, qid=qid), theirs, atol=1e-3)
    with pytest.raises(aliquot.InvalidValueError, match="all the rows of a query"):
        cv(params, NUMBERS, Y, 3, qid=qid, folds=[(np.arange(15), np.arange(20, 30))])


@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from(["random", "stratified", "given"]))
@pytest.mark.slow
def test_a_group_is_tested_once_and_never_trained_on_meanwhile(seed, nfold, how):
    ids = np.random.default_rng(seed).integers(0, 30, 300)
    seen = []

    def note(margin, matrix):
        seen.append({*matrix.get_weight()})
        return "none", 0

    options = {"group": ids.astype(str), "weight": ids + 1, "custom_metric": note, "seed": seed}
    options |= {"folds": GroupKFold(nfold) if how == "given" else None, "nfold": nfold}
    cv(PARAMS, NUMBERS[:300], Y[:300], 1, stratified=how == "stratified", **options)
    assert not any(trained & tested for trained, tested in zip(seen[::2], seen[1::2], strict=True))
    assert sorted(id for tested in seen[1::2] for id in tested) == sorted({*(ids + 1)})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"nfold": 1}, "nfold"),
        ({"folds": 3}, "splitter"),
        ({"folds": [([0, 1], [1500])]}, "from 0 to 1,499"),
        ({"folds": [([0, 1], [])]}, "no rows"),
        ({"evals": []}, "unknown keyword 'evals'"),
    ],
)
def test_bad_folds_are_named(keywords, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        cv(PARAMS, X, Y, 1, **keywords)


def test_prepared_data_is_not_read_again_and_gives_the_same_models():
    table = pa.table(X.assign(y=np.array(["no", "yes"])[Y]))
    passes = []

    def batches():
        passes.append(None)
        return iter(table.to_batches(400))

    ready = prepare(batches, "y")
    valid = prepare(batches, ref=ready)

    def run(depth, data=ready, label=None, other=valid):
        params = PARAMS | {"max_depth": depth, "subsample": 0.8}
        log = {}
        booster = train(params, data, label, 4, evals=[(other, "valid")], evals_result=log)
        return booster.save_raw(), log, cv(params, data, label, 2).to_dict()

    run(1), passes.clear()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(run, (2, 3, 4)))
    assert not passes
    assert found == [run(depth, table, "y", table) for depth in (2, 3, 4)]


def test_misuses_of_prepared_data_are_named():
    ready = prepare(X, Y, max_bin=16)
    calls = {
        "give weight to prepare": lambda: train(PARAMS, ready, weight=WEIGHT),
        "rounds go in num_boost_round": lambda: train(PARAMS, ready, 10),
        "max_bin is 16": lambda: train(PARAMS | {"max_bin": 32}, ready),
        "with ref=": lambda: train(PARAMS, ready, evals=[(prepare(X, Y), "valid")]),
        "for evaluation alone": lambda: train(PARAMS, prepare(X, Y, ref=ready)),
        "cannot be pickled": lambda: pickle.dumps(ready),
    }
    for message, call in calls.items():
        with pytest.raises(aliquot.AliquotError, match=message):
            call()
