import gc
import json
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import aliquot
from aliquot_xgboost import matrix

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=4000), RNG.lognormal(0, 3, 4000), RNG.integers(5, size=4000)])
X = X.astype(np.float32)
Y = X[:, 0] + np.log(X[:, 1]) + X[:, 2]
X[RNG.random(X.shape) < 0.1] = np.nan
TABLE = pa.table({"a": X[:, 0], "y": Y, "b": X[:, 1], "c": X[:, 2]})


def inner_cuts(built):
    """XGBoost adds two bounds, and with bins to spare a cut far above the maximum."""
    edges, values = built.get_quantile_cut()
    inner = [part[1:-1] for part in np.split(values, edges[1:-1].astype(int))]
    return [cuts[:-1] if len(cuts) and cuts[-1] > 1e37 else cuts for cuts in inner]


def assert_cuts(built, sketch, max_bin=256):
    for theirs, ours, top in zip(
        inner_cuts(built), sketch.cuts(max_bin), sketch.maximum, strict=True
    ):
        np.testing.assert_array_equal(theirs, ours.astype(np.float32), err_msg=f"maximum {top}")


def fit(built, rounds=8, **params):
    return xgb.train({"max_bin": built.max_bin or 256, "max_depth": 5, **params}, built, rounds)


def assert_one_path(built, rows):
    """Training sees bins, and prediction raw values. Each leaf must hold the same rows in both."""
    booster = fit(built, base_score=0)
    raw = xgb.DMatrix(rows, feature_names=built.feature_names, enable_categorical=True)
    leaves = booster.predict(raw, pred_leaf=True).astype(int)
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    for tree, reached in zip(model["trees"], leaves.T, strict=True):
        is_leaf = np.array(tree["left_children"]) < 0
        counts = np.bincount(reached, minlength=len(is_leaf))
        np.testing.assert_array_equal(counts[is_leaf], np.array(tree["sum_hessian"])[is_leaf])
    np.testing.assert_allclose(booster.predict(built), booster.predict(raw), atol=1e-5)


@pytest.mark.parametrize("max_bin", [2, 5, 16, 256, 1000])
def test_the_matrix_has_exactly_the_sketchs_cuts(max_bin):
    built = matrix(X, Y, max_bin, eps=0.002, memory_limit="100kB")
    assert type(built) is xgb.QuantileDMatrix
    assert_cuts(built, aliquot.sketch(X), max_bin)
    np.testing.assert_array_equal(built.get_label(), Y)
    assert_one_path(built, X)


@settings(max_examples=25)
@given(
    column=st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), min_size=1, max_size=30),
    max_bin=st.sampled_from([2, 4, 256]),
)
def test_any_column_takes_one_path_in_training_and_prediction(column, max_bin):
    rows = np.column_stack([column, np.full(len(column), np.nan), np.ones(len(column))])
    assert_one_path(matrix(rows, np.arange(len(rows)) % 3, max_bin), rows)


def test_few_distinct_values_give_the_model_that_xgboost_trains():
    rows = np.round(X.clip(0, 50))
    built = matrix(rows, Y), xgb.QuantileDMatrix(rows, Y)
    np.testing.assert_array_equal(*(fit(each).inplace_predict(rows) for each in built))


@pytest.mark.parametrize("kind", ["table", "pandas", "parquet", "csv", "function", "lance"])
def test_every_source_trains_the_same_model(kind, tmp_path):
    data = {"pandas": TABLE.to_pandas(), "function": lambda: TABLE.to_batches(700)}.get(kind, TABLE)
    if kind == "parquet":
        data = tmp_path / "t.parquet"
        pq.write_table(TABLE, data, row_group_size=900)
    elif kind == "csv":
        data = tmp_path / "t.csv"
        TABLE.to_pandas().to_csv(data, sep=";")
    elif kind == "lance":
        data = pytest.importorskip("lance").write_dataset(TABLE, tmp_path, max_rows_per_file=900)
    keep = np.isin(X[:, 2], [1, 3])
    built = matrix(
        data, "y", filter=(pc.field("c") == 1) | (pc.field("c") == 3), columns=["b", "y", "a"]
    )
    assert built.feature_names == ["b", "a"]
    plain = matrix(X[keep][:, [1, 0]], Y[keep])
    expected = fit(plain).predict(plain)
    np.testing.assert_array_equal(fit(built).predict(built), expected)


@pytest.mark.parametrize("kind", ["dense", "sparse", "table"])
def test_missing_and_absent_values_are_missing(kind):
    filled = np.nan_to_num(X, nan=-999)
    present = np.nonzero((X == X) | (np.arange(len(X))[:, None] % 2 == 0))
    data = {
        "dense": filled,
        "sparse": sparse.csc_array((filled[present], present)),
        "table": pd.DataFrame(filled),
    }[kind]
    built = matrix(data, Y, missing=-999, memory_limit="200kB")
    assert built.num_nonmissing() == np.count_nonzero(X == X)
    assert_cuts(built, aliquot.sketch(X))


