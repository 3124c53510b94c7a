"""A source as XGBoost's input: features, categories, targets, cuts and `matrix`."""
