"""`predict`, text labels, and what a model remembers of its data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st

import aliquot
from aliquot_xgboost import classes, predict, train
from boosting_data import shop
from damage import opens_whole_or_not_at_all

PARAMS = {"objective": "binary:logistic", "max_depth": 3}
(X, Y) = shop()
(NEW, _) = shop(300, 1)
NUMBERS = X[["price", "age"]].to_numpy()


@pytest.fixture(scope="module")
def booster():
    return train(PARAMS, X.astype({"town": str}), np.array(["left", "stayed"])[Y], 6, missing=20)


def by_xgboost(booster, frame, **options):
    return booster.predict(xgb.DMatrix(frame, missing=20, enable_categorical=True), **options)


@pytest.mark.slow
@given(st.permutations(["town", "price", "age", "other"]), st.integers(1, 300), st.booleans())
def test_any_order_of_columns_and_any_batches_give_one_result(booster, order, rows, as_text):
    frame = NEW.assign(other="ignored").astype({"town": str} if as_text else {})[order]
    batches = (frame[start : start + rows] for start in range(0, 300, max(rows, 1)))
    np.testing.assert_array_equal(predict(booster, batches), by_xgboost(booster, NEW))


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_a_saved_model_scores_files_in_their_order(booster, suffix, tmp_path):
    path = tmp_path / f"model.{suffix}"
    booster.save_model(path)
    for number, start in enumerate(range(0, 300, 100)):
        NEW[start : start + 100].astype({"town": str}).to_parquet(tmp_path / f"{number}.parquet")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    expected = by_xgboost(booster, NEW)
    for source in "*.parquet", "new.csv":
        np.testing.assert_array_equal(predict(path, tmp_path / source), expected)
    assert list(classes(path)) == ["left", "stayed"]
    found = predict(path, NEW, labels=True)
    np.testing.assert_array_equal(found, np.where(expected > 0.5, "stayed", "left"))


def test_an_unseen_category_is_missing_and_is_counted(booster):
    towns = NEW.town.astype(object)
    is_new = NEW.index % 50 == 0
    with pytest.warns(aliquot.AliquotWarning, match=r"'town' \(6 rows"):
        found = predict(booster, NEW.assign(town=towns.mask(is_new, "Atlantis")))
    np.testing.assert_array_equal(
        found, by_xgboost(booster, NEW.assign(town=NEW.town.mask(is_new)))
    )


@pytest.mark.parametrize("names", [["NA", "EU"], ["01", "1"], ["1.10", "1.1"], ["2020-01-01", "x"]])
def test_a_csv_file_is_read_as_the_models_categories(names, tmp_path):
    rows = X.assign(town=np.array(names)[Y], y=Y)
    path = tmp_path / "rows.csv"
    rows.to_csv(path, index=False)
    log = {}
    model = train(PARAMS, rows, "y", 3, evals=[(rows, "a"), (path, "b")], evals_result=log)
    np.testing.assert_array_equal(predict(model, path), predict(model, rows))
    assert log["a"] == log["b"]


def test_margins_rounds_and_no_rows(booster):
    options = {"output_margin": True, "iteration_range": (1, 4)}
    rows = xgb.DMatrix(NEW, missing=20, enable_categorical=True, base_margin=NEW.age)
    for margin in "prior", NEW.age.to_numpy():
        found = predict(booster, NEW.assign(prior=NEW.age), base_margin=margin, **options)
        np.testing.assert_array_equal(found, booster.predict(rows, **options))
    assert predict(booster, NEW[:0]).shape == (0,)


@pytest.mark.parametrize("data", [NUMBERS, scipy.sparse.csr_matrix(np.nan_to_num(NUMBERS)), X])
def test_a_model_of_stock_xgboost_is_scored_as_it_would_be(data):
    stock = xgb.XGBClassifier(n_estimators=3, enable_categorical=True).fit(data, Y + (X.age > 50))
    np.testing.assert_allclose(predict(stock, data), stock.predict_proba(data))
    np.testing.assert_array_equal(predict(stock, data, labels=True), stock.predict(data))


def test_columns_chosen_from_an_array_are_chosen_again():
    wide = np.column_stack([Y, NUMBERS[:, 1], Y, NUMBERS[:, 0]])
    booster = train(PARAMS, wide, Y, 3, columns=[3, 1])
    for data in wide, NUMBERS:
        np.testing.assert_array_equal(predict(booster, data), booster.inplace_predict(NUMBERS))


def test_text_labels_set_the_number_of_classes():
    names = np.array(["a", "b", "c"])
    numbers = Y + (X.age > 50).to_numpy()
    params = {"objective": "multi:softmax"}
    ours = train(params, X.assign(y=pd.Categorical(names[numbers], names[::-1])), "y", 3)
    plain = train(params | {"num_class": 3}, X, numbers, 3)
    assert classes(plain) is None
    expected = names[predict(plain, NEW).astype(int)]
    np.testing.assert_array_equal(predict(ours, NEW, labels=True), expected)


def test_faults_are_named(booster, tmp_path):
    text = np.array(["a", "b", "c"])[Y + (X.age > 50)]
    calls = {
        "'price'": lambda: predict(booster, NEW.drop(columns="price")),
        "'age'": lambda: predict(booster, NEW.assign(age="old")),
        "base_margin has 3 rows": lambda: predict(booster, NEW, base_margin=[1, 2, 3]),
        "no model at": lambda: predict(tmp_path / "none.json", NEW),
        "labels=True": lambda: predict(train({}, X, Y, 1), NEW, labels=True),
        "takes two": lambda: train(PARAMS, X, text),
        "takes numbers": lambda: train({}, X, text),
        "row 1 is missing": lambda: train(PARAMS, X[:3], np.array(["a", None, "b"])),
        "'age' is a feature": lambda: predict(booster, NEW, base_margin="age"),
        "'c' is not among": lambda: train(
            PARAMS, X[:2], np.array([*"ab"]), evals=[((X, text), "valid")]
        ),
    }
    for message, call in calls.items():
        with pytest.raises(aliquot.AliquotError, match=message):
            call()


@pytest.mark.slow
def test_the_stored_schema_opens_whole_or_not_at_all():
    booster = xgb.Booster(model_file=Path(__file__).with_name("schema-v1.json"))
    assert list(predict(booster, np.array([[0, -1], [0, 1], [0, 9]]), labels=True)) == [*"bab"]

    def load(text):
        vars(booster)["aliquot_schema"] = text.decode("latin-1") or "?"
        return [*classes(booster)]

    opens_whole_or_not_at_all(booster.attr("aliquot_schema").encode(), load)


@pytest.mark.parametrize("format", ["parquet", "feather"])
def test_a_folders_name_is_read_as_the_models_category(format, tmp_path):
    frame = pd.DataFrame({"zip": np.repeat(["00501", "01234", "20000"], 50), "x": np.ones(150)})
    model = train({}, frame, np.arange(150) // 50, 3)
    table = pa.table(frame)
    keys = {"partitioning": ["zip"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, tmp_path, format=format, **keys)
    np.testing.assert_array_equal(predict(model, tmp_path), predict(model, frame))


@pytest.mark.parametrize("content", [b"a,b", b"PAR1\xff", b"{}"])
def test_a_file_that_is_no_model_is_named(content, tmp_path):
    path = tmp_path / "other.json"
    path.write_bytes(content)
    with pytest.raises(aliquot.InvalidValueError, match=r"other\.json' is not a model"):
        predict(path, NEW)