def test_weights_shape_the_cuts_and_carry_through_with_margins_and_several_labels():
    weight = np.where(X[:, 0] > 0, 9.0, 1.0)
    table = TABLE.append_column("w", [weight]).append_column("z", [-Y])
    margins = np.column_stack([Y, Y]) / 2
    built = matrix(table, ["y", "z"], weight="w", base_margin=margins, memory_limit="100kB")
    assert built.feature_names == ["a", "b", "c"]
    assert_cuts(built, aliquot.sketch(X, weight=weight))
    assert np.median(inner_cuts(built)[0]) > 0.4
    np.testing.assert_array_equal(built.get_weight(), weight)
    np.testing.assert_array_equal(built.get_label().ravel(), np.column_stack([Y, -Y]).ravel())
    np.testing.assert_array_equal(built.get_base_margin().ravel(), margins.ravel())


@pytest.mark.parametrize("per", ["query", "row"])
def test_query_groups_are_whole_across_batches(per):
    weights = np.arange(1.0, 41)
    table = TABLE.append_column("q", [[f"query {99 - i // 100}" for i in range(4000)]])
    weight = weights if per == "query" else np.repeat(weights, 100)
    built = matrix(table, Y > 0, columns=["a", "b"], qid="q", weight=weight, memory_limit="30kB")
    np.testing.assert_array_equal(built.get_group(), [100] * 40)
    np.testing.assert_array_equal(built.get_weight(), weights)
    assert fit(built, objective="rank:ndcg").predict(built)[Y > 0].mean() > 0


def test_an_evaluation_matrix_shares_the_cuts_and_the_columns_order():
    train = matrix(TABLE[:3000], "y", max_bin=64)
    valid = matrix(TABLE[3000:].select(["c", "b", "a", "y"]), "y", ref=train)
    np.testing.assert_equal(inner_cuts(valid), inner_cuts(train))
    history = {}
    evals = [(train, "train"), (valid, "valid")]
    booster = xgb.train(
        {"max_bin": 64}, train, 5, evals=evals, evals_result=history, verbose_eval=False
    )
    error = np.sqrt(np.mean((booster.inplace_predict(X[3000:]) - Y[3000:]) ** 2))
    assert history["valid"]["rmse"][-1] == pytest.approx(error, rel=0.01)


def test_stored_cuts_hold_for_data_beyond_their_range():
    stored = aliquot.QuantileSketch.from_bytes(aliquot.sketch(TABLE).to_bytes())
    rows = np.vstack([X, X + 1e6, X - 1e6])
    built = matrix(pd.DataFrame(rows, columns=list("abc")), np.isnan(rows).sum(axis=1), cuts=stored)
    np.testing.assert_array_equal(inner_cuts(built)[0], stored.cuts()[0])
    assert_one_path(built, rows)


def test_a_users_boundaries_replace_those_of_their_columns_alone():
    built = matrix(TABLE, "y", cuts={"b": [100, -5, 1, 10, 1e30]})
    assert inner_cuts(built)[1].tolist() == [1, 10, 100]
    np.testing.assert_array_equal(inner_cuts(built)[0], aliquot.sketch(X).cuts()[0])
    assert_one_path(built, X)


@pytest.mark.parametrize("names", [[f"city {i}" for i in range(30)], list(range(100, 130))])
@pytest.mark.parametrize("external", [False, True])
def test_categories_are_matched_by_value_everywhere(names, external, tmp_path):
    rng = np.random.default_rng(0)
    picks = np.sort(rng.integers(30, size=3000))[::-1]
    effect = rng.normal(size=30)
    frame = pd.DataFrame({"x": rng.random(3000), "city": np.array(names, object)[picks]})
    frame.loc[::50, "city"] = None
    label = effect[picks] + frame["x"].to_numpy()

    def coded(part):  # a dictionary of its own, in a random order
        return part.assign(
            city=pd.Categorical(
                part["city"], rng.permutation(part["city"].dropna().unique().tolist())
            )
        )

    parts = [coded(frame[start : start + 400]) for start in range(0, 3000, 400)]
    built = matrix(parts, label, external_memory=external)
    fit(built, 30).save_model(tmp_path / "model.json")
    booster = xgb.Booster(model_file=tmp_path / "model.json")
    whole = coded(frame)
    kept = dict(booster.get_categories(export_to_arrow=True).to_arrow())
    assert kept["city"].to_pylist() == sorted(names)

    stock = fit(xgb.QuantileDMatrix(whole, label, enable_categorical=True), 30)
    ours, theirs = (np.mean((b.inplace_predict(whole) - label) ** 2) for b in (booster, stock))
    assert ours < 1.1 * theirs < 0.1
    valid = matrix(coded(frame[1000:1500]), label[1000:1500], ref=built)
    np.testing.assert_allclose(booster.predict(valid), booster.inplace_predict(whole[1000:1500]))
    assert_one_path(built, whole)


