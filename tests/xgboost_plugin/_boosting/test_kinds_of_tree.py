"""Constraints, policies, forests, samples and vector leaves: as XGBoost's, and lawful."""

import json

import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given, settings
from hypothesis import strategies as st

from aliquot_xgboost import enable, report, train
from boosting_data import VERSION, problem, root_covers
from oracle import Calling, assert_grows_as_xgboost, binned, grown, mixed

VECTORS = {"multi_strategy": "multi_output_tree"}
full_vectors = pytest.mark.skipif(VERSION < (3, 4), reason="XGBoost refuses these before 3.4")


def paths(booster):
    """Yield the columns on the way to each leaf of each tree."""

    def below(node, columns):
        if "leaf" in node:
            yield columns
        for child in node.get("children", ()):
            yield from below(child, columns | {node["split"]})

    for tree in booster.get_dump(dump_format="json"):
        yield from below(json.loads(tree), frozenset())


def waves(n, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, n_columns)).astype("f4")
    y = np.sin(3 * x[:, 0]) + x[:, 0] / 2 - x[:, 1] * np.abs(x[:, 2]) + x[:, 3] * x[:, 4]
    return x, y + rng.normal(size=n) / 2


def several_labels(x, y):
    return np.column_stack([y, np.nan_to_num(np.asarray(x)[:, 1].astype("f4")) - y / 2, y > 0])


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "monotone_constraints": st.tuples(*[st.sampled_from([-1, 0, 1])] * 6),
            "interaction_constraints": st.sampled_from(["[[0, 1], [1, 3, 4]]", "[[4, 5], [2]]"]),
            "num_parallel_tree": st.just(3),
            "max_leaves": st.just(7),
            "grow_policy": st.just("lossguide"),
            "reg_alpha": st.just(5),
            "max_delta_step": st.just(0.9),
            "min_child_weight": st.just(40),
            "max_cat_to_onehot": st.just(30),
        },
    )
)
def test_any_mix_of_kinds_gives_xgboosts_trees(params):
    assert_grows_as_xgboost({"max_depth": 4, "lambda": 3} | params, binned(*mixed()), 2)


@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_are_split_off_whichever_way_a_constraint_points(direction):
    x = np.random.default_rng(0).normal(size=(500, 1))
    x[::3] = np.nan
    rows = binned(x, np.isnan(x[:, 0]))
    ours = assert_grows_as_xgboost({"monotone_constraints": (direction,), "eta": 1}, rows, 1)
    np.testing.assert_allclose(ours.inplace_predict(x), np.isnan(x[:, 0]), atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rate": 0.1},
        {
            "params": {
                "subsample": 0.5,
                "grow_policy": "lossguide",
                "max_leaves": 90,
                "max_depth": 0,
            }
        },
        {"params": {"objective": "reg:quantileerror", "quantile_alpha": 0.7}},
        pytest.param({"params": VECTORS}, marks=full_vectors),
    ],
    ids=str,
)
def test_a_monotone_model_is_monotone_on_a_grid(options):
    options = dict(options)
    params = {"monotone_constraints": "(1,-1)"} | options.pop("params", {})
    if "quantile_alpha" in params and VERSION < (3, 4):
        pytest.skip("XGBoost's refitted leaves ignore the constraints, and so do ours")
    x, y = waves(20_000, 24)
    model = train(
        params, x, several_labels(x, y) if "multi_strategy" in params else y, 20, **options
    )
    assert report(model).grower == "aliquot"
    for column, direction in (0, 1), (1, -1):
        grid = x[:200].repeat(61, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 61), 200)
        steps = direction * np.diff(model.inplace_predict(grid).reshape(200, 61, -1), axis=1)
        assert steps.min() >= 0
        assert steps.max() > 0.05


def test_no_path_mixes_columns_that_share_no_set():
    sets = [{"f0", "f1"}, {"f1", "f2"}, {"f3", "f4", "f5"}, *({f"f{i}"} for i in range(6, 80))]
    numbers = [[int(name[1:]) for name in each] for each in sets[::-1]]
    params = {"interaction_constraints": json.dumps(numbers), "colsample_bynode": 0.8}
    found = set(paths(train(params, *waves(8000, 90), 30)))
    assert all(len(path) == 1 or any(path <= each for each in sets) for path in found)
    assert {frozenset({"f1", "f2"}), frozenset({"f3", "f4"})} <= found


