"""Sixty trials of Optuna, with pruning and early stopping."""

import sys

import optuna
import pandas as pd
import xgboost as xgb
from optuna_integration import XGBoostPruningCallback

table = pd.read_parquet(sys.argv[1]).sample(frac=1, random_state=0)
training, validation = (
    xgb.DMatrix(rows.drop(columns="label"), rows["label"], enable_categorical=True)
    for rows in (table.iloc[len(table) // 5 :], table.iloc[: len(table) // 5])
)


def loss(trial):
    params = {
        "objective": "binary:logistic",
        "max_depth": trial.suggest_int("max_depth", 3, 10),
        "eta": trial.suggest_float("eta", 0.02, 0.3, log=True),
        "lambda": trial.suggest_float("lambda", 0.1, 30, log=True),
        "subsample": trial.suggest_float("subsample", 0.6, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.5, 1),
    }
    options = {"evals": [(validation, "v")], "early_stopping_rounds": 30, "verbose_eval": False}
    pruning = XGBoostPruningCallback(trial, "v-logloss")
    return xgb.train(params, training, 1000, callbacks=[pruning], **options).best_score


sampler = optuna.samplers.RandomSampler(seed=0)  # so both sides try the same parameters
study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(n_warmup_steps=50))
study.optimize(loss, n_trials=60)
print(f"{study.best_value:.4f}")
