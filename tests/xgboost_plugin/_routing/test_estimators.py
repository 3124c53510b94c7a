"""aliquot's estimators, and the stock ones under `enable`. The stock classes are the oracle."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import aliquot
import aliquot_xgboost
from aliquot_xgboost import XGBClassifier, XGBRegressor, _host, enable, predict
from boosting_data import NATIVE_TOWNS, grew, shop

OPTIONS = {"n_estimators": 8, "max_depth": 2, "enable_categorical": True}
(X, Y) = shop()
(NEW_X, NEW_Y) = shop(600, 1)
NUMBERS, NEW_NUMBERS = (x[["price", "age"]].to_numpy() for x in (X, NEW_X))
WEIGHT = np.arange(len(Y)) % 3 + 1.0
QID = np.arange(len(Y)) // 10


def logistic(label, margin):
    chance = 1 / (1 + np.exp(-margin))
    return chance - label, chance * (1 - chance)


def bias(label, predicted):
    return abs(label.mean() - predicted.mean()) + 1


CASES = {
    "categories": ("XGBClassifier", {}, X, Y, {}),
    "an array": ("XGBClassifier", {"missing": 20}, np.nan_to_num(NUMBERS, nan=20), Y, {}),
    "weights": ("XGBClassifier", {"scale_pos_weight": 2}, X, Y, {"sample_weight": WEIGHT}),
    "a margin": ("XGBRegressor", {}, X, Y, {"base_margin": WEIGHT}),
    "three classes": ("XGBClassifier", {}, X, Y + (X.age > 50), {}),
    "two labels": ("XGBClassifier", {}, X, np.column_stack([Y, np.roll(Y, 1)]), {}),
    "two targets": ("XGBRegressor", {}, X, pd.DataFrame({"a": Y, "b": Y * X.age}), {}),
    "an objective": ("XGBClassifier", {"objective": logistic}, X, Y, {}),
    "a metric": ("XGBRegressor", {"eval_metric": bias}, X, Y, {"eval_set": [(NEW_X, NEW_Y)]}),
    "early stopping": (
        "XGBClassifier",
        {"n_estimators": 60, "early_stopping_rounds": 2, "eval_metric": ["auc", "logloss"]},
        X,
        Y,
        {"eval_set": [(X, Y), (NEW_X, NEW_Y)], "sample_weight_eval_set": [WEIGHT, WEIGHT[:600]]},
    ),
    "qid": ("XGBRanker", {}, X, Y, {"qid": QID, "eval_set": [(X, Y)], "eval_qid": [QID]}),
    "a column qid": ("XGBRanker", {}, X.assign(qid=QID), Y, {}),
    "group sizes": ("XGBRanker", {}, X, Y, {"group": [10] * 150, "sample_weight": WEIGHT[:150]}),
}


@pytest.fixture(params=["ours", "routed"])
def fit(request):
    def fitted(name, options, *data, **keywords):
        if request.param == "ours":
            return getattr(aliquot_xgboost, name)(**options).fit(*data, **keywords)
        with enable():
            return getattr(xgb, name)(**options).fit(*data, **keywords)

    return fitted


@pytest.mark.parametrize("case", CASES)
def test_a_fit_is_that_of_the_stock_class(case, fit):
    name, options, x, y, keywords = CASES[case]
    ours = fit(name, OPTIONS | options, x, y, verbose=False, **keywords)
    theirs = getattr(xgb, name)(**OPTIONS | options).fit(x, y, verbose=False, **keywords)
    assert grew(ours)
    margins = (each.predict(x, output_margin=True) for each in (ours, theirs))
    np.testing.assert_allclose(*margins, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)
    for attribute in "best_iteration", "n_features_in_", "feature_names_in_", "classes_":
        np.testing.assert_equal(*(getattr(each, attribute, None) for each in (ours, theirs)))
    assert ours.get_booster().feature_types == theirs.get_booster().feature_types
    if "eval_set" in keywords:
        logs = (pd.DataFrame(each.evals_result()).stack().explode() for each in (ours, theirs))
        pd.testing.assert_series_equal(*(log.astype(float) for log in logs), rtol=1e-3)


@pytest.mark.parametrize("as_model", [lambda m: m, lambda m: m.get_booster()])
def test_a_fit_goes_on_from_a_model(fit, as_model):
    first = as_model(xgb.XGBClassifier(**OPTIONS).fit(X, Y))
    ours = fit("XGBClassifier", OPTIONS, X, Y, xgb_model=first)
    theirs = xgb.XGBClassifier(**OPTIONS).fit(X, Y, xgb_model=first)
    assert grew(ours)
    np.testing.assert_allclose(ours.predict_proba(NEW_X), theirs.predict_proba(NEW_X), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "x", "y", "keywords"),
    [
        ("XGBClassifier", {"enable_categorical": False}, X, Y, {}),
        ("XGBClassifier", {}, X.astype({"town": object}), Y, {}),
        ("XGBClassifier", {}, X, Y + 0.5, {}),
        ("XGBRegressor", {}, X, Y[1:], {}),
        ("XGBRegressor", {}, X, np.where(Y, np.nan, 1), {}),
        ("XGBRegressor", {}, X.assign(price=X.price / Y), Y, {}),
        ("XGBRegressor", {}, X, Y, {"sample_weight": -WEIGHT}),
        ("XGBRegressor", {}, X, Y, {"eval_set": [(X[X.columns[::-1]], Y)]}),
        ("XGBRegressor", {"early_stopping_rounds": 2}, X, Y, {}),
        ("XGBRegressor", {"max_depth": -2}, X, Y, {}),
        ("XGBRanker", {}, X, Y, {}),
        ("XGBRanker", {}, X, Y, {"qid": QID[::-1]}),
        ("XGBRanker", {}, X, Y, {"qid": QID, "sample_weight": WEIGHT}),
        ("XGBRanker", {}, X, Y * 40, {"qid": QID}),
    ],
)
def test_what_the_stock_class_refuses_is_refused(name, options, x, y, keywords, fit):
    with pytest.raises(ValueError, match=r".") as stock:
        getattr(xgb, name)(**OPTIONS | options).fit(x, y, **keywords)
    with pytest.raises(stock.type):
        fit(name, OPTIONS | options, x, y, **keywords)


@pytest.mark.parametrize("towns", [NATIVE_TOWNS, ("a", "b", "c", "d", "éé", "éé-")])
def test_categories_that_are_not_ascii_give_the_stock_model(towns, fit):
    x, y = shop(towns=towns)
    stock = xgb.XGBClassifier(**OPTIONS).fit(x, y)
    ours = fit("XGBClassifier", OPTIONS, x, y)
    np.testing.assert_allclose(ours.predict_proba(x), stock.predict_proba(x), atol=1e-4)
    assert grew(ours) or _host.GARBLES_NAMES


@pytest.mark.parametrize("options", [{"missing": 3}, {"n_estimators": 0}])
def test_a_missing_code_and_no_rounds_are_as_in_the_stock_class(options, fit):
    x = X.fillna({"price": 1})
    stock = xgb.XGBRegressor(**OPTIONS | options).fit(x, Y)
    ours = fit("XGBRegressor", OPTIONS | options, x, Y)
    np.testing.assert_array_equal(ours.predict(x), stock.predict(x))
    if "missing" in options:
        np.testing.assert_array_equal(predict(ours, x), stock.predict(x))
        np.testing.assert_array_equal(predict(ours.set_params(missing=30), x), ours.predict(x))


def test_labels_that_would_be_numbered_wrongly_are_refused():
    numbered = XGBClassifier(**OPTIONS).fit(X, Y)
    text = np.array([*"abc"])[Y + (X.age > 50)]
    named = XGBClassifier(**OPTIONS).fit(X, text)
    cases = [
        ("Invalid classes", {}, Y + 1, numbered),
        ("Invalid classes", {}, Y * 0 + 1, numbered),
        ("to have 2 classes", {}, Y * 0 + 1, None),
        ("to have 3 classes", {"num_class": 3}, Y * 2, None),
        ("no row of 'a'", {}, np.array([*"bc"])[Y], named),
    ]
    for message, options, y, earlier in cases:
        with pytest.raises(ValueError, match=message):
            XGBClassifier(**OPTIONS | options).fit(X, y, xgb_model=earlier)


def test_a_fit_on_another_thread_prints_nothing(capfd):
    with ThreadPoolExecutor(1) as pool:
        assert grew(pool.submit(XGBClassifier(**OPTIONS).fit, X, Y).result())
    assert capfd.readouterr() == ("", "")


def test_predict_refuses_a_model_whose_categories_xgboost_garbled():
    x, y = shop(towns=("a", "b", "c", "d", "e", "é"))
    stock = xgb.XGBRegressor(**OPTIONS).fit(x, y)
    if _host.GARBLES_NAMES:
        with pytest.raises(aliquot.InvalidValueError, match="garbled the categories of 'town'"):
            predict(stock, x)
    else:
        np.testing.assert_array_equal(predict(stock, x), stock.predict(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRegressor", "XGBRanker"])
def test_every_check_of_scikit_learn_that_the_stock_class_passes(name):
    def passed(library):
        with warnings.catch_warnings(action="ignore"):
            results = check_estimator(getattr(library, name)(n_estimators=5), on_fail=None)
        return [result["check_name"] for result in results if result["status"] == "passed"]

    theirs = passed(xgb)
    assert theirs
    assert (
        not pd.Series(theirs)
        .value_counts()
        .sub(pd.Series(passed(aliquot_xgboost)).value_counts(), fill_value=0)
        .loc[lambda more: more > 0]
        .to_dict()
    )


@pytest.mark.parametrize("names", [["no", "sí"], ["10", "9"], [-1, 1], [1.0, 2.0], ["c", "a", "b"]])
def test_any_labels_come_back_also_from_a_saved_model(names, tmp_path):
    labels = np.array(names)[Y + (X.age > 50) * (len(names) - 2)]
    model = XGBClassifier(**OPTIONS, missing=7).fit(X, labels, eval_set=[(X[:9], labels[:9])])
    path = tmp_path / "model.json"
    model.save_model(path)
    loaded = XGBClassifier(enable_categorical=True)
    loaded.load_model(path)
    stock = xgb.XGBClassifier(missing=7, enable_categorical=True)
    stock.load_model(path)
    assert list(loaded.classes_) == sorted(names)
    assert model.score(X, labels) > 0.65
    found = loaded.predict(X), loaded.classes_[stock.predict(X)], predict(path, X, labels=True)
    np.testing.assert_array_equal(found, [model.predict(X)] * 3)
    with pytest.raises(aliquot.InvalidValueError, match="not among the classes"):
        model.fit(X, labels, xgb_model=model, eval_set=[(X[:1], [names[0] * 3])])
    assert list(model.classes_) == sorted(names)


def test_the_file_of_an_estimator_that_stopped_early_scores_as_it_does(tmp_path):
    model = XGBClassifier(**OPTIONS, early_stopping_rounds=3)
    path = tmp_path / "m.ubj"
    model.fit(X, Y, eval_set=[(X, 1 - Y)], verbose=False).save_model(path)
    booster = xgb.Booster(model_file=path)
    assert model.best_iteration + 1 < booster.num_boosted_rounds()
    np.testing.assert_array_equal(predict(path, X), model.predict_proba(X)[:, 1])
    np.testing.assert_array_equal(predict(booster, X), booster.inplace_predict(X))


def test_weighting_the_commoner_text_label_is_an_error_that_names_it():
    rare = np.arange(len(Y)) % 9 == 0
    params = {"objective": "binary:logistic"}
    for fit in (
        lambda y: XGBClassifier(**OPTIONS, scale_pos_weight=8).fit(X, y),
        lambda y: aliquot_xgboost.train(params | {"scale_pos_weight": 8}, X, y, 1),
    ):
        fit(np.where(rare, "yes", "no"))
        with pytest.raises(aliquot.InvalidValueError, match="would weight 'ok'"):
            fit(np.where(rare, "fraud", "ok"))


def test_keywords_may_come_by_position_as_in_the_stock_class():
    with pytest.warns(FutureWarning, match="sample_weight"):
        model = XGBClassifier(**OPTIONS).fit(X, Y, WEIGHT)
    with pytest.warns(FutureWarning, match="output_margin"):
        margins = model.predict(X, True)
    expected = XGBClassifier(**OPTIONS).fit(X, Y, sample_weight=WEIGHT)
    np.testing.assert_array_equal(margins, expected.predict(X, output_margin=True))


def test_a_fit_of_unknown_make_is_left_as_it_is():
    class Later(xgb.XGBModel):
        def fit(self, X, y):
            return self

    assert _host.fit_through(Later.fit, xgb.train) is Later.fit


@pytest.mark.slow
def test_a_stock_copy_is_unpickled_without_aliquot():
    model = XGBRegressor(**OPTIONS).fit(X, Y)
    code = (
        "import pickle, sys; sys.modules['aliquot'] = sys.modules['aliquot_xgboost'] = None; "
        "model, x = pickle.load(sys.stdin.buffer); pickle.dump(model.predict(x), sys.stdout.buffer)"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps((model.to_stock(), NEW_X))
    )
    np.testing.assert_array_equal(pickle.loads(found), model.predict(NEW_X))
    assert type(pickle.loads(pickle.dumps(model))) is type(clone(model)) is XGBRegressor


@pytest.mark.slow
def test_a_search_of_a_pipeline_in_two_processes():
    x, y = make_classification(120_000, 40, n_informative=8, random_state=0)
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=150, n_jobs=1))

    def who_grew(fitted, x, y):
        return aliquot_xgboost.report(fitted[-1]).grower == "aliquot"

    grid = {"xgbclassifier__max_depth": [1, 3]}
    scoring = {"right": "accuracy", "ours": who_grew}
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="right", cv=2, n_jobs=2).fit(x, y)
    assert search.best_params_ == {"xgbclassifier__max_depth": 3}
    assert list(search.cv_results_["mean_test_ours"]) == [1, 1]


def test_calibration():
    labels = np.array(["no", "yes"])[Y]
    ours = CalibratedClassifierCV(XGBClassifier(**OPTIONS), cv=2).fit(X, labels)
    theirs = CalibratedClassifierCV(xgb.XGBClassifier(**OPTIONS), cv=2).fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(NEW_X), theirs.predict_proba(NEW_X), atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_shap_values_are_those_of_the_stock_class():
    shap = pytest.importorskip("shap")
    models = (each(**OPTIONS).fit(NUMBERS, Y) for each in (XGBClassifier, xgb.XGBClassifier))
    values = (shap.Explainer(model)(NEW_NUMBERS).values for model in models)
    np.testing.assert_allclose(*values, atol=1e-3)
