import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import xgboost as xgb
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import aliquot
import aliquot_xgboost
from aliquot_xgboost import Subsample
from boosting_data import RANKING, WITH_GRADIENTS, problem, root_covers, squared_error

PLAIN = ["uniform", "bernoulli", "chunked", "reservoir", "stratified", "balanced", "weighted"]
EVERY = [*PLAIN, "group", "mvs", "goss"]


def fit(params, matrix, callback, rounds=4, **options):
    return xgb.train(params, matrix, rounds, callbacks=[callback], verbose_eval=False, **options)


@pytest.mark.parametrize("sampler", EVERY)
@pytest.mark.parametrize(
    "extra", [{}, {"colsample_bynode": 0.5, "booster": "dart", "rate_drop": 0.3}]
)
@pytest.mark.filterwarnings("ignore:.*dart:UserWarning")
def test_a_rate_of_one_trains_the_stock_model_bit_for_bit(sampler, extra):
    params, x, info = problem()
    params = params | extra
    weight = np.linspace(0.5, 2, len(x))
    stock = xgb.train(params, xgb.DMatrix(x, weight=weight, **info), 5)
    callback = Subsample(sampler, 1.0, group=np.arange(600) // 7 if sampler == "group" else None)
    ours = fit(params, xgb.DMatrix(x, weight=weight, **info), callback, 5)
    assert ours.save_raw() == stock.save_raw()


@pytest.mark.parametrize("objective", [*WITH_GRADIENTS, *RANKING, "survival:aft"])
def test_every_objective_learns_with_every_sampler_that_suits_it(objective):
    params, x, info = problem(objective)
    whole = xgb.DMatrix(x, **info)
    stock = xgb.train(params, whole, 6)
    for sampler in EVERY if objective in WITH_GRADIENTS else [*PLAIN, "group"]:
        callback = Subsample(
            sampler, 0.6, group=np.arange(600) // 10 if sampler == "group" else None
        )
        booster = fit(params, whole, callback, 6)
        assert 0.3 < len(callback.used()) / 600 < 0.85
        margins = [b.predict(whole, output_margin=True).reshape(600, -1) for b in (booster, stock)]
        assert np.corrcoef(margins[0][:, 0], margins[1][:, 0])[0, 1] > 0.8, sampler
        assert booster.save_config() == stock.save_config() or "rng_state" in stock.save_config()
        assert intercept(booster) == intercept(stock)


def intercept(booster):
    return json.loads(booster.save_config())["learner"]["learner_model_param"]


@pytest.mark.parametrize("kind", ["plain", "quantile", "external"])
@pytest.mark.parametrize("reweight", [True, False])
def test_a_round_is_the_round_that_the_used_rows_alone_would_give(kind, reweight):
    params, x, info = problem("reg:squarederror")
    weight = np.linspace(0.5, 2, 600)
    margin = np.linspace(-1, 1, 600)
    x = np.round(x)
    info = info | {"weight": weight, "base_margin": margin}
    if kind == "plain":
        whole = xgb.DMatrix(x, **info)
    else:
        whole = aliquot_xgboost.matrix(x, external_memory=kind == "external", **info)
    callback = Subsample("uniform", 0.25, reweight=reweight)
    booster = fit(params, whole, callback, 1)
    rows = callback.used(0)
    np.testing.assert_array_equal(np.setdiff1d(np.arange(600), rows), callback.left_out(0))
    part = {name: values[rows] for name, values in info.items()}
    part["weight"] = part["weight"] * (4 if reweight else 1)
    alone = xgb.DMatrix(x[rows], **part)
    np.testing.assert_allclose(
        booster.predict(alone), xgb.train(params, alone, 1).predict(alone), atol=1e-5
    )


def test_cuts_come_from_all_the_rows_after_a_resume_too():
    params, x, info = problem(n=3000)
    expected = xgb.DMatrix(x, **info)
    stock = xgb.train(params, expected, 1)
    for model in None, stock:
        matrix = xgb.DMatrix(x, **info)
        fit(params, matrix, Subsample(rate=0.05), xgb_model=model)
        np.testing.assert_array_equal(matrix.get_quantile_cut()[1], expected.get_quantile_cut()[1])


def test_a_round_that_draws_nothing_uses_all_rows():
    params, x, info = problem("reg:squarederror", 10)
    callback = Subsample(rate=0.01)
    booster = fit(params, xgb.DMatrix(x, **info), callback, 20)
    sizes = np.array([len(callback.used(round)) for round in range(20)])
    assert set(sizes) == {1, 10}
    np.testing.assert_allclose(root_covers(booster), np.where(sizes == 10, 10, 100))


def test_balanced_keeps_all_rare_positives_and_stays_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 2))
    label = rng.random(200_000) < 1 / (1 + np.exp(5.1 - x[:, 0]))
    params = {"objective": "binary:logistic"}
    matrix = xgb.DMatrix(x, label)
    for callback in Subsample("balanced"), Subsample("balanced", {0: 0.08}):
        booster = fit(params, matrix, callback, 30)
        assert not label[callback.left_out()].any()
        assert len(callback.used()) < 25_000
        assert booster.predict(matrix).mean() == pytest.approx(label.mean(), rel=0.08)


