"""A model that aliquot is growing: its trees so far, and every row's margins."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._trees import Boosting, Objective, RowSampling
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet, Evaluator
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._boosting.params import objective_options, tree_params
from aliquot_xgboost._callback.feed import Feed, RoundRequest
from aliquot_xgboost._data.table import Table
from aliquot_xgboost._data.targets import on_host

_ALL_ROWS = "a sample would save too little, or add too much noise"
_SAMPLED = "a sample adds little noise"
_GROUPED = "sampling rows would split groups"
_EXACT = "the exact search uses all the rows"
_ASKED = "a rate or a sampler chose the rows"


class GrowerOptions(NamedTuple):
    """What the grower is told beside XGBoost's parameters."""

    objective: Any = None
    """A custom objective."""
    is_exact: bool = False
    seed: int | None = None
    """By default it is the booster's."""


class BoostingState:
    """It starts from the booster's model, and the booster lags behind until `model` is loaded."""

    def __init__(
        self,
        booster: xgb.Booster,
        settings: _host.Settings,
        table: Table,
        evals: Sequence[EvalSet],
        options: GrowerOptions,
    ) -> None:
        self._booster = booster
        self._table = table
        self._evals = evals
        self._options = options
        first_round = booster.num_boosted_rounds()
        # XGBoost checks the labels, finds the intercept, and notes the categories in its model.
        intercept = None if options.objective else table.intercept(settings)
        with _host.on_one_thread(booster, settings.threads):
            if not first_round:
                _host.boost_nothing(booster, table.placeholder)
            self.model = ModelDocument(booster)
            self.model.keep_rounds(first_round)
            if not first_round:
                if intercept and settings.fits_intercept:
                    self.model.set_intercept(intercept)
                self.model.load_into(booster)
            intercepts = _host.training_margins(booster, table.placeholder).reshape(1, -1)
        margins_of = partial(_starting_margins, booster, first_round, intercepts)
        seed = settings.seed if options.seed is None else options.seed
        self._boosting = Boosting(table.binned(table), margins_of(table), seed)
        self._eval_margins = [
            self._boosting.margins
            if each.table is table
            else self._boosting.follow(each.table.binned(table), margins_of(each.table))
            for each in evals
        ]
        self._settings: _host.Settings | None = None
        self._evaluator: Evaluator | None = None
        self.configure(settings)

    def configure(self, settings: _host.Settings) -> None:
        """Take in the booster's parameters, which a callback may have changed."""
        before = self._settings
        self._settings = settings
        self._boosting.set_params(tree_params(settings, self._options.is_exact))
        if before is None or before.objective_key != settings.objective_key:
            self._set_objective()
        if before is not None and before.metrics != settings.metrics:
            self._evaluator = None

    def reread_targets(self) -> None:
        """Take in what a callback has changed on the user's matrices."""
        if self._table.reread_targets():
            self._table.targets.check_rows(self._table.binned(self._table).n_rows)
            self._set_objective()
        if any([each.table.reread_targets() for each in self._evals]):  # noqa: C419
            self._evaluator = None

    def add_round(self, feed: Feed | None) -> tuple[float, str]:
        """Return the fraction of the rows that the round's splits were searched on, and why."""
        step = self.model.rounds
        objective = self._options.objective
        if objective is not None:
            self._call_objective(objective)
        reason = None
        if feed is not None:
            gradients = self._boosting.gradients
            request = RoundRequest(
                self._booster, step, objective, self._table.targets_matrix, gradients
            )
            sampling, reason = feed.draw(request), _ASKED
        elif self._options.is_exact or self._table.targets.group is not None:
            sampling, reason = RowSampling(rate=1), _EXACT if self._options.is_exact else _GROUPED
        else:
            sampling = RowSampling()
        trees = self._boosting.add_round(step, sampling)
        self.model.add_round(trees)
        share = sum(tree.share for tree in trees) / len(trees)
        return share, reason or (_SAMPLED if any(tree.is_sampled for tree in trees) else _ALL_ROWS)

    def evaluate(self, iteration: int, custom_metric: Any, output_margin: bool) -> str:
        if self._evaluator is None:
            self._booster.eval_set([])  # XGBoost adds the default metric now
            if self._evals:
                self._settings = _host.Settings.of(self._booster)
            assert self._settings is not None
            scorer = partial(self.model.without_trees, self._booster)
            self._evaluator = Evaluator(self._settings, self._evals, self._eval_margins, scorer)
        return self._evaluator.evaluate(iteration, custom_metric, output_margin)

    def _set_objective(self) -> None:
        self._evaluator = None
        settings = self._settings
        if self._options.objective is None and settings is not None:
            labels = self._table.targets.labels
            options = objective_options(settings)
            objective = Objective.of(settings.objective, options, self._boosting.margins, labels)
            self._boosting.set_objective(objective)

    def _call_objective(self, objective: Any) -> None:
        margins = self._boosting.margins[:, : len(self._table.targets.label)].T
        given = np.array(margins[:, 0] if margins.shape[1] == 1 else margins, order="C")
        grad, hess = map(on_host, objective(given, self._table.targets_matrix()))
        if not grad.size == hess.size == margins.size:
            raise aliquot.InvalidValueError(
                f"obj gave {grad.shape} and {hess.shape} for margins of {given.shape}"
            )
        self._boosting.set_gradients(grad.reshape(margins.shape), hess.reshape(margins.shape))


def _starting_margins(
    booster: xgb.Booster, n_rounds: int, intercepts: NDArray[np.float32], table: Table
) -> NDArray[np.float32]:
    """Return a table's margins as `(rows, outputs)`. Its features are read only if need be."""
    shape = len(table.targets.label), intercepts.shape[1]
    if not shape[0] or (not n_rounds and table.targets.base_margin is None):
        return np.broadcast_to(intercepts, shape)
    return table.margins(booster).reshape(shape)
