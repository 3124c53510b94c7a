"""`xgb.train` and `xgb.cv` on a `DMatrix`, with XGBoost's own arguments."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xgboost as xgb

from aliquot.hosts import limit_threads
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import support
from aliquot_xgboost._boosting.booster import GrowFolds
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.params import split_off_search, thread_limit
from aliquot_xgboost._boosting.state import GrowerOptions
from aliquot_xgboost._boosting.trainer import Plan
from aliquot_xgboost._boosting.training import Training, left_alone
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.dmatrix import MatrixTable

# The callbacks of these packages change no matrix, so nothing watches for changes. That would
# take a seventh of the time of a parameter search on a small table.
_HARMLESS_PACKAGES = {"xgboost", "aliquot_xgboost", "optuna_integration"}


@dataclass(frozen=True)
class Call:
    """A call that may be taken over. If it is not, XGBoost gets the same arguments."""

    arguments: dict[str, Any]
    """The arguments of `xgb.train` or `xgb.cv`, without any parameter that only aliquot knows."""
    options: GrowerOptions
    announce: Callable[[str | None], None]
    """It is told why XGBoost grows the trees, or `None` if aliquot does."""

    @classmethod
    def of(
        cls,
        arguments: dict[str, Any],
        announce: Callable[[str | None], None] = lambda reason: None,
        seed: int | None = None,
    ) -> "Call":
        params, is_exact = split_off_search(arguments["params"])
        options = GrowerOptions(arguments.get("obj"), is_exact, seed)
        callbacks = list(arguments.get("callbacks") or ())  # they may come as an iterator
        return cls(arguments | {"params": params, "callbacks": callbacks}, options, announce)

    def settings(self) -> _host.Settings | str:
        """Return the call's settings, or else why they leave it to XGBoost."""
        if self.arguments.get("num_boost_round") == 0:
            return support.NO_ROUNDS
        updater = dict(self.arguments["params"]).get("updater")
        # XGBoost warns of an updater only once, so the silenced booster below must not see it.
        if updater not in (None, support.UPDATER):
            return f"of updater={updater}"
        try:
            settings = _host.Settings.expected(self.arguments["params"], self.model)
        except (TypeError, ValueError) as error:
            return support.refusal(error)
        reason = support.reason_in_settings(settings, self.options.objective)
        return support.reason_of_any_worker(reason) or settings

    @cached_property
    def model(self) -> xgb.Booster | None:
        """The booster that training continues, if there is one."""
        model = self.arguments.get("xgb_model")
        is_loaded = model is None or isinstance(model, xgb.Booster)
        return model if is_loaded else xgb.Booster(model_file=model)

    def leave_to_xgboost(self, reason: str, **matrices: Any) -> xgb.Booster:
        self.announce(reason)
        booster = _host.stock_train(**self.arguments | matrices)
        return left_alone(booster, self.arguments, reason)


def train_on_matrix(call: Call, *, saves_report: bool) -> xgb.Booster:
    """Run a call of `xgb.train`, with aliquot growing the trees unless there is a reason not to."""
    settings = call.settings()
    if isinstance(settings, str):
        return call.leave_to_xgboost(settings)
    with limit_threads(thread_limit(settings)):
        evals = call.arguments.get("evals") or []
        plan = plan_on_matrix(call, settings, call.arguments["dtrain"], evals)
    if isinstance(plan, str):
        return call.leave_to_xgboost(plan)
    return Training(plan, call.arguments, thread_limit(settings)).train(saves_report=saves_report)


def cv_on_matrix(call: Call) -> Any:
    """Run a call of `xgb.cv`. XGBoost makes the folds, and each is then a table of its own."""
    settings = call.settings()
    if isinstance(settings, str):
        call.announce(settings)
        return _host.stock_cv(**call.arguments)

    def plan_of(number: int, fold: Any) -> Plan | None:
        fold_settings = _host.Settings.of(fold.bst)  # `fpreproc` may have changed the parameters
        reason = support.reason_in_settings(fold_settings, call.options.objective)
        plan = reason or plan_on_matrix(call, fold_settings, fold.dtrain, fold.watchlist)
        if isinstance(plan, str):
            call.announce(plan)
            return None
        return plan

    grow = GrowFolds(plan_of)
    callbacks = [grow, *call.arguments["callbacks"]]
    with closing(grow), limit_threads(thread_limit(settings)):
        return _host.stock_cv(**call.arguments | {"callbacks": callbacks})


def plan_on_matrix(call: Call, settings: _host.Settings, matrix: Any, evals: Any) -> Plan | str:
    """Return how to train on a matrix, or else why XGBoost must."""
    reason = support.reason_of_any_worker(
        support.reason_in_matrix(matrix, settings.max_bin)
        or support.reason_in_evals(evals, matrix)
        or support.reason_in_model(call.model, matrix)
    )
    if reason:
        return reason
    table = MatrixTable(matrix, settings.max_bin, [each for each, _ in evals])
    reason = support.reason_in_table(table, settings, call.options.objective)
    if reason:
        return reason
    sets = [
        EvalSet(name, table if each is matrix else MatrixTable(each, settings.max_bin))
        for each, name in evals
    ]
    # Looking for changes takes an allreduce, so all the workers look if one does.
    runs_users_code = any(Collective.current().allgather(_runs_users_code(call)))
    return Plan(table, sets, call.options, runs_users_code, announce=call.announce)


def _runs_users_code(call: Call) -> bool:
    """Return whether anything that runs between rounds might change a matrix."""
    if call.options.objective or call.arguments.get("custom_metric"):
        return True
    modules = [type(callback).__module__ for callback in call.arguments["callbacks"]]
    return any(module.partition(".")[0] not in _HARMLESS_PACKAGES for module in modules)
