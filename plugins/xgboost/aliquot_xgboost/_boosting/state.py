"""A model that aliquot is growing: its trees so far, and every row's margins."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._trees import Boosting, Labels, RankingObjective, RowSampling, objective_named
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet, Evaluator, Scorer
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._boosting.params import leaf_quantiles, objective_options, tree_params
from aliquot_xgboost._boosting.report import RoundRecord
from aliquot_xgboost._callback.feed import Feed, RoundRequest
from aliquot_xgboost._data.arrays import to_numpy
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.table import Table

# A report gives one of these as the reason for the rows that a round used.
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
    """Whether every bin of every column is searched, on all the rows."""
    seed: int | None = None
    """The seed of the grower's random choices, or `None` for the booster's own."""


class _SavedModel(NamedTuple):
    ubjson: bytearray
    feature_names: Any
    feature_types: Any


class BoostingState:
    """Grows rounds on top of a booster's model, and keeps the margins of each table up to date.

    New trees go into `model`. The booster lags behind until `load_trees` is called.
    """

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
        self._options = options
        self._start_model(settings)
        self.settings = _host.Settings.of(booster)  # they now have the intercept
        self._intercepts = _intercepts(self.model, booster, table)
        self._base_margins: dict[Table, Any] = {}

        margins = self._starting_margins(table)
        self._boosting = Boosting(table.binned(table), margins, self._shape)
        self._boosting.seed = Collective.current().first(self._seed())  # all must draw alike
        self._boosting.go_on_from(self.model.best_columns)
        self.n_values = int((table.shard.n_all_rows - table.cuts.n_missing).sum())
        """About how many values the training rows have."""
        self._margins = {table: self._boosting.margins}
        for each in evals:
            self.follow(each.table)

        self._metric_params = self.settings.unsaved_metric_params
        self._scorer: Scorer | None = None
        self._evaluators: dict[tuple[EvalSet, ...], Evaluator] = {}
        self._set_objective()
        self._set_params()

    def _start_model(self, settings: _host.Settings) -> None:
        """Set `model` to the booster's rounds so far, and `_shape` to that of the next round."""
        booster = self._booster
        first_round = booster.num_boosted_rounds()
        # Finding the intercept also has XGBoost check the labels, so it is done in any case.
        intercept = None if self._options.objective else self._table.intercept(settings)
        # A worker with no rows knows nothing of the columns, and takes another worker's model.
        own = (
            _with_blank_round(booster, self._table, settings) if self._table.shard.n_rows else None
        )
        started: _SavedModel = Collective.current().first(own)
        booster.feature_names = started.feature_names
        booster.feature_types = started.feature_types
        self.model = ModelDocument(started.ubjson)
        self._shape = self.model.last_round_shape
        self.model.keep_rounds(first_round)
        if intercept and settings.fits_intercept and not first_round:
            self.model.set_intercept(intercept)
        load_trees(self.model, booster, settings)

    def follow(self, table: Table) -> None:
        """Keep a table's margins from now on. The booster must have all the trees."""
        if table not in self._margins:
            margins = self._starting_margins(table)
            self._margins[table] = self._boosting.follow(table.binned(self._table), margins)

    def configure(self, settings: _host.Settings) -> None:
        """Take in the booster's parameters, which a callback may have changed."""
        before = self.settings
        self.settings = settings
        self._set_params()
        if before.objective_key != settings.objective_key:
            self._set_objective()
        if before.metrics != settings.metrics:
            self._forget_metrics()

    def reread_targets(self) -> None:
        """Take in what a callback has changed on the user's matrices, on any worker."""
        for table in self._margins:
            self._reread_base_margin(table)
        changed = [table for table in self._margins if table.reread_targets()]
        in_training, in_any = self._table.shard.allreduce([self._table in changed, bool(changed)])
        if in_training:
            self._table.targets.check_rows(self._table.shard.n_rows)
            self._set_objective()
            self._set_params()
        if in_any:
            self._forget_metrics()

    def add_round(self, feed: Feed | None) -> RoundRecord:
        """Grow one round. A `feed` chooses its rows, and otherwise the grower does."""
        step = self.model.rounds
        if self._options.objective is not None:
            self._call_objective(self._options.objective)
        sampling, reason = self._choose_rows(step, feed)
        trees = self._boosting.add_round(step, sampling)
        self.model.add_round(trees, self._shape.group_size)
        if reason is None:
            reason = _SAMPLED if any(tree.is_sampled for tree in trees) else _ALL_ROWS
        share = sum(tree.share for tree in trees) / len(trees)
        return RoundRecord(share, reason)

    def _choose_rows(self, step: int, feed: Feed | None) -> tuple[RowSampling, str | None]:
        """Return how a round's rows are sampled, and why, unless that is left to the grower."""
        if feed is not None:
            request = RoundRequest(
                booster=self._booster,
                step=step,
                objective=self._options.objective,
                targets=self._table.targets_matrix,
                gradients=partial(self._boosting.gradients, step),
            )
            return feed.draw(request), _ASKED
        if self._options.is_exact:
            return RowSampling(rate=1), _EXACT
        if self._table.targets.group is not None:
            return RowSampling(rate=1), _GROUPED
        return RowSampling(), None

    def evaluate(
        self, sets: Sequence[EvalSet], iteration: int, custom_metric: Any, output_margin: bool
    ) -> str:
        """Return what `Booster.eval_set` would, for tables that are followed."""
        key = tuple(sets)
        if key not in self._evaluators:
            self._booster.eval_set([])  # XGBoost adds the default metric now
            if sets:
                self.settings = _host.Settings.of(self._booster)
            scorer = self._current_scorer()
            self._evaluators[key] = Evaluator(self.settings, sets, self._margins, scorer)
        return self._evaluators[key].evaluate(iteration, custom_metric, output_margin)

    def predict(self, table: Table, **options: Any) -> NDArray[Any]:
        """Return what `Booster.predict` would, for a table that is followed."""
        self._reread_base_margin(table)
        return self._current_scorer().predict(table, **options)

    def _reread_base_margin(self, table: Table) -> None:
        """Move a table's margins by as much as a callback has moved its base margins."""
        if _host.REREADS_BASE_MARGINS and table.reread_base_margin():
            before = self._base_margins[table]
            shift = self._note_base_margin(table) - before
            self._margins[table][:, : len(shift)] += shift.T

    def _note_base_margin(self, table: Table) -> NDArray[np.float32]:
        """Remember and return a table's base margins, which are the intercepts if it has none."""
        shape = len(table.targets.label), self._intercepts.shape[1]
        own = table.targets.base_margin
        base = np.broadcast_to(self._intercepts, shape) if own is None else own.reshape(shape)
        self._base_margins[table] = base
        return base

    def _current_scorer(self) -> Scorer:
        if self._scorer is None:
            make_booster = partial(self.model.without_trees, self._booster, **self._metric_params)
            self._scorer = Scorer(self._margins, make_booster)
        return self._scorer

    def _forget_metrics(self) -> None:
        self._scorer = None
        self._evaluators.clear()

    def _set_params(self) -> None:
        params = tree_params(self.settings, self._table, self._shape, self._options.is_exact)
        self._boosting.set_params(params)
        if self._table.shard.n_workers == 1:
            self._boosting.seed = self._seed()

    def _seed(self) -> int:
        return self.settings.seed if self._options.seed is None else self._options.seed

    def _set_objective(self) -> None:
        self._forget_metrics()
        settings = self.settings
        targets = self._table.targets
        self._boosting.set_leaf_quantiles(leaf_quantiles(settings), targets.labels)
        if self._options.objective is not None:
            return
        is_interval = settings.objective == "survival:aft"
        labels = Labels(targets.bounds, targets.weight) if is_interval else targets.labels
        options = objective_options(settings)
        margins = self._boosting.margins
        objective = objective_named(settings.objective, options, margins, labels, self._table.shard)
        self._boosting.set_objective(objective)
        if isinstance(objective, RankingObjective) and objective.n_positions:
            self.model.position_biases = objective.biases

    def _starting_margins(self, table: Table) -> NDArray[np.float32]:
        """Return a table's margins as `(rows, outputs)`. Its features are read only if need be."""
        if table.targets.base_margin is not None and len(table.targets.label):
            margins = table.margins(self._booster)  # XGBoost checks their shape
            return margins.reshape(self._note_base_margin(table).shape)
        base = self._note_base_margin(table)
        if self.model.rounds and len(base):
            return table.margins(self._booster).reshape(base.shape)
        return base

    def _call_objective(self, objective: Any) -> None:
        """Give the grower a custom objective's gradients at the current margins."""
        margins = self._boosting.margins[:, : len(self._table.targets.label)].T
        given = np.array(margins[:, 0] if margins.shape[1] == 1 else margins, order="C")
        grad, hess = map(to_numpy, objective(given, self._table.targets_matrix()))
        if not grad.size == hess.size == margins.size:
            raise aliquot.InvalidValueError(
                f"obj gave {grad.shape} and {hess.shape} for margins of {given.shape}"
            )
        self._boosting.set_gradients(grad.reshape(margins.shape), hess.reshape(margins.shape))


@_host.apart_from_workers
def load_trees(model: ModelDocument, booster: xgb.Booster, settings: _host.Settings) -> None:
    """Bring a booster up to date. One worker may need that when the others do not."""
    with _host.on_one_thread(booster, settings.threads):
        model.load_into(booster)
    booster.num_boosted_rounds()  # XGBoost configures it now, and not when the others are awaited


@_host.apart_from_workers
def _with_blank_round(booster: xgb.Booster, table: Table, settings: _host.Settings) -> _SavedModel:
    """Have XGBoost add a round of trees that predict 0, and return the model.

    XGBoost thereby checks the parameters, notes the categories, and shows the shape of a round.
    """
    with _host.on_one_thread(booster, settings.threads):
        _host.boost_nothing(booster, table.placeholder)
        return _SavedModel(booster.save_raw("ubj"), booster.feature_names, booster.feature_types)


@_host.apart_from_workers
def _intercepts(model: ModelDocument, booster: xgb.Booster, table: Table) -> NDArray[Any]:
    """Return the one row of margins that a model starts from."""
    no_trees = model.without_trees(booster, nthread=1, n_jobs=1)
    one_row = _host.targets_of(table.placeholder)
    return _host.training_margins(no_trees, one_row).reshape(1, -1)
