"""`xgb.train` and `xgb.cv`, with and without `enable`."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost as xgb

import aliquot
import aliquot_xgboost
from aliquot_xgboost import disable, enable, report
from boosting_data import grew, shop, squared_error

PARAMS = {"objective": "binary:logistic", "max_depth": 2}
X, Y = shop()
NUMBERS = X[["price", "age"]].to_numpy()
WEIGHT = np.arange(len(Y)) % 3 + 1.0


def frame(**info):
    return xgb.DMatrix(X, Y, enable_categorical=True, **info)


def both(call):
    with enable():
        ours = call()
    return ours, call()


TAKEN = {
    "categories": (PARAMS, frame, {}),
    "pairs": ([*PARAMS.items(), ("eval_metric", "auc"), ("eval_metric", "error")], frame, {}),
    "an array": (PARAMS, lambda: xgb.DMatrix(NUMBERS, Y, missing=20), {}),
    "weights and margins": (PARAMS, lambda: frame(weight=WEIGHT, base_margin=-WEIGHT), {}),
    "queries": (PARAMS | {"objective": "rank:ndcg"}, lambda: frame(group=[10] * 150), {}),
    "two targets": ({"max_depth": 2}, lambda: xgb.DMatrix(NUMBERS, np.c_[Y, WEIGHT * Y]), {}),
    "an objective": ({"max_depth": 2}, frame, {"obj": squared_error}),
    "a limit on leaves": (PARAMS | {"max_leaves": 3}, frame, {}),
    "categories without names": (
        PARAMS | {"min_child_weight": 1.1},  # four rows weigh 0.9999995, which rounds to 1
        lambda: xgb.DMatrix(NUMBERS, Y, feature_types=["q", "c"], enable_categorical=True),
        {},
    ),
    "monotone": (PARAMS | {"monotone_constraints": {"age": -1}}, frame, {}),
    "interactions": (PARAMS | {"interaction_constraints": [["age", "town"]]}, frame, {}),
    "feature weights": (PARAMS, lambda: frame(feature_weights=[1, 2, 3]), {}),
    "a metric": (PARAMS, frame, {"custom_metric": lambda _, m: ("columns", m.num_col())}),
}
LEFT = {
    "ExtMemQuantileDMatrix": (
        PARAMS,
        lambda: aliquot_xgboost.matrix(NUMBERS, Y, external_memory=True),
    ),
    "of exact": (PARAMS | {"tree_method": "exact"}, lambda: xgb.DMatrix(NUMBERS, Y)),
    "of approx": (PARAMS | {"tree_method": "approx"}, frame),
    "of gblinear": ({"booster": "gblinear", "nthread": 1}, lambda: xgb.DMatrix(NUMBERS, Y)),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_routed_train_gives_the_model_and_log_of_xgboost(case):
    params, make, keywords = TAKEN[case]

    def call():
        rows = make()
        evals = [(rows, "train"), (make(), "other")]
        log = {}
        booster = xgb.train(params, rows, evals=evals, evals_result=log, **keywords)
        return booster, pd.DataFrame(log).stack().explode().astype(float)

    (ours, our_log), (theirs, their_log) = both(call)
    assert grew(ours)
    assert report(theirs) is None
    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)
    np.testing.assert_allclose(ours.predict(make()), theirs.predict(make()), atol=1e-3)
    pd.testing.assert_series_equal(our_log, their_log, rtol=1e-3)


@pytest.mark.parametrize("reason", LEFT)
@pytest.mark.filterwarnings("ignore:.*`booster=gblinear` is deprecated")
def test_other_calls_go_to_xgboost_untouched_and_say_why_once(reason, caplog):
    params, make = LEFT[reason]
    ours, theirs = both(lambda: [xgb.train(params, make(), 3) for _ in range(2)][0])  # noqa: RUF015
    assert ours.save_raw() == theirs.save_raw()
    assert reason in report(ours).reasons[0]
    assert [reason in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"nfold": 4, "stratified": True, "metrics": ["auc"], "seed": 3},
        {"num_boost_round": 60, "early_stopping_rounds": 2, "shuffle": False},
    ],
)
def test_a_routed_cv_gives_the_table_of_xgboost(keywords, caplog):
    ours, theirs = both(lambda: xgb.cv(PARAMS, xgb.DMatrix(NUMBERS, Y), **keywords))
    assert caplog.messages == ["aliquot grows the trees of xgb.cv"]
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda: xgb.train(PARAMS, NUMBERS),
        lambda: xgb.train(PARAMS, frame(), rounds=3),
        lambda: xgb.train(PARAMS, xgb.DMatrix(NUMBERS, Y + 2)),
        lambda: xgb.train(PARAMS, frame(), evals=[(xgb.DMatrix(NUMBERS, Y), "narrow")]),
        lambda: xgb.train(PARAMS | {"objective": "unknown"}, frame()),
        lambda: xgb.train(PARAMS, frame(), early_stopping_rounds=1),
        lambda: xgb.cv(PARAMS, frame(), folds=3),
    ],
)
def test_refusals_are_those_of_xgboost(call):
    with pytest.raises((TypeError, ValueError, AttributeError)) as stock:
        call()
    with enable(), pytest.raises(stock.type):
        call()


def is_routed(train=xgb.train):
    """The default is a name for `train` that is older than any `enable`."""
    return report(train(PARAMS, frame(), 1)) is not None


def test_blocks_nest_and_disable_undoes_all():
    fit = xgb.XGBRegressor(n_estimators=1).fit
    with enable():
        with enable():
            assert is_routed()
        assert is_routed()
        assert grew(fit(NUMBERS, Y))
    assert not is_routed()
    assert report(fit(NUMBERS, Y)) is None
    enable(), enable(), disable()
    assert not is_routed()


@pytest.mark.parametrize("comes_first", [True, False])
def test_another_librarys_wrapper_works_with_enable_and_outlasts_it(monkeypatch, comes_first):
    stock = xgb.train
    heard = []

    @functools.wraps(stock)
    def logged(*arguments, **keywords):
        heard.append(keywords)
        return stock(*arguments, **keywords)

    if comes_first:
        monkeypatch.setattr(xgb, "train", logged)
    with enable():
        monkeypatch.setattr(xgb, "train", logged)
        assert is_routed(xgb.train)
    assert not is_routed(xgb.train)
    assert len(heard) == 2


def test_a_call_that_is_left_alone_is_an_error_when_strict():
    with aliquot.enable(strict=True):
        assert is_routed()
        with pytest.raises(aliquot.AliquotError, match="leave fit alone, because of approx"):
            xgb.XGBRegressor(tree_method="approx").fit(NUMBERS, Y)


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, 1), (2, 2)])
def test_a_workers_share_of_the_cores_holds_unless_the_model_asks_for_more(
    monkeypatch, n_jobs, threads
):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "4")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    counts = set()

    def objective(labels, margins):
        counts.add(aliquot.hosts.thread_count())
        return margins - labels, np.ones(len(labels))

    with enable():
        xgb.XGBRegressor(n_estimators=2, n_jobs=n_jobs, objective=objective).fit(NUMBERS, Y)
    assert counts == {threads}


class OneBatch(xgb.DataIter):
    def next(self, input_data):
        self.n_given += 1
        if self.n_given == 1:
            input_data(data=NUMBERS, label=Y)
        return self.n_given == 1

    def reset(self):
        self.n_given = 0


@pytest.mark.filterwarnings("ignore:.*ExtMemQuantileDMatrix")
@pytest.mark.parametrize("role", ["training", "evaluation"])
def test_a_matrix_in_external_memory_is_left_to_xgboost(tmp_path, role):
    batches = OneBatch(cache_prefix=str(tmp_path / "pages"))
    batches.reset()
    paged = xgb.DMatrix(batches)
    rows = paged if role == "training" else xgb.DMatrix(NUMBERS, Y)
    ours, stock = both(lambda: xgb.train(PARAMS, rows, 2, evals=[(paged, "v")], verbose_eval=False))
    assert "in external memory" in str(report(ours))
    assert ours.get_dump() == stock.get_dump()


def test_a_binned_evaluation_set_of_a_plain_matrix_is_scored_as_its_values_are():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    rows = xgb.DMatrix(x[:2000], x[:2000, 0])
    evals = [
        (xgb.QuantileDMatrix(x[2000:], x[2000:, 0], ref=rows), "binned"),
        (xgb.DMatrix(x[2000:], x[2000:, 0]), "plain"),
    ]
    log = {}
    with enable():
        xgb.train({}, rows, 1)  # the cuts that this finds must not be kept
        booster = xgb.train({}, rows, evals=evals, evals_result=log, verbose_eval=False)
    assert report(booster).grower == "aliquot"
    assert log["binned"] == log["plain"]


BOUNDS = {"label_lower_bound": WEIGHT, "label_upper_bound": WEIGHT + Y}
AFT = {"objective": "survival:aft", "aft_loss_distribution": "extreme"}


@pytest.mark.parametrize(
    "params",
    [
        AFT | {"aft_loss_distribution_scale": 1.7},
        AFT | {"aft_loss_distribution_scale": 1.7, "eval_metric": "aft-nloglik"},
        {"eval_metric": "mphe", "huber_slope": 0.2},
        {"objective": "reg:pseudohubererror", "huber_slope": 3},
        {"eval_metric": "quantile", "quantile_alpha": 0.2},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        {"eval_metric": "ndcg@5", "ndcg_exp_gain": False},
    ],
    ids=str,
)
def test_a_metric_is_given_its_parameters_as_in_xgboost(params):
    def scores():
        rows = xgb.QuantileDMatrix(NUMBERS, Y * WEIGHT, **BOUNDS)
        log = {}
        xgb.train(params | {"max_depth": 2}, rows, 2, evals=[(rows, "v")], evals_result=log)
        return [*log["v"].values()]

    np.testing.assert_allclose(*both(scores), rtol=1e-4)


def test_fit_goes_on_from_a_model_whose_categories_had_another_order():
    names = X.select_dtypes("category").columns
    turned = X.assign(**{n: X[n].cat.reorder_categories(X[n].cat.categories[::-1]) for n in names})
    estimator = functools.partial(xgb.XGBRegressor, enable_categorical=True, n_estimators=2)
    with enable():
        first = estimator().fit(X, Y).get_booster()
        models = [estimator().fit(x, Y, xgb_model=first).get_booster() for x in (X, turned)]
    assert report(models[1]).grower == "aliquot"
    assert models[0].get_dump() == models[1].get_dump()


@pytest.mark.parametrize("density", [1, 0.5, 0.1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_small_table_gives_xgboosts_model_by_every_route(density, is_weighted):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random(4000, 5, density, "csr", rng=rng)
    y = np.sin(9 * x.sum(axis=1).A1)
    weight = rng.uniform(0.5, 2, len(y)) if is_weighted else None
    params = {"max_depth": 2}
    stock = xgb.train(params, xgb.DMatrix(x, y, weight=weight), 3).inplace_predict(x)
    for model in (
        aliquot_xgboost.train(params, xgb.DMatrix(x, y, weight=weight), 3),
        aliquot_xgboost.train(params, x, y, 3, weight=weight),
    ):
        np.testing.assert_allclose(model.inplace_predict(x), stock, atol=1e-4)
