"""A call that is taken over behaves as XGBoost's own does."""

import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import aliquot
import aliquot_xgboost
from aliquot_xgboost import _host, enable, report
from aliquot_xgboost._boosting import support
from boosting_data import shop

PARAMS = {"objective": "binary:logistic", "max_depth": 2}
X, Y = shop()
NUMBERS = X[["price", "age"]].to_numpy()


def both(call):
    with enable():
        ours = call()
    return ours, call()


def as_series(log):
    return pd.DataFrame(log).stack().dropna().explode().astype(float)


class AfterThirdRound(xgb.callback.TrainingCallback):
    def __init__(self, change, rows, held):
        self.change = change
        self.rows = rows
        self.held = held

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 2:
            self.change(model, self.rows, self.held)


CHANGES = {
    "weights": lambda model, rows, held: rows.set_weight(1 + 9 * Y),
    "labels": lambda model, rows, held: rows.set_label(1 - Y),
    "weights of an evaluation set": lambda model, rows, held: held.set_weight(1 + 9 * Y),
    "a metric": lambda model, rows, held: model.set_param("eval_metric", "mae"),
    "a slope": lambda model, rows, held: model.set_param("huber_slope", 0.05),
    "an objective": lambda model, rows, held: model.set_param("objective", "reg:squarederror"),
    "a depth": lambda model, rows, held: model.set_param({"max_depth": 3, "eta": 0.9}),
    "a rollback": lambda model, rows, held: model.load_model(model[:1].save_raw()),
    "a round of its own": lambda model, rows, held: model.update(held, 3),
    "an attribute": lambda model, rows, held: model.set_attr(seen="yes"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_callback_changes_takes_effect(change):
    params = {"objective": "reg:pseudohubererror", "max_depth": 2, "eval_metric": "rmse"}

    def call():
        rows = xgb.DMatrix(NUMBERS, Y)
        held = xgb.DMatrix(NUMBERS[::-1], Y)
        log = {}
        callbacks = [AfterThirdRound(CHANGES[change], rows, held)]
        evals = [(rows, "rows"), (held, "held")]
        return xgb.train(params, rows, 6, evals=evals, evals_result=log, callbacks=callbacks), log

    (ours, our_log), (theirs, their_log) = both(call)
    assert "XGBoost" not in report(ours).reasons[-1]
    assert len(report(ours).shares) == ours.num_boosted_rounds() == theirs.num_boosted_rounds()
    np.testing.assert_allclose(*(b.inplace_predict(NUMBERS) for b in (ours, theirs)), atol=1e-4)
    pd.testing.assert_series_equal(as_series(our_log), as_series(their_log), rtol=1e-4)
    assert ours.attributes() == theirs.attributes()


def with_bounds():
    return xgb.DMatrix(NUMBERS, Y, label_lower_bound=Y + 0.5, label_upper_bound=Y + 1.5)


EVALUATION_SETS = {
    "empty": ({}, lambda: xgb.DMatrix(NUMBERS[:0], Y[:0])),
    "fewer columns": ({}, lambda: xgb.DMatrix(NUMBERS[:, :1], Y)),
    "intervals": ({"eval_metric": "interval-regression-accuracy"}, with_bounds),
    "one class": ({"eval_metric": "auc"}, lambda: xgb.DMatrix(NUMBERS, 0 * Y)),
    "queries": (
        {"eval_metric": ["auc", "ndcg@2"]},
        lambda: xgb.DMatrix(NUMBERS, Y, group=[750] * 2),
    ),
    "no default metric": ({"disable_default_eval_metric": 1}, with_bounds),
}


@pytest.mark.parametrize("kind", EVALUATION_SETS)
@pytest.mark.filterwarnings("ignore:.*(Empty dataset|Dataset is empty)")
def test_an_odd_evaluation_set_is_scored_as_stock_scores_it(kind):
    extra, make = EVALUATION_SETS[kind]

    def call():
        log = {}
        evals = [(make(), "odd")]
        booster = xgb.train(
            PARAMS | extra, xgb.DMatrix(NUMBERS, Y), 3, evals=evals, evals_result=log
        )
        return booster, log.get("odd", {})

    (ours, our_log), (_, their_log) = both(call)
    assert report(ours).grower == "aliquot"
    assert our_log == {k: pytest.approx(v, rel=1e-5, nan_ok=True) for k, v in their_log.items()}


@pytest.mark.parametrize("call", ["fit", "train"])
def test_an_unseen_category_in_an_evaluation_set_is_treated_as_by_stock(call):
    """The newest XGBoost refuses it, and 3.2 scores it."""
    held = X.assign(town=X.town.cat.rename_categories({"Oslo": "Bergen"}))

    def log():
        if call == "fit":
            model = xgb.XGBRegressor(enable_categorical=True)
            return model.fit(X, Y, eval_set=[(held, Y)]).evals_result()
        rows, other = (xgb.DMatrix(each, Y, enable_categorical=True) for each in (X, held))
        found = {}
        xgb.train(PARAMS, rows, evals=[(other, "held")], evals_result=found)
        return found

    def outcome():
        try:
            return log()
        except ValueError as error:
            return type(error), "Bergen" in str(error)

    ours, theirs = both(outcome)
    assert ours == theirs


@pytest.mark.parametrize("extra", [{}, {"eval_metric": ["auc", "mae"], "base_score": 0.3}], ids=str)
@pytest.mark.parametrize("scored", [False, True])
def test_the_booster_and_the_matrix_answer_afterwards_as_with_stock(extra, scored):
    def call():
        rows = xgb.DMatrix(X, Y, enable_categorical=True)
        booster = xgb.train(PARAMS | extra, rows, 3, evals=[(rows, "rows")] * scored)
        config = json.loads(booster.save_config())
        config["learner"]["generic_param"].pop("rng_state", None)
        return {
            "type": type(booster),
            "config": config,
            "attributes": booster.attributes(),
            "columns": (booster.feature_names, booster.feature_types, booster.num_features()),
            "categories": booster.get_categories(export_to_arrow=True).to_arrow(),
            "splits": booster.get_score(),
            "cuts": [each.tolist() for each in rows.get_quantile_cut()],
            "matrix": (rows.get_weight().size, rows.get_base_margin().size),
        }

    ours, theirs = both(call)
    assert ours == theirs


@pytest.mark.parametrize("route", ["xgb.cv", "ours", "ours by XGBoost"])
def test_given_folds_keep_the_order_of_their_rows(route):
    order = np.random.default_rng(0).permutation(len(Y))
    seen = []
    label = np.arange(len(Y), dtype="f4")

    def note(predicted, rows):
        seen.append(rows.get_label().tolist())
        return "fit", np.corrcoef(predicted, rows.get_label())[0, 1]

    options = {"folds": [(order[:900], order[900:])], "custom_metric": note}
    params = {"monotone_constraints": "(1)"} if route == "ours by XGBoost" else {}
    with enable():
        if route == "xgb.cv":
            table = xgb.cv(params, xgb.DMatrix(label[:, None], label), 1, **options)
        else:
            table = aliquot_xgboost.cv(params, label[:, None], label, 1, **options)
    assert seen == [order[:900].tolist(), order[900:].tolist()]
    assert table["test-fit-mean"][0] > 0.99


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError, ValueError])
@pytest.mark.parametrize("call", ["train", "cv", "fit"])
def test_a_bug_in_planning_is_raised_and_is_no_reason_to_fall_back(call, error, monkeypatch):
    def broken(*arguments):
        raise error("a bug")

    monkeypatch.setattr(support, "reason_in_table", broken)
    calls = {
        "train": lambda: xgb.train(PARAMS, xgb.DMatrix(NUMBERS, Y)),
        "cv": lambda: xgb.cv(PARAMS, xgb.DMatrix(NUMBERS, Y)),
        "fit": lambda: xgb.XGBRegressor().fit(NUMBERS, Y),
    }
    with enable(), pytest.raises(error, match="a bug"):
        calls[call]()


