"""`train` and `cv`: XGBoost runs the loop, and aliquot grows the trees."""
