"""`GridSearchCV` in two processes, over a pipeline with one-hot columns."""

import sys

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

x = pd.read_parquet(sys.argv[1])
y = x.pop("label")
one_hot = OneHotEncoder(handle_unknown="ignore"), [*x.select_dtypes("category")]
encoder = make_column_transformer(one_hot, remainder="passthrough")
pipeline = Pipeline([("encode", encoder), ("model", XGBClassifier(n_estimators=300))])
grid = {
    "model__max_depth": [4, 6, 8],
    "model__learning_rate": [0.03, 0.1],
    "model__subsample": [0.8, 1],
}
folds = StratifiedKFold(5, shuffle=True, random_state=0)
search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=folds, n_jobs=2).fit(x, y)
print(f"{-search.best_score_:.4f}")
