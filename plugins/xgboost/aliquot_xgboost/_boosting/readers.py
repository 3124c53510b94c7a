"""Serving callbacks that read the model while it grows.

A booster takes trees only by loading a whole model, so reading it every round takes quadratic time.
Predictions and metrics therefore come from margins that the grower keeps. For the other kinds of
reading, the time that loads cost is estimated, and XGBoost takes over where it is faster.
"""

from typing import Any
from weakref import WeakSet

import xgboost as xgb

from aliquot_xgboost._boosting import support
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._data.dmatrix import MatrixTable
from aliquot_xgboost._data.table import Table

_MAX_FOLLOWED = 16  # a callback may make new matrices without end

# These are microseconds on two cores. They are constants, so that no model depends on a clock.
_LOAD_COST = 700
_LOAD_COST_PER_TREE = 20
_LOAD_COST_PER_NODE = 0.05
_SAVING_PER_TREE = 300
_SAVING_PER_VALUE = 0.001
_TOLERATED_LOSS = 20_000


class KnownMatrices:
    """The matrices whose margins the grower keeps: the call's, and any that are read again."""

    def __init__(self, training: Table, evals: list[EvalSet], max_bin: int) -> None:
        self._training = training
        self._max_bin = max_bin
        tables = [training, *(each.table for each in evals)]
        self._tables = {each.loop_matrix: each for each in tables if isinstance(each, MatrixTable)}
        self._seen: WeakSet[xgb.DMatrix] = WeakSet()

    def table_of(self, matrix: Any) -> Table | None:
        """Return the table of a matrix whose margins are kept, or else `None`."""
        return self._tables.get(matrix) if isinstance(matrix, xgb.DMatrix) else None

    def admit(self, matrix: Any) -> Table | None:
        """Return a new table for a matrix that is read a second time, if that can be followed."""
        if support.reason_in_evaluation_set(matrix, self._training.placeholder, "") is not None:
            return None
        is_new = matrix not in self._seen
        self._seen.add(matrix)
        if is_new or len(self._tables) >= _MAX_FOLLOWED or not matrix.num_row():
            return None
        self._tables[matrix] = MatrixTable(matrix, self._max_bin, is_shared=False)
        return self._tables[matrix]


class LoadAccount:
    """Estimates how much more the recent loads have cost than aliquot's trees have saved."""

    def __init__(self) -> None:
        self._loss = 0.0

    @property
    def is_overdrawn(self) -> bool:
        return self._loss > _TOLERATED_LOSS

    def add_load(self, model: ModelDocument) -> None:
        self._loss += _LOAD_COST + _LOAD_COST_PER_TREE * model.n_trees
        self._loss += _LOAD_COST_PER_NODE * model.n_nodes

    def add_trees(self, n_trees: int, n_values: int) -> None:
        saving = n_trees * (_SAVING_PER_TREE + _SAVING_PER_VALUE * n_values)
        self._loss = max(self._loss - saving, 0)