@pytest.mark.parametrize("sampler", ["bernoulli", "stratified", "mvs", "goss"])
@pytest.mark.parametrize("objective", [None, squared_error])
def test_a_row_is_in_or_out_for_all_its_targets(sampler, objective):
    params, x, _ = problem("reg:squarederror")
    callback = Subsample(sampler, 0.3, reweight=False)
    booster = fit(params, xgb.DMatrix(x, x[:, :3] ** 2), callback, obj=objective)
    sizes = [len(callback.used(round)) for round in range(4)]
    np.testing.assert_array_equal(root_covers(booster), np.repeat(sizes, 3))


def test_a_custom_objective_is_scored_and_weighted_as_the_built_in_one_is():
    params, x, info = problem("reg:squarederror")
    params = params | {"base_score": 0.5}
    matrix = xgb.DMatrix(x, **info)
    ours, custom = (
        fit(params, matrix, Subsample("mvs", 0.3), obj=o) for o in (None, squared_error)
    )
    np.testing.assert_allclose(custom.predict(matrix), ours.predict(matrix), atol=1e-5)


def test_the_reduced_gradients_of_a_tree_objective_are_sampled_too():
    class Reduced(pytest.importorskip("xgboost.objective").TreeObjective):
        def __call__(self, iteration, margin, matrix):
            return squared_error(margin, matrix)

        def split_grad(self, iteration, grad, hess):
            return grad[:, :1].copy(), np.ones((len(grad), 1))

    params, x, _ = problem("reg:squarederror")
    params["multi_strategy"] = "multi_output_tree"
    poisoned = np.where(np.arange(600)[:, None] % 2, 1e6, x[:, :2])
    callback = Subsample(lambda block: np.arange(len(block)) % 2 == 0)
    matrix = xgb.DMatrix(x, poisoned)
    booster = fit(params, matrix, callback, 8, obj=Reduced())
    assert np.corrcoef(booster.predict(matrix)[:, 0], x[:, 0])[0, 1] > 0.95


@pytest.mark.parametrize("objective", ["rank:pairwise", "binary:logistic"])
@pytest.mark.parametrize("sampler", ["uniform", "group"])
def test_a_query_is_in_or_out_whole(objective, sampler):
    params, x, info = problem("rank:pairwise")
    matrix = xgb.DMatrix(x, **info)
    callback = Subsample(sampler, 0.3)
    fit(params | {"objective": objective}, matrix, callback)
    assert set(np.bincount(info["qid"][callback.used()])) == {0, 10}
    np.testing.assert_array_equal(matrix.get_group(), np.full(60, 10))
    assert matrix.get_weight().size == 0


