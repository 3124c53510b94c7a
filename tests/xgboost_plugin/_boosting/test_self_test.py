"""The installed XGBoost stands in for one that is newer than our tests."""

import uuid

import pytest
import xgboost as xgb

from aliquot._jit.cache import cache_folders
from aliquot_xgboost import _host, report, train
from aliquot_xgboost._boosting import self_test, tree_format
from boosting_data import RANKING, WITH_GRADIENTS, problem


def answers():
    return {path for folder in cache_folders() for path in folder.glob("*.self-test")}


@pytest.fixture(autouse=True)
def newer_xgboost(monkeypatch):
    monkeypatch.setattr(_host, "GROWS_AS_TESTED", False)
    monkeypatch.setattr(xgb, "__version__", f"9.0.0+{uuid.uuid4()}")
    before = answers()
    yield
    for path in answers() - before:
        path.unlink()


def trained(objective, **more):
    params, x, info = problem(objective)
    return report(train(params | more, xgb.DMatrix(x, **info), 2))


@pytest.mark.slow
@pytest.mark.parametrize("objective", [*WITH_GRADIENTS, *RANKING, "survival:cox", "survival:aft"])
def test_an_xgboost_that_grows_the_same_trees_keeps_the_fast_path(objective):
    assert trained(objective).grower == "aliquot"


@pytest.mark.parametrize(
    "params",
    [
        {"monotone_constraints": "(1)", "interaction_constraints": "[[0, 1]]"},
        {"multi_strategy": "multi_output_tree"},
        {"grow_policy": "lossguide", "max_leaves": 50, "num_parallel_tree": 9, "max_delta_step": 2},
    ],
    ids=str,
)
def test_so_do_its_other_kinds_of_tree(params):
    assert trained("multi:softprob", **params).grower == "aliquot"


def test_a_changed_formula_leaves_only_its_own_objective_to_xgboost(monkeypatch):
    monkeypatch.setattr(_host, "BOUNDS_STEPS", not _host.BOUNDS_STEPS)
    assert "self-test" in trained("count:poisson").reasons[0]
    assert trained("binary:logistic").grower == "aliquot"


def test_a_changed_rule_for_trees_is_caught(monkeypatch):
    monkeypatch.setattr(_host, "LIMITED_GAIN_HAS_ALPHA", not _host.LIMITED_GAIN_HAS_ALPHA)
    assert trained("reg:squarederror", max_delta_step=1).grower == "xgboost"


def test_a_changed_format_of_models_is_caught(monkeypatch):
    monkeypatch.setattr(tree_format, "_tree_param", lambda *shape: b"")
    assert trained("binary:logistic").grower == "xgboost"


def test_the_answer_outlives_the_process_and_serves_a_whole_search(monkeypatch):
    before = answers()
    for eta in 0.1, 0.2:
        trained("binary:logistic", eta=eta, max_depth=int(20 * eta), scale_pos_weight=eta, seed=3)
    assert len(answers() - before) == 1
    self_test._remembered.cache_clear()
    monkeypatch.setattr(self_test, "_agrees", lambda params: False)
    assert trained("binary:logistic").grower == "aliquot"
