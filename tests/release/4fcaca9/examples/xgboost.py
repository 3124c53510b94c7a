import numpy as np
import xgboost as xgb

import aliquot
import aliquot_xgboost

rng = np.random.default_rng(0)
table = {"size": rng.lognormal(size=5000), "city": rng.choice(["Oslo", "Lima"], 5000)}
table["price"] = table["size"] * np.where(table["city"] == "Oslo", 3, 1)

dtrain = aliquot_xgboost.matrix(table, "price")  # any source: a folder of Parquet, say
dvalid = aliquot_xgboost.matrix(table, "price", ref=dtrain)
booster = xgb.train({}, dtrain, 10, evals=[(dvalid, "valid")], verbose_eval=False)
print(type(dtrain).__name__, dtrain.feature_names, dtrain.feature_types)

sketch = aliquot.sketch(table, ["size"])  # or one that was stored, or merged
fold = aliquot_xgboost.matrix(table, "price", cuts=sketch)
banded = aliquot_xgboost.matrix(table, "price", cuts={"size": [0.5, 1, 2]})