@pytest.mark.parametrize("sampler", ["group", "uniform", "mvs"])
def test_rows_that_share_an_id_are_in_or_out_together(sampler):
    params, x, info = problem()
    ids = np.arange(600) % 40
    callback = Subsample(sampler, 0.3, group=[f"customer {n}" for n in ids])
    fit(params, xgb.DMatrix(x, **info), callback)
    assert set(np.bincount(ids[callback.used()])) == {0, 15}


def test_the_rate_may_follow_the_round():
    params, x, info = problem()
    callback = Subsample("uniform", lambda round: 1 / (round + 1))
    matrix = xgb.DMatrix(x, **info)
    first = fit(params, matrix, callback, 3)
    assert [len(callback.used(round)) for round in range(3)] == [600, 300, 200]
    fit(params, matrix, callback, 1, xgb_model=first)
    assert len(callback.used(3)) == 150
    with pytest.raises(ValueError, match="round 0 is not on record; rounds 3 to 3"):
        callback.used(0)


def test_the_seed_is_the_boosters_and_threads_do_not_matter(monkeypatch):
    params, x, info = problem(n=50_000)
    matrix = xgb.DMatrix(x, **info)
    rows = []
    for threads, own, theirs in [(1, 7, 0), (2, None, 7), (7, 7, 1), (2, None, 8)]:
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", str(threads))
        call = Subsample("mvs", 0.2, own)
        fit(
            params | {"nthread": threads, "seed": theirs},
            matrix,
            call,
        )
        rows.append(call.used().tolist())
    assert rows[0] == rows[1] == rows[2] != rows[3]


RESUME = """
import pickle, sys, xgboost as xgb, aliquot_xgboost
runs = []
for params, x, info, sampler, model in pickle.load(sys.stdin.buffer):
    callbacks = [aliquot_xgboost.Subsample(sampler, 0.4)]
    booster = xgb.train(params, xgb.DMatrix(x, **info), 3, xgb_model=model, callbacks=callbacks)
    runs.append(booster.get_dump())
pickle.dump(runs, sys.stdout.buffer)
"""


@pytest.mark.slow
def test_a_run_resumed_in_a_new_process_equals_an_unbroken_one(tmp_path):
    jobs = []
    unbroken = []
    for objective, sampler, extra in [
        ("binary:logistic", "mvs", {}),
        ("reg:quantileerror", "goss", {}),
        ("multi:softprob", "stratified", {"tree_method": "approx"}),
        ("rank:ndcg", "bernoulli", {}),
    ]:
        params, x, info = problem(objective)
        saving = xgb.callback.TrainingCheckPoint(tmp_path, sampler, interval=2)
        callbacks = [Subsample(sampler, 0.4), saving]
        unbroken.append(xgb.train(params | extra, xgb.DMatrix(x, **info), 6, callbacks=callbacks))
        jobs.append((params | extra, x, info, sampler, str(tmp_path / f"{sampler}_2.ubj")))
    run = subprocess.run(
        [sys.executable, "-c", RESUME], input=pickle.dumps(jobs), capture_output=True
    )
    assert pickle.loads(run.stdout) == [booster.get_dump() for booster in unbroken], run.stderr


def test_metrics_see_the_users_weights_and_early_stopping_works():
    params, x, info = problem("reg:squarederror")
    weight = np.linspace(0.1, 3, 600, dtype=np.float32)
    train = xgb.DMatrix(x, weight=weight, **info)
    log = {}
    noise = xgb.DMatrix(x[::-1], **info)
    callbacks = [Subsample("mvs", 0.2), xgb.callback.EarlyStopping(rounds=3, save_best=True)]
    evals = {"evals": [(train, "train"), (noise, "noise")], "evals_result": log}
    booster = xgb.train(params, train, 50, callbacks=callbacks, verbose_eval=False, **evals)
    assert booster.num_boosted_rounds() == booster.best_iteration + 1 < 10
    error = np.average((booster.predict(train) - info["label"]) ** 2, weights=weight) ** 0.5
    assert log["train"]["rmse"][booster.best_iteration] == pytest.approx(error, rel=1e-5)
    np.testing.assert_array_equal(train.get_weight(), weight)


