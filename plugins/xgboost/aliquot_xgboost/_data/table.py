"""What boosting needs of some rows, whether they come from a source or from a `DMatrix`."""

from typing import Protocol

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import BinnedMatrix, Cuts, Shard
from aliquot_xgboost._data.targets import Targets
from aliquot_xgboost._host import Settings

SPARSE_DENSITY = 0.25
"""A sparse matrix that stores this fraction of its cells, or more, is binned as a dense one."""


class Table(Protocol):
    """A training set or an evaluation set."""

    @property
    def targets(self) -> Targets:
        """The labels, weights, queries and base margins."""

    @property
    def placeholder(self) -> xgb.DMatrix:
        """A matrix of one row, which tells a booster of the columns and of the labels' shape."""

    @property
    def loop_matrix(self) -> xgb.DMatrix:
        """What XGBoost's loop holds while aliquot grows the trees: the user's, or a placeholder."""

    @property
    def shard(self) -> Shard:
        """The place of a training set's rows among those of all the workers."""

    @property
    def feature_weights(self) -> NDArray[np.float32] | None:
        """The weights by which columns are sampled, if there are any."""

    @property
    def cuts(self) -> Cuts:
        """The cuts of a training set."""

    def binned(self, training: "Table") -> BinnedMatrix:
        """Return the rows on the cuts of a training set, which may be this one."""

    def margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        """Return what a booster predicts for the rows, with their base margins."""

    def intercept(self, settings: Settings) -> str:
        """Return XGBoost's `base_score` for the targets, which it checks."""

    def reread_targets(self) -> bool:
        """Take in the user's changes to labels or weights, and return whether there were any."""

    def reread_base_margin(self) -> bool:
        """Take in the user's changes to the base margins, and return whether there were any."""

    def targets_matrix(self) -> xgb.DMatrix:
        """Return the matrix that a custom objective or metric is given. It may have no features."""

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        """Return the rows for XGBoost to train on, or to score beside the training matrix `ref`."""