def test_constraints_may_name_columns_and_change_between_rounds():
    def constrain(model, epoch):
        if epoch == 1:
            model.set_param({"monotone_constraints": "(0,0,1)", "interaction_constraints": ""})

    params = {"monotone_constraints": {"a": -1}, "interaction_constraints": [["a", "b"]]}
    assert_grows_as_xgboost(
        params | {"max_depth": 3}, binned(*mixed()), 4, callbacks=[Calling(constrain)]
    )


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": (1,) * 7},
        {"monotone_constraints": "(up)"},
        {"monotone_constraints": {"nowhere": 1}},
        {"interaction_constraints": "[[0, 1]"},
        {"interaction_constraints": [["nowhere"]]},
        {"num_parallel_tree": 0},
        {"max_leaves": -1},
        {"max_depth": 0, "max_leaves": 0, "grow_policy": "widthwise"},
        {"sampling_method": "lucky"},
        {"objective": "reg:quantileerror", "quantile_alpha": 2},
        {"objective": "reg:quantileerror"},
        {"objective": "rank:map"},
        {"objective": "survival:aft"},
    ],
    ids=str,
)
def test_bad_parameters_get_xgboosts_own_errors(params):
    rows = xgb.DMatrix(*mixed(300), qid=np.arange(300) // 10, enable_categorical=True)
    with pytest.raises(ValueError, match=r"\w") as stock:
        xgb.train(params, rows, 1)
    with enable(), pytest.raises(stock.type) as ours:
        xgb.train(params, rows, 1)
    first_lines = (str(each.value).splitlines()[0].split("] ")[-1] for each in (ours, stock))
    assert len({*first_lines}) == 1


@pytest.mark.slow
def test_a_tree_of_twenty_thousand_leaves_is_xgboosts():
    rng = np.random.default_rng(0)
    x = rng.permutation(200 * 200)[:, None] // [1, 200] % 200
    params = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20_000, "lambda": 0}
    rows = binned(x, np.sin(x[:, 0] / 9) * x[:, 1] + rng.normal(size=len(x)))
    ours = grown(params, rows, 1)
    stock = xgb.train(params, rows, 1)
    assert ours.get_dump()[0].count("leaf") == stock.get_dump()[0].count("leaf") == 20_000
    # Splits of a few rows tie in float32, so a handful of leaves may differ.
    assert np.isclose(ours.predict(rows), stock.predict(rows), atol=1e-4).mean() > 0.995


def test_the_trees_of_a_forest_each_have_their_own_sample_of_all_the_gradients():
    params, x, info = problem("multi:softprob", 4000)
    params |= {"num_parallel_tree": 5, "subsample": 0.5, "eta": 1}
    log = {}
    ours = train(params, x, info["label"], 2, evals=[((x, info["label"]), "v")], evals_result=log)
    rows = xgb.DMatrix(x, **info)
    stock = xgb.train(params, rows, 2)
    assert len({*ours.get_dump()}) == 30
    np.testing.assert_allclose(root_covers(ours), root_covers(stock), rtol=0.15)
    assert log["v"]["mlogloss"][-1] == pytest.approx(float(ours.eval(rows).split(":")[1]), rel=1e-5)
    assert log["v"]["mlogloss"][-1] == pytest.approx(
        float(stock.eval(rows).split(":")[1]), rel=0.03
    )


@pytest.mark.filterwarnings("ignore:`XGBRFRegressor` is deprecated")
def test_a_random_forest_estimator_is_taken_over():
    x, y = waves(3000, 5)
    with enable():
        ours = xgb.XGBRFRegressor(n_estimators=30).fit(x, y)
    assert report(ours).grower == "aliquot"
    assert ours.score(x, y) == pytest.approx(
        xgb.XGBRFRegressor(n_estimators=30).fit(x, y).score(x, y), abs=0.04
    )


@pytest.mark.parametrize("level", ["bytree", "bylevel", "bynode"])
def test_columns_are_drawn_by_their_weights(level):
    x = np.random.default_rng(0).normal(size=(200, 4))
    rows = xgb.DMatrix(x, x.sum(axis=1), feature_weights=[0, 1, 3, 6])
    model = train({f"colsample_{level}": 0.25, "max_depth": 1, "eta": 1e-4}, rows, 1000)
    counts = model.get_score()
    assert "f0" not in counts
    np.testing.assert_allclose([counts[f"f{i}"] for i in (1, 2, 3)], [100, 300, 600], atol=45)


