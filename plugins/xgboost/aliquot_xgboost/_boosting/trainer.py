"""One booster's rounds. aliquot grows them, unless a callback makes XGBoost the better choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import xgboost as xgb

import aliquot
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import support
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._boosting.params import structure_of
from aliquot_xgboost._boosting.readers import KnownMatrices, LoadAccount
from aliquot_xgboost._boosting.report import RoundRecord, left_to_xgboost
from aliquot_xgboost._boosting.state import BoostingState, GrowerOptions, load_trees
from aliquot_xgboost._callback.feed import Feed
from aliquot_xgboost._data.table import Table

Evals = list[tuple[xgb.DMatrix, str]]


@dataclass(frozen=True, eq=False)
class Plan:
    """What one booster is trained on, and how."""

    table: Table
    evals: Sequence[EvalSet]
    options: GrowerOptions
    runs_users_code: bool = False
    """Whether a callback, an objective or a metric might change a matrix between rounds."""
    host_matrices: Callable[[], tuple[xgb.DMatrix, Evals]] | None = None
    """Builds the matrices that XGBoost would have built, where those are not the tables' own."""
    announce: Callable[[str | None], None] = lambda reason: None
    """It is told why XGBoost grows a round, or `None` if aliquot does."""

    def matrices(self) -> tuple[xgb.DMatrix, Evals]:
        """Return the training matrix and the evaluation sets, for XGBoost to train on."""
        if self.host_matrices:
            return self.host_matrices()
        training = self.table.matrix()
        return training, [(each.table.matrix(training), each.name) for each in self.evals]


