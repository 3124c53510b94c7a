"""`train`: boosting on aliquot's own trees, on shards, or by XGBoost on all the rows."""