def test_gradient_based_sampling_keeps_large_gradients_and_has_no_bias():
    n = 4000
    label = np.where(np.arange(n) % 20 == 0, 100.0, 1.0)
    params = {"sampling_method": "gradient_based", "subsample": 0.2, "base_score": 0, "eta": 1}
    params |= {"lambda": 0, "min_child_weight": 0, "max_depth": 0, "max_bin": n}
    x = np.arange(n)[:, None]
    rows = xgb.DMatrix(x, label + x[:, 0] / 1e4)
    models = [grown(params | {"seed": seed}, rows, 1) for seed in range(6)]
    assert np.mean([root_covers(model)[0] for model in models]) == pytest.approx(n, rel=0.04)
    for model in models:
        np.testing.assert_allclose(model.predict(rows)[::20], rows.get_label()[::20], rtol=1e-4)
        # A small row of the sample counts for the inverse of its probability: 600 of 3,800.
        leaves = model.trees_to_dataframe().query("Feature == 'Leaf' and Cover > 1.5")
        assert leaves.Cover.min() == pytest.approx(3800 / 600 * 1.2 / 1.4, rel=0.25)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"min_child_weight": 30, "reg_alpha": 3, "gamma": 20},
        {"grow_policy": "lossguide", "max_leaves": 5},
        {"num_parallel_tree": 2},
        {"objective": "reg:absoluteerror"},
        {"objective": "multi:softprob", "num_class": 3, "min_child_weight": 8},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.8]},
        pytest.param({"monotone_constraints": "(1,-1)"}, marks=full_vectors),
        pytest.param(
            {"interaction_constraints": "[[0, 2]]", "max_delta_step": 0.3}, marks=full_vectors
        ),
    ],
    ids=str,
)
def test_vector_leaves_are_xgboosts(params):
    x, y = mixed()
    # XGBoost 3.4 finds the same splits of categories, but may swap their two sides.
    x = x if VERSION >= (3, 5) else x[["a", "b", "c"]]
    label = several_labels(x[["a", "b"]], y)
    label = np.digitize(y, [-0.5, 0.8]) if "num_class" in params else label
    label = y if "quantile_alpha" in params else label
    rows = binned(x, label, weight=np.random.default_rng(0).uniform(0.5, 2, len(y)))
    ours, stock = (run(VECTORS | {"max_depth": 3} | params, rows, 3) for run in (grown, xgb.train))
    np.testing.assert_allclose(ours.predict(rows), stock.predict(rows), rtol=1e-4, atol=1e-4)
    trees = (
        json.loads(each.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        for each in (ours, stock)
    )
    for own, theirs in zip(*trees, strict=True):
        for name in (
            "right_children",
            "parents",
            "split_indices",
            "leaf_weights",
            "sum_hessian",
            "loss_changes",
        ):
            np.testing.assert_allclose(own[name], theirs[name], rtol=2e-3, atol=1e-4, err_msg=name)


def test_vector_leaves_in_two_stages_lose_nothing_and_training_goes_on_from_them():
    x, y = waves(20_000, 30)
    test_x, test_y = waves(20_000, 30, seed=1)
    # Whether a product with no effect of its own is found early is luck, for either side.
    y = y + x[:, 3:5].sum(axis=1)
    test_y = test_y + test_x[:, 3:5].sum(axis=1)
    label = several_labels(x, y)
    ours = train(VECTORS, x, label, 20)
    resumed = train(VECTORS, x, label, 10, xgb_model=train(VECTORS, x, label, 10))
    stock = xgb.train(VECTORS, xgb.DMatrix(x, label), 20)
    errors = [
        np.std(each.inplace_predict(test_x) - several_labels(test_x, test_y))
        for each in (ours, stock)
    ]
    assert errors[0] < 1.02 * errors[1]
    assert report(resumed).grower == "aliquot"
    np.testing.assert_array_equal(resumed.inplace_predict(test_x), ours.inplace_predict(test_x))


@pytest.mark.parametrize("params", [VECTORS, {"monotone_constraints": "(1)"}], ids=str)
def test_a_few_huge_weights_lose_nothing(params):
    x, y = waves(3000, 5)
    weight = np.where(np.arange(3000) < 3, 1e13, 1)
    label = several_labels(x, y) if params is VECTORS else y
    rows = binned(x, label)
    rows.set_weight(weight)
    ours, stock = (run(params | {"max_depth": 5}, rows, 8) for run in (grown, xgb.train))
    errors = [np.std(each.predict(rows) - label) for each in (ours, stock)]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.slow
def test_every_kind_gives_one_model_on_any_number_of_threads(monkeypatch):
    x, y = waves(70_000, 24)
    kinds = [
        {"monotone_constraints": "(1,-1)", "interaction_constraints": "[[0, 1, 2]]"},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 1500, "colsample_bynode": 0.7},
        {"num_parallel_tree": 3, "subsample": 0.3, "sampling_method": "gradient_based"},
        {"objective": "reg:absoluteerror"},
        VECTORS,
    ]
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "5")
    for params in kinds:
        models = [
            train(params | {"nthread": threads}, x, several_labels(x, y), 2).save_raw()
            for threads in (1, 2, 5)
        ]
        assert models[0] == models[1] == models[2], params


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(7))
def test_an_effect_that_rises_and_falls_inside_coarse_bins_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12_000, 100))
    y = np.sin(25 * x[:, 0]) + 0.1 * rng.normal(size=len(x))
    ours = train({}, x[:6000], y[:6000], 30)
    stock = xgb.train({}, xgb.DMatrix(x[:6000], y[:6000]), 30)
    errors = [np.std(each.inplace_predict(x[6000:]) - y[6000:]) for each in (ours, stock)]
    assert errors[0] < 1.06 * errors[1]
