"""`train` where aliquot grows the trees. XGBoost is the oracle."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb
from hypothesis import example, given, settings
from hypothesis import strategies as st

import aliquot
from aliquot_xgboost import _host, prepare, report, train
from boosting_data import RANKING, WITH_GRADIENTS, problem, root_covers, squared_error
from oracle import SAME_CUTS, Calling, assert_same_model, grown, matrix, mixed


def test_this_xgboost_has_been_tested():
    assert _host.GROWS_AS_TESTED


@pytest.mark.slow
@pytest.mark.parametrize("extra", [None, "weight", "base_margin"])
@pytest.mark.parametrize("objective", [*WITH_GRADIENTS, *RANKING, "survival:cox"])
def test_every_objective_gives_xgboosts_model(objective, extra):
    params, x, info = problem(objective, 2000)
    if extra == "weight":
        info[extra] = 1.0 + np.arange(2000) // 10 % 3
    if extra == "base_margin":
        shape = (
            xgb.train(params, matrix(x, **info), 1).inplace_predict(x, predict_type="margin").shape
        )
        info[extra] = np.random.default_rng(0).random(shape)
    rows = matrix(x, **info)
    stock = xgb.train(params, rows, 4)
    assert_same_model(grown(params, x, num_boost_round=4, **info), stock, rows)


@pytest.mark.slow
@settings(max_examples=30)
@example({"max_delta_step": 0.9, "lambda": 0, "base_score": 3})  # a tiny gain beside huge scores
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "eta": st.just(0.7),
            "max_depth": st.integers(1, 4),
            "min_child_weight": st.sampled_from([0, 12, 300]),
            "lambda": st.sampled_from([0, 100]),
            "reg_alpha": st.just(20),
            "gamma": st.just(40),
            "max_delta_step": st.just(0.9),
            "max_cat_to_onehot": st.sampled_from([1, 30]),
            "max_cat_threshold": st.sampled_from([2, 10]),
            "max_bin": st.sampled_from([5, 700]),
            "base_score": st.just(3),
            "max_leaves": st.sampled_from([3, 6]),
            "grow_policy": st.just("lossguide"),
        },
    )
)
def test_every_parameter_means_what_it_does_in_xgboost(params):
    # With no gamma, XGBoost before 3.4 makes splits whose gain is only a rounding error.
    x, y = mixed()
    params = {"max_depth": 3, "gamma": 0.005} | params
    rows = matrix(x, y, params.get("max_bin"))
    assert_same_model(grown(params, x, y, 2), xgb.train(params, rows, 2), rows)


@pytest.mark.parametrize(
    "params",
    [
        {"lambdarank_num_pair_per_sample": 3},
        {"ndcg_exp_gain": False},
        {"lambdarank_normalization": False},
        {"lambdarank_score_normalization": False},
    ],
    ids=str,
)
def test_the_options_of_ranking_do_too(params):
    usual, x, info = problem("rank:ndcg", 2000)
    info = {"label": np.digitize(x[:, 0] + info["label"], [0, 1, 2]), "qid": np.arange(2000) // 50}
    rows = matrix(x, **info)
    stock = xgb.train(usual | params, rows, 3)
    assert_same_model(grown(usual | params, x, num_boost_round=3, **info), stock, rows)


@pytest.mark.parametrize("weight", [None, 1.0 + np.arange(2000) % 3], ids=["plain", "weighted"])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1)], ids=str)
def test_scale_pos_weight_does_too(weight, shape):
    params, x, info = problem("binary:logistic", 2000)
    params = params | {"scale_pos_weight": 2.7}
    info = {"label": info["label"].reshape(shape), "weight": weight}
    rows = matrix(x, **info)
    stock = xgb.train(params, rows, 3)
    assert_same_model(grown(params, x, num_boost_round=3, **info), stock, rows)


def test_prepared_data_gives_each_objective_its_own_intercept():
    _, x, info = problem("binary:logistic", 2000)
    ready = prepare(x, **info, **SAME_CUTS)
    rows = matrix(x, **info)
    logistic = {"objective": "binary:logistic"}
    others = {"scale_pos_weight": 9}, {"objective": "count:poisson"}, {"base_score": 0.9}
    for params in logistic, *(logistic | other for other in others), logistic:
        assert_same_model(grown(params, ready, num_boost_round=2), xgb.train(params, rows, 2), rows)


@pytest.mark.parametrize("kind", ["sparse", "missing", "targets", "objective"])
def test_other_forms_of_data_and_loss_give_xgboosts_model(kind):
    params, x, info = problem("reg:squarederror", 2000)
    x = scipy.sparse.csr_array(np.maximum(x, 0)) if kind == "sparse" else x.round(1)
    info |= {"missing": 0.5} if kind == "missing" else {}
    info |= {"label": np.outer(info["label"], [1, -2]) ** [1, 2]} if kind == "targets" else {}
    obj = squared_error if kind == "objective" else None
    rows = matrix(x, **info)
    stock = xgb.train(params, rows, 4, obj=obj)
    assert_same_model(grown(params, x, num_boost_round=4, obj=obj, **info), stock, rows)


def clicks(n, seed):
    rng = np.random.default_rng(seed)
    effects = np.random.default_rng(9).normal(0, 0.6, 2000)
    frame = pd.DataFrame(rng.normal(size=(n, 3)).astype("f4"), columns=list("abc"))
    zipf = 1 / np.arange(1, 2001)
    site = rng.choice(2000, n, p=zipf / zipf.sum())
    logit = -2 + frame.a + frame.b * frame.c / 2 + effects[site]
    frame["site"] = pd.Categorical.from_codes(site, [f"s{code:04}" for code in range(2000)])
    return frame, (logit + rng.logistic(size=n) > 0).to_numpy("f4")


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{}, {"subsample": 0.7}], ids=str)
def test_no_accuracy_is_lost_on_a_table_of_clicks(extra):
    x, y = clicks(800_000, 0)
    test_x, test_y = clicks(200_000, 1)
    params = {"objective": "binary:logistic", "eta": 0.2} | extra
    ours = train(params, x, y, 30)
    stock = xgb.train(params, xgb.QuantileDMatrix(x, y, enable_categorical=True), 30)
    chances = [b.inplace_predict(test_x) for b in (ours, stock)]
    losses = [-np.log(np.where(test_y, p, 1 - p)).mean() for p in chances]
    assert losses[0] < 1.005 * losses[1]
    np.testing.assert_allclose(root_covers(ours), root_covers(stock), rtol=0.01)


def test_groups_are_never_parted_by_a_sample():
    x = np.random.default_rng(0).normal(size=(150_000, 2))
    given = {"objective": "binary:logistic"}, x, x[:, 0] + x[:, 1] > 3.5, 20
    assert report(train(*given)).shares[-1] < 1
    found = report(train(*given, group=np.arange(len(x)) // 10))
    assert found.shares == (1,) * 20
    assert "groups" in found.reasons[-1]


def test_training_goes_on_from_a_model_of_xgboosts(tmp_path):
    x, y = mixed()
    params = {"max_depth": 3}
    rows = matrix(x, y)
    first = xgb.train(params, rows, 2)
    path = tmp_path / "model.ubj"
    first.save_model(path)
    for model in first, path:
        ours = grown(params, x, y, 2, xgb_model=model)
        assert_same_model(ours, xgb.train(params, rows, 4), rows)
        assert report(ours).first_round == 2
    assert first.num_boosted_rounds() == 2


@pytest.mark.parametrize("start", [0, 2])
def test_metrics_are_those_of_the_model_for_every_form_of_evaluation_set(start):
    x, y = mixed()
    held, truth = mixed(seed=1)
    log = {}
    shuffled = held.assign(more=held.more.cat.reorder_categories(held.more.cat.categories[::-1]))
    own = xgb.DMatrix(shuffled, truth, weight=np.arange(3000) % 3, enable_categorical=True)
    params = {"eval_metric": ["mae", "rmse"]}

    def metric(predicted, given):
        return "columns", given.num_col() + np.mean(predicted)

    evals = [((held, truth), "pair"), (own, "own")]
    first = grown(params, x, y, 2) if start else None
    options = {"evals_result": log, "custom_metric": metric, "xgb_model": first}
    p = grown(params, x, y, 3, evals=evals, **options).inplace_predict(held)
    errors = p - truth
    assert log["pair"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    weighted = np.average(abs(errors), weights=own.get_weight())
    assert log["own"]["mae"][-1] == pytest.approx(weighted, rel=1e-5)
    assert log["own"]["columns"][-1] == pytest.approx(6 + p.mean(), rel=1e-5)


@pytest.mark.parametrize("objective", ["multi:softprob", "rank:ndcg"])
def test_early_stopping_stops_where_xgboosts_does_and_prints_nothing(objective, capfd):
    params, x, info = problem(objective, 1000)
    _, held, truth = problem(objective, 1000, seed=1)
    found = []
    for run in grown, lambda p, x, **more: xgb.train(p, matrix(x, **info), **more):
        stop = xgb.callback.EarlyStopping(rounds=3, save_best=True)
        options = {"evals": [(xgb.DMatrix(held, **truth), "v")], "callbacks": [stop]}
        options |= info if run is grown else {}
        found.append(
            run(
                params | {"eta": 1, "min_child_weight": 5},
                x,
                num_boost_round=99,
                verbose_eval=False,
                **options,
            )
        )
    assert found[0].num_boosted_rounds() == found[1].num_boosted_rounds() < 50
    assert found[0].best_score == pytest.approx(found[1].best_score, rel=0.01)
    assert len(report(found[0]).shares) == found[0].best_iteration + 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("as_pickle", [False, True])
def test_callbacks_set_the_rate_and_save_plain_models(as_pickle, tmp_path):
    params, x, info = problem()
    rates = xgb.callback.LearningRateScheduler([0.9, 0.1, 0.5, 0.2, 0.3])
    saving = xgb.callback.TrainingCheckPoint(tmp_path, interval=2, as_pickle=as_pickle)
    ours = grown(params, x, info["label"], 5, callbacks=[rates, saving])
    rows = matrix(x, **info)
    stock = xgb.train(params, rows, 5, callbacks=[rates])
    assert_same_model(ours, stock, rows)
    (path,) = tmp_path.glob("*_2.*")
    assert b"aliquot" not in path.read_bytes()
    saved = pickle.loads(path.read_bytes()) if as_pickle else xgb.Booster(model_file=path)
    assert_same_model(saved, stock[:3], rows)


def test_xgboost_takes_over_when_a_callback_asks_for_what_only_it_grows():
    def call(model, epoch):
        if epoch == 2:
            model.set_param("updater", "grow_quantile_histmaker,prune")

    params, x, info = problem()
    log = {}
    options = {"callbacks": [Calling(call)], "evals": [((x, info["label"]), "v")]}
    exact = params | {"split_search": "exact"}
    with xgb.config_context(verbosity=0):
        ours = train(exact, x, info["label"], 9, evals_result=log, **options, **SAME_CUTS)
        rows = matrix(x, **info)
        stock = xgb.train(params, rows, 9, callbacks=[Calling(call)])
    assert_same_model(ours, stock, rows)
    assert "XGBoost" not in report(ours).reasons[2]
    assert "updater" in report(ours).reasons[-1]
    assert log["v"]["logloss"][-1] == pytest.approx(float(stock.eval(rows).split(":")[1]), rel=1e-4)


def test_an_interrupt_leaves_a_booster_that_has_its_trees_and_pickles_as_a_plain_one():
    def interrupt(model, epoch):
        if epoch == 3:
            raise KeyboardInterrupt(model)

    params, x, info = problem()
    with pytest.raises(KeyboardInterrupt) as caught:
        grown(params, x, info["label"], 9, callbacks=[Calling(interrupt)])
    booster = caught.value.args[0]
    assert type(pickle.loads(pickle.dumps(booster))) is type(booster.copy()) is xgb.Booster
    assert booster.get_dump() == grown(params, x, info["label"], 4).get_dump()


@pytest.mark.filterwarnings("ignore:.*dart:UserWarning")
def test_what_aliquot_does_not_grow_is_xgboosts_own_and_the_report_says_why():
    usual, x, info = problem()
    params = {"booster": "dart", "rate_drop": 0.3}
    ours = train(usual | params, x, num_boost_round=3, **info, **SAME_CUTS)
    assert ours.save_raw() == xgb.train(usual | params, matrix(x, **info), 3).save_raw()
    assert report(ours).grower == "xgboost"
    why = report(pickle.loads(pickle.dumps(ours))).reasons[0]
    assert "DART" in why


def test_labels_that_xgboost_refuses_are_refused():
    params, x, info = problem()
    with pytest.raises(xgb.core.XGBoostError, match=r"must be in"):
        train(params, x, info["label"] + 5, 2)


def test_the_report_is_saved_with_the_model_and_prints_as_a_table(tmp_path):
    path = tmp_path / "model.json"
    shutil.copy(Path(__file__).with_name("report-v1.json"), path)
    found = report(xgb.Booster(model_file=path))
    assert found.shares == (1, 0.25, 0.5, 1)
    assert [line.split()[:2] for line in str(found).splitlines()] == [
        ["rounds", "rows"],
        ["0", "100%"],
        ["1-2", "25%-50%"],
        ["3", "100%"],
    ]
    params, x, info = problem()
    ours = grown(params, x, info["label"], 3)
    ours.save_model(path)
    assert report(xgb.Booster(model_file=path)) == report(ours)
    assert report(xgb.train(params, matrix(x, **info), 1)) is None
    for text, message in ("[", "damaged"), ('{"version": 2}', "version 2"):
        ours.set_attr(aliquot_report=text)
        with pytest.raises(aliquot.InvalidValueError, match=message):
            report(ours)
