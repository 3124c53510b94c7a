"""The parameters of a tree."""

from collections.abc import Sequence

import numpy as np

from aliquot._jit.structs import Float32, Float32s, Int32s, Int64s, Struct, struct

MIN_GAIN = 1e-6
"""XGBoost makes no split that gains less than this, whatever `min_split_loss` is."""


@struct
class TreeParams(Struct):
    """XGBoost's parameters of the same names, and a few of our own. The caller has checked them."""

    learning_rate: Float32
    max_depth: int
    """The greatest depth. Here, and in `max_leaves` and `max_delta_step`, 0 means no limit."""
    max_leaves: int
    is_lossguide: bool
    """Whether the node with the greatest gain is split next, and not the shallowest."""
    min_child_weight: Float32
    min_split_loss: Float32
    reg_lambda: Float32
    reg_alpha: Float32
    max_delta_step: Float32
    gain_alpha: Float32
    """The L1 penalty that gains count. It is `reg_alpha`, or 0 where XGBoost leaves that out."""
    subsample: Float32
    is_gradient_based: bool
    """Whether `subsample` draws rows by the size of their gradients, and not uniformly."""
    colsample_bytree: Float32
    colsample_bylevel: Float32
    colsample_bynode: Float32
    feature_weights: Float32s
    """Each column's weight in the `colsample` draws, or `None` if all weigh the same."""
    directions: Int32s
    """Each column's monotone constraint: 1, -1 or 0. It is `None` if there is no constraint."""
    interactions: Int64s
    """`[column, word]`: a bit for each set of `interaction_constraints` that has the column."""
    interaction_words: int
    max_cat_to_onehot: int
    max_cat_threshold: int
    sorts_by_leaf_weight: bool
    """Whether categories are sorted by their weights as leaves, or by gradient over hessian."""
    min_root_or_category_hessian: Float32
    """A root or a category with a smaller sum of hessians has a weight of 0."""
    min_output_hessian: Float32
    """An output of any node whose sum of hessians is below this has a weight of 0."""
    is_exact: bool
    """Whether every bin of every column is searched, in place of the two-stage search."""

    def constrain_directions(self, directions: Sequence[int], n_columns: int) -> None:
        """Set `monotone_constraints`, which may leave out the last columns."""
        padded = np.zeros(n_columns, np.int32)
        padded[: len(directions)] = np.sign(directions)
        self.directions = padded if padded.any() else None

    def constrain_interactions(self, sets: Sequence[Sequence[int]], n_columns: int) -> None:
        """Set `interaction_constraints`. A column that no set has is a set by itself."""
        self.interaction_words = len(sets) // 64 + 1
        bits = np.zeros((n_columns, self.interaction_words), np.uint64)
        for number, columns in enumerate(sets):
            members = [column for column in columns if 0 <= column < n_columns]
            bits[members, number // 64] |= np.uint64(1 << number % 64)
        self.interactions = bits.view(np.int64)
