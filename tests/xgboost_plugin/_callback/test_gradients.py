import json

import numpy as np
import pytest
import xgboost as xgb

import aliquot
from aliquot_xgboost._callback.gradients import gradients
from aliquot_xgboost._host import Settings
from boosting_data import WITH_GRADIENTS, problem


def their_gradients(params, margin, **info):
    """Give each row a leaf of its own, whose cover is its hessian and whose weight is -g / h."""
    n = len(margin)
    sums = []
    for row in range(n):  # a stump that parts one row from the rest
        x = (np.arange(n) == row).astype(np.float32)[:, None]
        exact = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_depth": 1, "max_delta_step": 99}
        if params["objective"] == "count:poisson":
            exact["max_delta_step"] = 3
        booster = xgb.train(params | exact, xgb.DMatrix(x, base_margin=margin, **info), 1)
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
            "trees"
        ]
        sums.append([leaf_sums(tree) for tree in trees])
    return booster, *np.moveaxis(np.array(sums), 2, 0)


def leaf_sums(tree):
    if len(tree["sum_hessian"]) == 1:
        return np.nan, np.nan  # the row's gradient is like the others', so nothing was split
    return -tree["base_weights"][2] * tree["sum_hessian"][2], tree["sum_hessian"][2]


@pytest.mark.parametrize(
    ("objective", "targets"),
    [(name, 1) for name in WITH_GRADIENTS]
    + [(name, 2) for name in ("reg:squarederror", "binary:logistic", "reg:absoluteerror")],
)
def test_our_gradients_are_xgboosts(objective, targets):
    params, _, info = problem(objective, 12)
    rng = np.random.default_rng(1)
    label = np.column_stack([rng.permutation(info["label"]) for _ in range(targets)])
    outputs = params.get("num_class", 2 if "ile" in objective or "normal" in objective else targets)
    margin = rng.uniform(0, 0.9, (12, outputs))
    weight = rng.uniform(0.5, 2, 12)
    if objective in ("reg:absoluteerror", "reg:quantileerror"):
        margin += label - margin.mean()  # so that the errors have both signs
    booster, grad, hess = their_gradients(params, margin, label=label, weight=weight)
    ours = gradients(aliquot.backends.Backend(), Settings.of(booster), margin, label, weight)
    known = ~np.isnan(hess)
    assert known.mean() > 0.7
    np.testing.assert_allclose(ours[1][known], hess[known], rtol=2e-3, atol=1e-5)
    np.testing.assert_allclose(ours[0][known], grad[known], rtol=2e-3, atol=1e-5)
