import numpy as np

import aliquot_xgboost

rng = np.random.default_rng(0)
x = rng.normal(size=(500_000, 10))
y = x[:, 0] + x[:, 1] + rng.normal(size=500_000) > 0
params = {"objective": "binary:logistic", "max_depth": 2}

booster = aliquot_xgboost.train(params, x, y, num_boost_round=40)
print(aliquot_xgboost.report(booster))
