"""The parameters of a tree."""

from aliquot._jit.structs import Float32, Struct, struct

MIN_GAIN = 1e-6
"""XGBoost makes no split that gains less than this, whatever `min_split_loss` is."""


@struct
class TreeParams(Struct):
    """XGBoost's parameters of the same names, and a few of our own. The caller has checked them."""

    learning_rate: Float32
    max_depth: int
    """0 means that there is no limit, as it does for `max_leaves` and `max_delta_step`."""
    max_leaves: int
    is_lossguide: bool
    """Whether the node with the greatest gain is split next, and not the shallowest."""
    min_child_weight: Float32
    min_split_loss: Float32
    reg_lambda: Float32
    reg_alpha: Float32
    max_delta_step: Float32
    subsample: Float32
    colsample_bytree: Float32
    colsample_bylevel: Float32
    colsample_bynode: Float32
    max_cat_to_onehot: int
    max_cat_threshold: int
    sorts_by_leaf_weight: bool
    """Whether categories are sorted by their weights as leaves, or by gradient over hessian."""
    min_weighed_hessian: Float32
    """A root or a category with a smaller sum of hessians has a weight of 0."""
    is_exact: bool
    """Whether every bin of every column is searched, in place of the two-stage search."""
