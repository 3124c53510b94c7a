"""Small training problems for every built-in objective, and views of what a model saw."""

import json

import numpy as np
import pandas as pd
import xgboost as xgb

from aliquot_xgboost import report

VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])

WITH_GRADIENTS = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {"huber_slope": 2},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.9]},
    "reg:gamma": {},
    "reg:tweedie": {"tweedie_variance_power": 1.3},
    "count:poisson": {},
    "reg:logistic": {},
    "binary:logistic": {"scale_pos_weight": 3},
    "binary:logitraw": {},
    "binary:hinge": {},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
}
if VERSION >= (3, 3):
    WITH_GRADIENTS["reg:expectileerror"] = {"expectile_alpha": [0.2, 0.9]}
if VERSION >= (3, 5):
    WITH_GRADIENTS |= {"reg:normal": {}, "reg:squaredlog1perror": {}}
RANKING = ["rank:ndcg", "rank:pairwise", "rank:map"]


def problem(objective="binary:logistic", n=600, seed=0):
    """Return parameters, features, and the keywords of a matrix."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5)).astype(np.float32)
    signal = x[:, 0] + x[:, 1] * x[:, 2] / 2 + rng.normal(size=n) / 2
    info = {"label": np.exp(signal / 2)}
    if objective.startswith(("binary", "rank", "reg:logistic")):
        info["label"] = 1.0 * (signal > 0.3)
    if objective.startswith(("multi", "count")):
        info["label"] = np.digitize(signal, [-0.5, 0.8])
    if objective in RANKING:
        info["qid"] = np.arange(n) // 10
    if objective == "survival:aft":
        info = {"label_lower_bound": info["label"], "label_upper_bound": info["label"] + 1}
    return {"objective": objective, "max_depth": 3, **WITH_GRADIENTS.get(objective, {})}, x, info


def root_covers(booster):
    return np.array([json.loads(t)["cover"] for t in booster.get_dump("", True, "json")])


def squared_error(margin, matrix):
    return margin - matrix.get_label().reshape(margin.shape), np.ones_like(margin)


TOWNS = "Zurich", "Krakow", "Tokyo", "Oslo", "Lodz", "Bath"
NATIVE_TOWNS = "Zürich", "Kraków", "東京", "Oslo", "Łódź", "Bath"


def shop(n=1500, seed=0, towns=TOWNS):
    """Return a frame of text and numbers with gaps, and a label of 0 and 1.

    Its numbers have few values, so XGBoost's cuts are aliquot's, and so are its shallow trees.
    """
    rng = np.random.default_rng(seed)
    town = rng.choice(towns, n)
    price = rng.integers(1, 40, n) * 1.0
    age = rng.integers(18, 70, n)
    odds = price / 10 - age / 25 + 2 * np.isin(town, towns[2:4]) + rng.logistic(size=n)
    price[rng.random(n) < 0.1] = np.nan
    frame = pd.DataFrame({"town": pd.Categorical(town), "price": price, "age": age})
    return frame, 1 * (odds > 0.8)


def grew(model):
    """Whether aliquot grew all its trees."""
    return not any("XGBoost" in reason for reason in report(model).reasons)
