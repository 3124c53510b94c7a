"""AutoGluon's XGBoost learner, bagged over eight folds."""

import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

predictor = TabularPredictor("label", eval_metric="log_loss", verbosity=0).fit(
    pd.read_parquet(sys.argv[1]),
    hyperparameters={"XGB": {}},
    num_bag_folds=8,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},  # it would start Ray
    fit_weighted_ensemble=False,
)
print(f"{-predictor.leaderboard()['score_val'].max():.4f}")
