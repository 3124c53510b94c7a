import numpy as np
import xgboost as xgb

import aliquot_xgboost

rng = np.random.default_rng(0)
x = rng.normal(size=(20_000, 10))
y = x[:, 0] + rng.normal(size=20_000) > 0
params = {"objective": "binary:logistic", "max_depth": 4}

booster = aliquot_xgboost.train(params, x, y, num_boost_round=20)  # to save time

callback = aliquot_xgboost.Subsample("mvs", rate=0.2)  # to choose which rows count
booster = xgb.train(params, xgb.DMatrix(x, y), 20, callbacks=[callback])
assert len(callback.used()) + len(callback.left_out()) == 20_000
