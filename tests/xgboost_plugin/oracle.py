"""Training by the exact search, and holding the model to XGBoost's."""

import functools
import re

import numpy as np
import pandas as pd
import xgboost as xgb

import aliquot_xgboost
from aliquot_xgboost import report, train

SAME_CUTS = {"sketcher": "exact"}
matrix = functools.partial(aliquot_xgboost.matrix, **SAME_CUTS)


def grown(params, data, *arguments, **options):
    """Train by the exact search, on the cuts that `matrix` gives XGBoost here."""
    options |= {} if isinstance(data, aliquot_xgboost.Prepared | xgb.DMatrix) else SAME_CUTS
    booster = train(params | {"split_search": "exact"}, data, *arguments, **options)
    assert type(booster) is xgb.Booster
    assert report(booster).grower == "aliquot"
    return booster


def assert_same_model(ours, theirs, rows):
    margins = (b.predict(rows, output_margin=True) for b in (ours, theirs))
    np.testing.assert_allclose(*margins, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(*map(total_gain_and_cover, (ours, theirs)), rtol=1e-3)


def total_gain_and_cover(booster):
    """XGBoost makes a split of no gain if float32 rounds it up. Such splits are not counted."""
    splits = np.array(
        re.findall(r"gain=(.+),cover=(.+)", "".join(booster.get_dump("", True))), "f8"
    )
    gain, cover = splits.reshape(-1, 2).T
    return gain.sum(), cover[gain > 1e-6 * cover].sum()


def mixed(n=3000, seed=0):
    """Return numbers and categories, both with gaps, and a label."""
    rng = np.random.default_rng(seed)
    codes = {
        name: rng.integers(-1, k, n) for name, k in {"few": 3, "more": 20, "many": 300}.items()
    }
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    y = frame.a * frame.b + sum(np.sin(c * 3) for c in codes.values()) + rng.normal(size=n) / 3
    frame = frame.mask(rng.random((n, 3)) < [0.2, 0.1, 0])
    for name, values in codes.items():
        names = [f"c{code:03}" for code in range(values.max() + 1)]
        frame[name] = pd.Categorical.from_codes(values, names)
    return frame, (y + frame.a.isna()).to_numpy()


def assert_grows_as_xgboost(params, rows, rounds=3, **options):
    """Both sides train on one `QuantileDMatrix`, and so on the same cuts."""
    ours = grown(params, rows, rounds, **options)
    assert_same_model(ours, xgb.train(params, rows, rounds, **options), rows)
    return ours


def binned(x, label=None, **options):
    return xgb.QuantileDMatrix(x, label, enable_categorical=True, **options)


class Calling(xgb.callback.TrainingCallback):
    def __init__(self, call):
        self.call = call

    def after_iteration(self, model, epoch, evals_log):
        self.call(model, epoch)