@pytest.mark.parametrize("where", ["sampler", "xgboost"])
def test_an_error_arrives_as_it_is_and_leaves_no_trace(where):
    params, x, info = problem()
    matrix = xgb.DMatrix(x, weight=np.full(600, 2), **info)
    seen = []

    class Spy(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            seen.append(model)
            assert b"aliquot" not in pickle.dumps(model)
            if epoch == 3 and where == "xgboost":
                matrix.set_label(np.zeros(7 * 600))

    def sampler(block):
        if len(seen) == 4 and where == "sampler":
            raise KeyError("mine")
        return 0.5

    with pytest.raises(KeyError if where == "sampler" else xgb.core.XGBoostError):
        xgb.train(params, matrix, 5, callbacks=[Subsample(sampler), Spy()])
    np.testing.assert_array_equal(matrix.get_weight(), np.full(600, 2))
    assert seen[-1].num_boosted_rounds() == 3
    assert vars(seen[-1]).keys() == vars(xgb.Booster()).keys()


def test_trainings_that_share_a_callback_keep_their_own_rows_and_weights():
    params, x, info = problem()
    shared = Subsample("mvs", 0.3)
    inner = xgb.DMatrix(x[::-1], weight=np.full(600, 3), **info)

    class Interleaved(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            fit(params, inner, shared, 1)

    outer = xgb.train(params, xgb.DMatrix(x, **info), 4, callbacks=[shared, Interleaved()])
    assert outer.get_dump() == fit(params, xgb.DMatrix(x, **info), shared).get_dump()
    np.testing.assert_array_equal(inner.get_weight(), np.full(600, 3))


def test_a_function_may_ask_for_gradients():
    def underrated(block):
        return block.grad < 0

    underrated.needs = ["grad"]
    params, x, info = problem()
    callback = Subsample(underrated)
    fit(params, xgb.DMatrix(x, **info), callback, 1)
    np.testing.assert_array_equal(callback.used(), np.flatnonzero(info["label"]))


def test_each_fold_of_cv_is_sampled():
    params, x, info = problem()
    callback = Subsample("uniform", 0.25)
    scores = xgb.cv(params, xgb.DMatrix(x, **info), 5, nfold=3, callbacks=[callback])
    assert scores["test-logloss-mean"][4] < scores["test-logloss-mean"][0]
    assert [len(callback.used(4, fold)) for fold in range(3)] == [100] * 3


def test_estimators_clone_pickle_and_search():
    _, x, info = problem()
    model = xgb.XGBClassifier(n_estimators=5, callbacks=[Subsample("goss", 0.3)], random_state=3)
    expected = model.fit(x, info["label"]).predict_proba(x)
    assert 120 < len(model.callbacks[0].used(4)) < 240
    for copy in clone(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.fit(x, info["label"]).predict_proba(x), expected)
    grid = {"callbacks": [[Subsample(rate=0.01)], [Subsample(rate=0.9)]]}
    search = GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(x, info["label"])
    assert search.best_index_ == 1


@pytest.mark.parametrize(
    "extra",
    [
        {"booster": "gblinear", "max_depth": None},
        {"tree_method": "exact"},
        {"num_parallel_tree": 3},
        {"booster": "dart", "rate_drop": 0.2},
        {"monotone_constraints": (1, 0, 0, 0, 0)},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*(dart|gblinear):UserWarning")
def test_no_booster_learns_from_rows_that_are_left_out(extra):
    params, x, _ = problem("reg:squarederror")
    label = np.where(np.arange(600) % 2, 1e4, x[:, 0])
    params = params | extra | {"base_score": 0}
    callback = Subsample(lambda block: block.label < 100)
    matrix = xgb.DMatrix(x, label)
    booster = fit(params, matrix, callback, 15)
    assert np.abs(booster.predict(matrix) - x[:, 0]).mean() < 0.3


@pytest.mark.parametrize(
    ("extra", "callback", "message"),
    [
        ({"subsample": 0.5}, Subsample(rate=0.5), "subsample=0.5 would sample"),
        ({"objective": "survival:cox"}, Subsample(rate=0.5), "survival:cox cannot be sampled"),
        ({"objective": "rank:ndcg"}, Subsample("mvs", 0.5), "MVS needs gradients.*rank:ndcg"),
        ({"objective": "survival:aft"}, Subsample("goss", 0.5), "GOSS needs.*survival:aft"),
        ({"objective": "rank:ndcg"}, Subsample(rate=0.5), "needs a qid"),
        ({}, Subsample("group", 0.5), "needs group= ids"),
        ({}, Subsample("group", 0.5, group=[1, 2]), "group has 2 rows"),
        ({}, Subsample(rate=lambda round: 2), "rate must lie between 0 and 1"),
    ],
)
def test_what_cannot_work_is_refused_by_name(extra, callback, message):
    _, x, info = problem()
    with pytest.raises(aliquot.AliquotError, match=message):
        fit(extra, xgb.DMatrix(x, **info), callback)


def test_ranking_refuses_unweighted_rows_and_split_queries():
    params, x, info = problem("rank:ndcg")
    with pytest.raises(ValueError, match="reweight=False does not work with rank:ndcg"):
        fit(params, xgb.DMatrix(x, **info), Subsample(rate=0.5, reweight=False))
    with pytest.raises(ValueError, match="group changes inside a query, at row 15"):
        fit(params, xgb.DMatrix(x, **info), Subsample(rate=0.5, group=np.arange(600) // 15))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mvs",), "MVS needs rate="),
        (("mvs", 0), "above 0"),
        ((0.5,), "pass rate=0.5"),
        ((lambda block: 0.9, 0.1), "leave rate out"),
        (("mvs", 1.5), "between 0 and 1"),
        (("mvs", {0: 0.5}), "rate must be a number"),
        (("balanced", {0: 2}), "rate of class 0"),
        (("msv", 0.5), "unknown sampler 'msv'"),
        (("mvs", 0.5, -1), "seed must be at least 0"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        Subsample(*arguments)


@pytest.mark.parametrize(
    ("objective", "sampler", "options"),
    [
        *((name, "mvs", {}) for name in WITH_GRADIENTS),
        ("binary:logistic", "stratified", {}),
        ("binary:logistic", "goss", {"group": np.arange(600) // 7}),
        ("rank:ndcg", "bernoulli", {}),
        ("custom", "mvs", {}),
    ],
)
def test_sampling_on_a_gpu_gives_the_cpus_model(gpu, objective, sampler, options):
    params, x, info = problem(objective.replace("custom", "reg:squarederror"))
    obj = squared_error if objective == "custom" else None
    found = []
    for device in gpu, "cpu":
        callback = Subsample(sampler, 0.4, device=device, **options)
        booster = xgb.train(params, xgb.DMatrix(x, **info), 3, obj=obj, callbacks=[callback])
        found.append((booster.save_raw(), callback.used().tolist()))
    assert found[0] == found[1]


def test_the_model_does_not_depend_on_the_pieces_that_gradients_are_worked_out_in(monkeypatch):
    params, x, info = problem("multi:softprob")
    info["weight"] = np.linspace(0.5, 2, 600)
    whole = fit(params, xgb.DMatrix(x, **info), Subsample("mvs", 0.3)).save_raw()
    monkeypatch.setattr(aliquot.backends.Backend, "batch_bytes", lambda self: 20_000)
    assert fit(params, xgb.DMatrix(x, **info), Subsample("mvs", 0.3)).save_raw() == whole
