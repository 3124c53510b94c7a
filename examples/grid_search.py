"""A grid search that knows nothing of aliquot. Time it both ways:

    python examples/grid_search.py
    aliquot run examples/grid_search.py

It predicts which of some made-up orders come back. An argument gives their number.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier


def make_orders(n_rows):
    rng = np.random.default_rng(0)
    orders = pd.DataFrame(rng.normal(size=(n_rows, 20))).add_prefix("measure_")
    orders["town"] = rng.zipf(1.3, n_rows) % 40
    orders["shop"] = rng.integers(12, size=n_rows)
    odds = orders["measure_0"] * orders["measure_1"] + np.sin(orders["town"]) - orders["shop"] / 9
    return orders, odds + rng.logistic(size=n_rows) > 0


orders, came_back = make_orders(int(sys.argv[1]) if sys.argv[1:] else 200_000)
encoder = make_column_transformer((OneHotEncoder(), ["town", "shop"]), remainder="passthrough")
encoder.set_params(onehotencoder__handle_unknown="ignore")
pipeline = Pipeline([("encode", encoder), ("model", XGBClassifier(n_estimators=200))])
grid = {"model__max_depth": [4, 6, 8], "model__learning_rate": [0.05, 0.1]}
search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, n_jobs=2)
search.fit(orders, came_back)
print(f"log loss {-search.best_score_:.4f} with {search.best_params_}")