@pytest.mark.filterwarnings("ignore:(?s).*`updater`")
def test_a_fit_that_a_callback_hands_to_xgboost_at_once_is_untouched_and_says_so(caplog):
    class Prune(xgb.callback.TrainingCallback):
        def before_training(self, model):
            model.set_param("updater", "grow_quantile_histmaker,prune")
            return model

    x = np.random.default_rng(0).normal(size=(3000, 2))
    ours, theirs = both(lambda: xgb.XGBRegressor(callbacks=[Prune()]).fit(x, x.sum(axis=1)))
    assert ours.get_booster().save_raw() == theirs.get_booster().save_raw()
    assert ["updater" in message for message in caplog.messages] == [True]


def test_a_callback_may_put_another_booster_in_the_loops_hands():
    class Replace(xgb.callback.TrainingCallback):
        def before_training(self, model):
            return xgb.train({"max_depth": 1}, xgb.DMatrix(NUMBERS, Y), 2)

    ours, theirs = both(lambda: xgb.XGBRegressor(callbacks=[Replace()]).fit(NUMBERS, Y))
    assert report(ours).grower == "aliquot"
    np.testing.assert_allclose(ours.predict(NUMBERS), theirs.predict(NUMBERS), atol=1e-4)


def test_callbacks_may_come_as_an_iterator():
    def call():
        rates = xgb.callback.LearningRateScheduler([0.9, 0.01, 0.01])
        return xgb.train(PARAMS, xgb.DMatrix(NUMBERS, Y), 3, callbacks=iter([rates]))

    np.testing.assert_allclose(*(each.inplace_predict(NUMBERS) for each in both(call)), atol=1e-5)