class Trainer:
    """Stands between XGBoost's loop and a plain booster, which gets its trees only when needed.

    aliquot grows the rounds until there is a reason for XGBoost to take over, and XGBoost grows all
    the rounds from then on.
    """

    def __init__(self, booster: xgb.Booster, plan: Plan) -> None:
        self.booster = booster
        self.plan = plan
        self.objective = plan.options.objective
        self.first_round = booster.num_boosted_rounds()
        self.rounds: list[RoundRecord] = []
        self._settings: _host.Settings | None = None
        """The booster's settings, or `None` if they must be read again."""
        self._state: BoostingState | None = None
        self._model: ModelDocument | None = None
        """The state's model. It outlives the state, so that it can be loaded after `close`."""
        self._feed: Feed | None = None
        """The sampler's part in the next round."""
        self._lacks_trees = False
        """Whether the model has trees that the booster does not."""
        self._may_be_replaced = False
        """Whether a callback may have changed the booster's trees since the last round."""
        self._loads = LoadAccount()
        self._known: KnownMatrices | None = None
        self._reason: str | None = None
        """Why XGBoost has taken over, if it has."""
        self._matrices: tuple[xgb.DMatrix, Evals] | None = None
        """The matrices for XGBoost's rounds, once they have been built."""

    @property
    def n_rounds(self) -> int:
        return self._model.rounds if self._model else self.booster.num_boosted_rounds()

    def update(self, iteration: int) -> None:
        """Add a round."""
        feed = self._feed
        self._feed = None
        settings = self._current_settings()
        if self._loads.is_overdrawn and support.may_hand_over(settings):
            self._reason = self._reason or support.READ_TOO_OFTEN
        if self._may_be_replaced:
            self._reconcile_rounds()
        self.plan.announce(self._reason)
        if self._reason:
            self._update_by_xgboost(iteration, feed)
            self.rounds.append(RoundRecord(settings.subsample, left_to_xgboost(self._reason)))
        else:
            self._update_by_aliquot(settings, feed)

    def evaluate(self, iteration: int, custom_metric: Any, output_margin: bool) -> str:
        """Return what `Booster.eval_set` would for the plan's evaluation sets."""
        self._current_settings()
        if self._state is None:
            evals: Evals = []
            if self.plan.evals:
                _, evals = self._host_matrices()
            return self.booster.eval_set(evals, iteration, custom_metric, output_margin)
        return self._state.evaluate(self.plan.evals, iteration, custom_metric, output_margin)

    def evaluate_others(self, evals: Any, *arguments: Any) -> str | None:
        """Return what `Booster.eval_set` would for a callback's sets, if their margins are kept."""
        if support.reason_in_evals(evals, None) or xgb.collective.get_world_size() > 1:
            return None
        sets = []
        for matrix, name in evals:
            table = self._follow(matrix)
            if table is not None:
                sets.append(EvalSet(name, table))
        if self._state is None or len(sets) < len(evals):
            return None
        self._state.reread_targets()
        return self._state.evaluate(sets, *arguments)

    def predict(self, matrix: Any, **options: Any) -> Any:
        """Return what `Booster.predict` would, or `None` if the margins are not kept."""
        table = self._follow(matrix)
        return self._state.predict(table, **options) if table and self._state else None

    def saved_model(self) -> bytearray | None:
        """Return the model as UBJSON, unless the booster is up to date and can save it itself."""
        return self._model.saved(self.booster) if self._model and self._lacks_trees else None

    def feed(self, feed: Feed) -> None:
        if self._feed is not None:
            message = "two callbacks sample the rows of one booster; keep one"
            raise aliquot.InvalidValueError(message)
        self._feed = feed

    def note_new_params(self) -> None:
        self._settings = None

    def load_trees(self) -> None:
        """Bring the booster up to date."""
        if self._model and self._lacks_trees:
            settings = self._settings or _host.Settings.of(self.booster)
            load_trees(self._model, self.booster, settings)
            self._lacks_trees = False
            self._loads.add_load(self._model)

    def discard_state(self) -> None:
        """Bring the booster up to date, and start the next round from whatever it then holds."""
        self._load_and_drop_state()
        self._settings = None
        self._may_be_replaced = True

    def close(self) -> None:
        """Free the memory of training, though a callback may keep the booster."""
        self._state = None
        self._matrices = None
        self._known = None
        del self.plan

    def _current_settings(self) -> _host.Settings:
        if self._settings is None:
            self._settings = _host.Settings.of(self.booster)
            reason = support.reason_in_settings(self._settings, self.objective)
            self._reason = self._reason or reason
            if self._state:
                self._apply_new_settings(self._state, self._settings)
        return self._settings

    def _apply_new_settings(self, state: BoostingState, settings: _host.Settings) -> None:
        """Follow the parameters that a callback has changed."""
        if settings.max_bin != state.settings.max_bin:
            self._reason = self._reason or support.NEW_MAX_BIN
        if structure_of(settings) != structure_of(state.settings):
            state.model.set_intercept(settings.base_score)
            self._lacks_trees = True
            self._load_and_drop_state()
        elif not self._reason:
            state.configure(settings)

    def _follow(self, matrix: Any) -> Table | None:
        """Return a matrix's table if its margins are kept, which may begin with this call."""
        self._current_settings()
        if self._state is None or self._known is None:
            return None
        table = self._known.table_of(matrix)
        if table is not None:
            return table
        table = self._known.admit(matrix)
        if table is not None:
            self.load_trees()
            self._state.follow(table)
        return table

    def _reconcile_rounds(self) -> None:
        """Take in a model that a callback has rolled back, replaced or boosted itself."""
        self._may_be_replaced = False
        if self.n_rounds and not self._reason:
            self._reason = support.reason_in_model(self.booster, self.plan.table.placeholder)
        self.first_round = min(self.first_round, self.n_rounds)
        del self.rounds[self.n_rounds - self.first_round :]
        n_unknown = self.n_rounds - self.first_round - len(self.rounds)
        self.rounds += [RoundRecord(1, left_to_xgboost("a callback added them"))] * n_unknown

    def _load_and_drop_state(self) -> None:
        self.load_trees()
        self._state = None
        self._model = None

    def _new_state(self, settings: _host.Settings) -> BoostingState:
        plan = self.plan
        for table in plan.table, *(each.table for each in plan.evals):
            table.reread_targets()
            table.reread_base_margin()
        return BoostingState(self.booster, settings, plan.table, plan.evals, plan.options)

    def _update_by_aliquot(self, settings: _host.Settings, feed: Feed | None) -> None:
        if self._state is None:
            self._state = self._new_state(settings)
            self._model = self._state.model
            self._known = KnownMatrices(self.plan.table, list(self.plan.evals), settings.max_bin)
        elif self.plan.runs_users_code:
            self._state.reread_targets()
        state = self._state
        n_trees_before = state.model.n_trees
        self.rounds.append(state.add_round(feed))
        self._loads.add_trees(state.model.n_trees - n_trees_before, state.n_values)
        self._lacks_trees = True

    def _update_by_xgboost(self, iteration: int, feed: Feed | None) -> None:
        self._load_and_drop_state()
        training, _ = self._host_matrices()
        update = feed.update if feed else xgb.Booster.update
        update(self.booster, training, iteration, self.objective)

    def _host_matrices(self) -> tuple[xgb.DMatrix, Evals]:
        self._matrices = self._matrices or self.plan.matrices()
        return self._matrices
