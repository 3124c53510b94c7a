"""Tables as users hold them give what stock XGBoost makes of them, or a clear error."""

import tempfile
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import aliquot
import aliquot_xgboost
from aliquot_xgboost import matrix, train
from aliquot_xgboost._data import features
from boosting_data import problem
from damage import opens_whole_or_not_at_all

PARAMS, X, INFO = problem()
Y = INFO["label"]
DTYPES = ["i1", "u8", "f2", "f4", "f8", "bool", "Int16", "UInt64", "Float32", "boolean"]
DTYPES += ["int32[pyarrow]", "double[pyarrow]", "Sparse[int]", "Sparse[float]", "Sparse[bool]"]
LABELS = st.integers(-3, 3) | st.floats(0, 1) | st.text("aé .", min_size=1)
NAMES = st.lists(LABELS, min_size=2, max_size=2, unique_by=(str, lambda label: label)) | st.just(
    [("a", 1), ("a", 2)]
)


@given(st.lists(st.sampled_from(DTYPES), min_size=2, max_size=2), NAMES)
def test_any_frame_trains_a_model_that_predicts_from_it_as_the_stock_one_does(dtypes, names):
    values = [pd.Series((X[:, i] > 0) * 1).astype(dtype) for i, dtype in enumerate(dtypes)]
    frame = pd.concat(values, axis=1, keys=names)
    ours = xgb.train(PARAMS, matrix(frame, Y), 2)
    with warnings.catch_warnings(action="ignore"):  # XGBoost's, of sparse columns
        stock = xgb.train(PARAMS, xgb.QuantileDMatrix(frame, Y), 2)
        assert ours.feature_names == stock.feature_names
        np.testing.assert_allclose(ours.inplace_predict(frame), stock.inplace_predict(frame), 1e-6)


@pytest.mark.parametrize("first", [2**60, 2**63 + 5, 10**25])
def test_long_query_ids_stay_apart(tmp_path, first):
    ids = [first + i // 5 for i in range(100)]
    path = tmp_path / "t.csv"
    path.write_text("q,x,y\n" + "".join(f"{q},1,0\n" for q in ids))
    batches = [pa.table({"q": [0.0], "x": [1], "y": [0]}), path]
    for built in matrix(path, "y", qid="q"), matrix(np.ones(100), np.ones(100), qid=ids):
        assert built.get_group().tolist() == [5] * 20
    assert matrix(batches, "y", qid="q").get_group().tolist() == [1] + [5] * 20


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("value", [np.inf, -1e300])
def test_an_infinite_value_is_the_same_error_with_a_ref(kind, value):
    bad = X.astype(float)
    bad[7, 2] = value
    errors = []
    for ref in None, matrix(kind(X), Y):
        with pytest.raises(aliquot.InvalidValueError, match="2' runs from") as caught:
            matrix(kind(bad), Y, ref=ref)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_a_column_of_ids_is_named_and_is_not_gone_through_for_each_row_group(tmp_path, monkeypatch):
    table = pa.table({"id": [f"u{i}" for i in range(5000)], "y": np.arange(5000) % 2})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=50)
    work = []
    codes_of = features.codes_of
    monkeypatch.setattr(features, "codes_of", lambda *a: work.append(len(a[1])) or codes_of(*a))
    with pytest.warns(aliquot.AliquotWarning, match="'id' has 5,000 .* looks like an id"):
        assert matrix(tmp_path / "t.parquet", "y").num_nonmissing() == 5000
    assert sum(work) <= 5 * 5000


@pytest.mark.parametrize("rows", [600, 110_000])
@pytest.mark.parametrize(
    "params",
    [
        {"eval_metric": ["auc", "logloss"]},
        {"monotone_constraints": (1, 0, 0, 0, 0)},
        {"interaction_constraints": "[[0, 1], [2, 3, 4]]"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]},
        {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.2, 0.9])},
        {"base_score": [0.4]},
    ],
    ids=str,
)
def test_parameters_that_are_lists_work_as_in_xgboost(params, rows):
    usual = {"objective": "binary:logistic"}
    _, x, info = problem(n=rows)
    ours = {}
    stock = {}
    whole = matrix(x, info["label"])
    train(usual | params, x, info["label"], 2, evals=[((x, info["label"]), "v")], evals_result=ours)
    xgb.train(usual | params, whole, 2, evals=[(whole, "v")], evals_result=stock)
    assert ours["v"] == {name: pytest.approx(v, rel=0.01) for name, v in stock["v"].items()}


@pytest.mark.parametrize("held_out", [X, X[:, [2, 1]]], ids=["whole", "chosen"])
def test_columns_apply_to_an_evaluation_set(held_out):
    found = {}
    booster = train(
        PARAMS, X, Y, 2, columns=[2, 1], evals=[((held_out, Y), "v")], evals_result=found
    )
    chances = booster.inplace_predict(X[:, [2, 1]])
    assert found["v"]["logloss"][-1] == pytest.approx(-np.log(abs(1 - Y - chances)).mean(), 1e-5)


@pytest.mark.parametrize(
    "options", [{"eps": 0.01}, {"sketcher": "exact"}, {"max_bin": 7}, {"nthread": 1}, {"ref": None}]
)
def test_every_option_of_matrix_works_in_train(options):
    ref = matrix(X[:99], Y[:99], 7)
    options = {"ref": ref} if "ref" in options else {"eps": 0.002} | options
    whole = matrix(X, Y, **options)
    expected = xgb.train(PARAMS | {"max_bin": whole.max_bin}, whole, 3).predict(whole)
    booster = train(PARAMS | {"split_search": "exact"}, X, Y, 3, **options)
    np.testing.assert_allclose(booster.inplace_predict(X), expected, rtol=1e-6)
    np.testing.assert_array_equal(ref.get_label(), Y[:99])


def test_queries_given_as_a_group_are_pointed_to_qid():
    with pytest.raises(aliquot.InvalidValueError, match="qid="):
        train({"objective": "rank:ndcg"}, X, Y, 2, group=np.arange(600) // 10)


def test_a_damaged_report_is_the_same_or_an_error():
    booster = train(PARAMS, X, Y, 3, rate=0.5)

    def load(data):
        booster.set_attr(aliquot_report=data.decode("latin-1"))
        return aliquot_xgboost.report(booster)

    opens_whole_or_not_at_all(booster.attr("aliquot_report").encode(), load)


def test_a_temporary_directory_that_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    with pytest.raises(aliquot.StorageError, match="scratch"):
        matrix(X, Y, external_memory=True)
