"""FLAML's XGBoost learner, for twenty seconds."""

import sys
from pathlib import Path

import pandas as pd
from flaml import AutoML

x = pd.read_parquet(sys.argv[1])
y = x.pop("label")
search = AutoML(estimator_list=["xgboost"], metric="log_loss", seed=0, verbose=0)
search.fit(x, y, task="classification", time_budget=20, log_file_name="trials", log_type="all")
n_trials = Path("trials").read_text().count('"validation_loss"')
print(f"{search.best_loss:.4f}, {n_trials} trials")
