import numpy as np
import xgboost as xgb

import aliquot_xgboost

rng = np.random.default_rng(0)
x = rng.normal(size=(20_000, 10))
y = x[:, 0] + rng.normal(size=20_000) > 0

callback = aliquot_xgboost.Subsample("mvs", rate=0.2)
booster = xgb.train({"objective": "binary:logistic"}, xgb.DMatrix(x, y), 20, callbacks=[callback])
print(len(callback.used()), "rows used in the last round,", len(callback.left_out()), "left out")
