"""Callbacks that read the model in every round."""

import json
import pickle

import numpy as np
import pytest
import xgboost as xgb

from aliquot_xgboost import report, train
from boosting_data import problem
from oracle import Calling, binned, grown

READS = {
    "predict": lambda model, held, path: model.predict(held),
    "margins": lambda model, held, path: model.predict(held, output_margin=True, strict_shape=True),
    "leaves": lambda model, held, path: model.predict(held, pred_leaf=True),
    "eval": lambda model, held, path: float(
        model.eval(held, "held", 3).removeprefix("[3]\theld-").split(":")[1]
    ),
    "save_raw": lambda model, held, path: xgb.Booster(model_file=model.save_raw()).predict(held),
    "save_model": lambda model, held, path: (
        model.save_model(path) or xgb.Booster(model_file=path).predict(held)
    ),
    "pickle": lambda model, held, path: pickle.loads(pickle.dumps(model)).predict(held),
}


def readings(run, read, objective, rounds, path):
    params, x, info = problem(objective, 2000)
    _, held_x, held_info = problem(objective, 500, seed=1)
    held = xgb.DMatrix(held_x, **held_info)
    found = []

    def call(model, epoch):
        if epoch == 4:
            held.set_label(held.get_label()[::-1])
        found.append(READS[read](model, held, path))

    return run(params, binned(x, **info), rounds, callbacks=[Calling(call)]), found


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softmax", "reg:quantileerror"])
@pytest.mark.parametrize("read", READS)
def test_each_round_reads_as_xgboosts_does(read, objective, tmp_path):
    ours, stock = (
        readings(run, read, objective, 6, tmp_path / "m.ubj")[1] for run in (grown, xgb.train)
    )
    for own, theirs in zip(ours, stock, strict=True):
        assert np.shape(own) == np.shape(theirs)
        np.testing.assert_allclose(own, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("read", ["predict", "eval", "save_raw", "save_model"])
def test_predicting_scoring_and_saving_never_cost_the_fast_path(read, tmp_path):
    model, _ = readings(train, read, "binary:logistic", 150, tmp_path / "m.ubj")
    assert report(model).grower == "aliquot"


def test_xgboost_takes_over_where_loading_the_model_costs_more_than_is_saved():
    def read(model, epoch):
        model.get_score()

    params, x, info = problem(n=200)
    small = report(train(params, x, info["label"], 100, callbacks=[Calling(read)]))
    assert "XGBoost" not in small.reasons[5]
    assert "reads the model" in small.reasons[-1]
    x = np.random.default_rng(0).normal(size=(100_000, 30))
    large = report(train(params, x, x[:, 0] > 0, 40, callbacks=[Calling(read)]))
    assert large.grower == "aliquot"


def test_saving_where_no_file_can_be_written_gives_xgboosts_error(tmp_path):
    params, x, info = problem()
    save = Calling(lambda model, epoch: model.save_model(tmp_path / "nowhere" / "m.ubj"))
    with pytest.raises(xgb.core.XGBoostError, match="nowhere"):
        train(params, x, info["label"], 2, callbacks=[save])


@pytest.mark.parametrize("is_training", [True, False])
def test_a_new_base_margin_counts_where_it_does_in_xgboost(is_training):
    params, x, info = problem("reg:squarederror", 1000)
    found = []
    for run in grown, xgb.train:
        rows = binned(x, **info)
        held = xgb.DMatrix(x)
        seen = []

        def call(model, epoch, changed=rows if is_training else held, held=held, seen=seen):
            if epoch == 3:
                changed.set_base_margin(np.full(len(x), 10.0))
            seen.append(model.predict(held))

        run(params, rows, 6, callbacks=[Calling(call)])
        found.append(seen)
    np.testing.assert_allclose(*found, atol=1e-4)


def trained_with_change(run, name, value, **params):
    _, x, info = problem("reg:squarederror", 1000)
    change = Calling(lambda model, epoch: epoch == 1 and model.set_param(name, value))
    return run(params | {"max_depth": 3}, xgb.DMatrix(x.round(1), **info), 5, callbacks=[change]), x


def test_a_callback_may_change_the_seed_the_intercept_and_the_bins():
    dumps = [
        trained_with_change(train, "seed", seed, subsample=0.5)[0].get_dump() for seed in (0, 5)
    ]
    assert dumps[0][:2] == dumps[1][:2]
    assert dumps[0][2] != dumps[1][2]
    model, _ = trained_with_change(train, "base_score", 3)
    assert '"base_score":"[3E0]"' in model.save_config()
    assert report(model).grower == "aliquot"
    (ours, x), (stock, _) = (trained_with_change(run, "max_bin", 2) for run in (train, xgb.train))
    np.testing.assert_allclose(ours.inplace_predict(x), stock.inplace_predict(x), atol=1e-4)


@pytest.mark.filterwarnings("ignore:(?s).*are not used")
def test_a_new_num_parallel_tree_counts_where_it_does_in_xgboost():
    models = (trained_with_change(run, "num_parallel_tree", 3)[0] for run in (train, xgb.train))
    ours, stock = (
        json.loads(each.save_raw("json"))["learner"]["gradient_booster"]["model"] for each in models
    )
    for name in "iteration_indptr", "gbtree_model_param":
        assert ours[name] == stock[name]


def test_feature_weights_that_a_callback_cuts_short_are_refused():
    params, x, info = problem()
    rows = xgb.DMatrix(x, **info)
    cut_short = Calling(lambda model, epoch: rows.set_info(feature_weights=[1.0]))
    with pytest.raises(ValueError, match="feature_weights"):
        train(params | {"colsample_bynode": 0.5}, rows, 3, callbacks=[cut_short])