@pytest.mark.parametrize("code", [-1, 3e9])
def test_an_impossible_code_of_a_category_is_refused_as_by_stock(code):
    x = np.array([[0], [1], [code]])
    rows = xgb.DMatrix(x, [0, 1, 1], feature_types=["c"], enable_categorical=True)
    with enable(), pytest.raises(xgb.core.XGBoostError, match="Invalid categorical value"):
        xgb.train(PARAMS, rows)


@pytest.mark.slow
def test_a_thread_goes_on_training_after_the_main_one_has_ended():
    program = """
import threading, numpy as np, xgboost as xgb, aliquot_xgboost
x = np.random.default_rng(0).random((450_000, 20), "f4")
def train():
    threading.main_thread().join()
    print(aliquot_xgboost.train({}, xgb.DMatrix(x, x[:, 0]), 2).num_boosted_rounds())
aliquot_xgboost.train({}, x[:9], x[:9, 0], 1)
threading.Thread(target=train).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "2\n"


def test_train_takes_a_matrix_in_xgboosts_order_of_arguments():
    rows = xgb.DMatrix(NUMBERS, Y)
    log = {}
    ours = aliquot_xgboost.train(PARAMS, rows, 4, [(rows, "rows")], evals_result=log)
    assert report(ours).grower == "aliquot"
    assert len(log["rows"]["logloss"]) == 4
    np.testing.assert_allclose(ours.predict(rows), xgb.train(PARAMS, rows, 4).predict(rows), 1e-5)
    pd.testing.assert_frame_equal(
        aliquot_xgboost.cv(PARAMS, rows, 3), xgb.cv(PARAMS, rows, 3), atol=1e-5
    )
    with pytest.raises(aliquot.InvalidValueError, match="takes no weight="):
        aliquot_xgboost.train(PARAMS, rows, 4, weight=Y)
    with pytest.raises(aliquot.InvalidTypeError, match="its own label"):
        aliquot_xgboost.train(PARAMS, rows, Y)


def test_evals_by_position_are_taken_over_with_xgboosts_warning():
    rows = xgb.DMatrix(NUMBERS, Y)
    with enable(), pytest.warns(FutureWarning, match="evals"):
        assert report(xgb.train(PARAMS, rows, 2, [(rows, "rows")])).grower == "aliquot"


def test_a_matrix_is_read_once_and_its_past_leaves_no_trace_in_a_model(monkeypatch):
    x = np.random.default_rng(0).normal(size=(5000, 2))
    rows = xgb.DMatrix(x, x[:, 0])
    held = xgb.DMatrix(x, x[:, 1])
    reads = []
    read = _host.stored_values
    monkeypatch.setattr(_host, "stored_values", lambda matrix: reads.append(None) or read(matrix))
    for depth in 2, 3, 4:
        aliquot_xgboost.train({"max_depth": depth}, rows, 2, evals=[(held, "held")])
    assert len(reads) == 2
    for params, info in (
        ({"max_bin": 8}, {}),
        ({}, {"weight": x[:, 0] ** 4}),
        ({}, {"label": x[:, 1]}),
    ):
        rows.set_info(**info)
        fresh = xgb.DMatrix(x, rows.get_label(), weight=rows.get_weight())
        dumps = [aliquot_xgboost.train(params, each, 2).get_dump() for each in (rows, fresh)]
        assert dumps[0] == dumps[1]


@pytest.mark.slow
def test_a_matrix_that_is_read_in_parts_gives_the_model_of_its_array():
    x = np.random.default_rng(0).normal(size=(450_000, 20)).astype("f4")
    x[::7, 3] = np.nan
    sources = [(xgb.DMatrix(x, x[:, 0] * x[:, 1]),), (x, x[:, 0] * x[:, 1])]
    dumps = [aliquot_xgboost.train({}, *source, num_boost_round=2).get_dump() for source in sources]
    assert dumps[0] == dumps[1]
    assert xgb.get_config()["nthread"] == 0


@pytest.mark.slow
def test_estimators_are_routed_though_they_are_imported_later_and_numba_is_never():
    program = """
import sys, numpy as np, aliquot_xgboost, xgboost as xgb
aliquot_xgboost.enable()
model = xgb.XGBRegressor(n_estimators=1).fit(np.eye(9), np.arange(9))
print(aliquot_xgboost.report(model).grower, "numba" in sys.modules)
"""
    runs = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert runs[1] == "aliquot False\n"


def test_nothing_keeps_a_matrix_alive_after_training():
    rows = xgb.DMatrix(NUMBERS, Y)
    gc.disable()
    try:
        booster = aliquot_xgboost.train(PARAMS, rows, 2, evals=[(rows, "rows")])
        reference = weakref.ref(rows)
        del rows
        assert reference() is None
    finally:
        gc.enable()
    assert booster.num_boosted_rounds() == 2
