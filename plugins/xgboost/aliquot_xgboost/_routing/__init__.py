"""The scikit-learn estimators, and `enable`: XGBoost's own calls, trained by aliquot."""