def test_text_is_categorical_and_an_unseen_value_is_missing():
    train = matrix({"word": ["é", "b", None] * 20}, [1, 5, 9] * 20)
    with pytest.warns(aliquot.AliquotWarning, match="'word' .*1 rows"):
        valid = matrix({"word": ["b", "new", "é", None]}, ref=train)
    np.testing.assert_allclose(fit(train, 40).predict(valid), [5, 9, 1, 9], atol=0.01)


def test_external_memory_trains_the_same_model_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    paged = matrix(TABLE, "y", weight=np.abs(Y), external_memory=True, memory_limit="200kB")
    assert type(paged) is xgb.ExtMemQuantileDMatrix
    held = matrix(TABLE, "y", weight=np.abs(Y))
    np.testing.assert_allclose(fit(paged).predict(paged), fit(held).predict(held), atol=1e-4)
    assert list(tmp_path.rglob("*.page"))
    del paged
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError, "shuffled"])
def test_a_fault_in_a_later_pass_arrives_as_it_is(fault, external, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    passes = iter(range(9))

    def batches():
        yield X[:2000]
        if next(passes) < 2:
            yield X[2000:]
        elif fault == "shuffled":
            yield X[:1999:-1]
        else:
            raise fault

    with pytest.raises(aliquot.InvalidValueError if fault == "shuffled" else fault):
        matrix(batches, Y, external_memory=external)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": iter([X])}, "can be read only once"),
        ({"data": TABLE.to_reader()}, "can be read only once"),
        ({"label": "z"}, "no column 'z'"),
        ({"label": Y[1:]}, "label has 3,999 rows, the data 4,000"),
        ({"label": "a"}, r"label of row \d+ is nan"),
        ({"label": np.ma.masked_equal(np.arange(4000), 7)}, "label of row 7 is nan"),
        ({"data": pd.DataFrame({"c": pd.cut(Y, 3), "y": Y})}, "categories of 'c'"),
        ({"weight": -np.arange(4000)}, "weight of row 1 is -1"),
        ({"weight": np.zeros(4000)}, "every weight is 0"),
        ({"qid": np.arange(4000) % 2}, "qid 0 comes again in row 2"),
        ({"qid": np.zeros(4000), "weight": np.arange(4000)}, "row 1 differs"),
        ({"label": Y, "filter": pc.field("a") > 0}, "give label as a column"),
        ({"filter": pc.field("a") > 99}, "no rows"),
        ({"data": {"x": [1, np.inf], "y": [0, 1]}}, "column 'x' runs from 1 to inf"),
        ({"data": {"x": [[1]], "y": [0]}}, "'x' holds list"),
        ({"data": {"x<1": [1], "y": [0]}}, "rename 'x<1'"),
        ({"columns": ["y"]}, "no column is left"),
        ({"cuts": {"a": range(300)}}, "300 cuts, and max_bin=256 allows 255"),
        ({"cuts": aliquot.sketch({"a": [1]})}, r"lacks the columns \['b', 'c'\]"),
        ({"ref": xgb.QuantileDMatrix(X[:, :2])}, "3 features; ref has 2"),
        ({"ref": xgb.QuantileDMatrix(X), "max_bin": 8}, "that of ref is 256"),
    ],
)
def test_a_mistake_names_its_cause(arguments, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        matrix(**{"data": TABLE, "label": "y", **arguments})


def test_categories_survive_parquet_however_each_file_stored_them(tmp_path):
    frame = pd.DataFrame({"n": pd.Categorical([10, 20, 30] * 9), "s": pd.Categorical(["a"] * 27)})
    frame.to_parquet(tmp_path / "0.parquet")
    pq.write_table(pa.table({"n": [10, 20, 30], "s": ["a", "b", "a"]}), tmp_path / "1.parquet")
    built = matrix(tmp_path, [0, 5, 9] * 10)
    assert built.feature_types == ["c", "c"]
    np.testing.assert_allclose(fit(built, 40).inplace_predict(frame[:3]), [0, 5, 9], atol=0.05)


def test_missing_is_inherited_from_ref_and_from_a_sketch():
    filled = np.nan_to_num(X, nan=-999)
    for lead in (
        {"ref": matrix(filled, Y, missing=-999)},
        {"cuts": aliquot.sketch(filled, missing=-999)},
    ):
        assert matrix(filled, Y, **lead).num_nonmissing() == np.count_nonzero(X == X)


def test_labels_read_in_another_order_than_the_features_are_refused():
    orders = iter([np.arange(4000)[::-1]] + [np.arange(4000)] * 9)
    with pytest.raises(ValueError, match="other rows when it was read again"):
        matrix(lambda: [TABLE.take(next(orders))], "y")
