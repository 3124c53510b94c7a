"""Keeping an index good as its table changes: `update_index` and `retrain`."""
