from pathlib import Path

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
for name in "history/january", "history/february", "recent/march", "new/april":
    town, price = rng.choice(["Oslo", "Kraków", "Lima"], 100_000), rng.gamma(2, 20, 100_000)
    odds = price / 30 - 2 + (town == "Lima") + rng.logistic(size=100_000)
    orders = {"town": town, "price": price, "items": rng.integers(1, 9, 100_000)}
    Path(name).parent.mkdir(exist_ok=True)
    pd.DataFrame(orders | {"fate": np.where(odds > 0, "returned", "kept")}).to_parquet(
        f"{name}.parquet"
    )

import optuna

import aliquot_xgboost

history = aliquot_xgboost.prepare("history/", label="fate")
recent = aliquot_xgboost.prepare("recent/", ref=history)
fixed = {"objective": "binary:logistic"}


def loss(trial):
    params = {
        "max_depth": trial.suggest_int("max_depth", 2, 6),
        "eta": trial.suggest_float("eta", 0.1, 0.5, log=True),
    }
    model = aliquot_xgboost.train(
        fixed | params,
        history,
        evals=[(recent, "recent")],
        early_stopping_rounds=5,
        verbose_eval=False,
    )
    trial.set_user_attr("rounds", model.best_iteration + 1)
    return model.best_score


study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(loss, n_trials=5)

rounds = study.best_trial.user_attrs["rounds"]
final = aliquot_xgboost.train(fixed | study.best_params, history, num_boost_round=rounds)
final.save_model("orders.ubj")

import subprocess
import sys

program = """
import aliquot_xgboost

fates = aliquot_xgboost.predict("orders.ubj", "new/", labels=True)
print(len(fates), *sorted(set(fates)))
"""
print(subprocess.check_output([sys.executable, "-c", program], text=True))

orders = pd.read_parquet("history/").astype({"town": "category"})
features, fate = orders.drop(columns="fate"), orders["fate"]

model = aliquot_xgboost.XGBClassifier(max_depth=3, enable_categorical=True).fit(features, fate)
print(*model.classes_)
plain = model.to_stock()  # XGBoost's own class, whose pickle opens without aliquot

import xgboost as xgb

with aliquot_xgboost.enable():
    model = xgb.XGBClassifier(enable_categorical=True).fit(features, fate == "returned")

table = aliquot_xgboost.cv(fixed, history, nfold=5, stratified=True, early_stopping_rounds=5)
print(*table.columns)
