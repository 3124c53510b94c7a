"""`xgb.train` and `xgb.cv`, with and without `enable`."""

import inspect

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import aliquot_xgboost
from aliquot_xgboost import disable, enable, report
from boosting_data import grew, shop, squared_error

PARAMS = {"objective": "binary:logistic", "max_depth": 2}
X, Y = shop()
NUMBERS, WEIGHT = X[["price", "age"]].to_numpy(), np.arange(len(Y)) % 3 + 1.0


def frame(**info):
    return xgb.DMatrix(X, Y, enable_categorical=True, **info)


def both(call):
    with enable():
        ours = call()
    return ours, call()


TAKEN = {
    "categories": (PARAMS, frame, {}),
    "pairs": ([*PARAMS.items(), ("eval_metric", "auc"), ("eval_metric", "error")], frame, {}),
    "an array": (PARAMS, lambda: xgb.DMatrix(NUMBERS, Y, missing=20), {}),
    "weights and margins": (PARAMS, lambda: frame(weight=WEIGHT, base_margin=-WEIGHT), {}),
    "queries": (PARAMS | {"objective": "rank:ndcg"}, lambda: frame(group=[10] * 150), {}),
    "two targets": ({"max_depth": 2}, lambda: xgb.DMatrix(NUMBERS, np.c_[Y, WEIGHT * Y]), {}),
    "an objective": ({"max_depth": 2}, frame, {"obj": squared_error}),
    "a limit on leaves": (PARAMS | {"max_leaves": 3}, frame, {}),
    "categories without names": (
        PARAMS | {"min_child_weight": 1.1},  # four rows weigh 0.9999995, which rounds to 1
        lambda: xgb.DMatrix(NUMBERS, Y, feature_types=["q", "c"], enable_categorical=True),
        {},
    ),
    "monotone": (PARAMS | {"monotone_constraints": {"age": -1}}, frame, {}),
    "interactions": (PARAMS | {"interaction_constraints": [["age", "town"]]}, frame, {}),
    "feature weights": (PARAMS, lambda: frame(feature_weights=[1, 2, 3]), {}),
    "a metric": (PARAMS, frame, {"custom_metric": lambda _, m: ("columns", m.num_col())}),
}
LEFT = {
    "ExtMemQuantileDMatrix": (
        PARAMS,
        lambda: aliquot_xgboost.matrix(NUMBERS, Y, external_memory=True),
    ),
    "of exact": (PARAMS | {"tree_method": "exact"}, lambda: xgb.DMatrix(NUMBERS, Y)),
    "of approx": (PARAMS | {"tree_method": "approx"}, frame),
    "of gblinear": ({"booster": "gblinear", "nthread": 1}, lambda: xgb.DMatrix(NUMBERS, Y)),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_routed_train_gives_the_model_and_log_of_xgboost(case):
    params, make, keywords = TAKEN[case]

    def call():
        evals, log = [(rows := make(), "train"), (make(), "other")], {}
        booster = xgb.train(params, rows, evals=evals, evals_result=log, **keywords)
        return booster, pd.DataFrame(log).stack().explode().astype(float)

    (ours, our_log), (theirs, their_log) = both(call)
    assert grew(ours)
    assert report(theirs) is None
    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)
    np.testing.assert_allclose(ours.predict(make()), theirs.predict(make()), atol=1e-3)
    pd.testing.assert_series_equal(our_log, their_log, rtol=1e-3)


@pytest.mark.parametrize("reason", LEFT)
@pytest.mark.filterwarnings("ignore:.*`booster=gblinear` is deprecated")
def test_other_calls_go_to_xgboost_untouched_and_say_why_once(reason, caplog):
    params, make = LEFT[reason]
    ours, theirs = both(lambda: [xgb.train(params, make(), 3) for _ in range(2)][0])  # noqa: RUF015
    assert ours.save_raw() == theirs.save_raw()
    assert reason in report(ours).reasons[0]
    assert [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"nfold": 4, "stratified": True, "metrics": ["auc"], "seed": 3},
        {"num_boost_round": 60, "early_stopping_rounds": 2, "shuffle": False},
    ],
)
def test_a_routed_cv_gives_the_table_of_xgboost(keywords, caplog):
    ours, theirs = both(lambda: xgb.cv(PARAMS, xgb.DMatrix(NUMBERS, Y), **keywords))
    assert caplog.messages == ["aliquot grows the trees of xgb.cv"]
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: xgb.train(PARAMS, NUMBERS),
        lambda: xgb.train(PARAMS, frame(), rounds=3),
        lambda: xgb.train(PARAMS, xgb.DMatrix(NUMBERS, Y + 2)),
        lambda: xgb.train(PARAMS, frame(), evals=[(xgb.DMatrix(NUMBERS, Y), "narrow")]),
        lambda: xgb.train(PARAMS | {"objective": "unknown"}, frame()),
        lambda: xgb.train(PARAMS, frame(), early_stopping_rounds=1),
        lambda: xgb.cv(PARAMS, frame(), folds=3),
    ],
)
def test_refusals_are_those_of_xgboost(call):
    with pytest.raises((TypeError, ValueError, AttributeError)) as stock:
        call()
    with enable(), pytest.raises(stock.type):
        call()


def test_blocks_nest_and_disable_undoes_all():
    def current():
        return xgb.train, xgb.cv, xgb.XGBRegressor.fit, xgb.XGBClassifier.fit, xgb.XGBRanker.fit

    stock = current()
    with enable():
        with enable():
            routed = current()
        assert current() == routed
    assert current() == stock
    assert not {*routed} & {*stock}
    assert [*map(inspect.signature, routed)] == [*map(inspect.signature, stock)]
    enable(), enable(), disable()
    assert current() == stock
