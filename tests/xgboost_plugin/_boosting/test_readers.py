"""Callbacks that read the model in every round."""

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
