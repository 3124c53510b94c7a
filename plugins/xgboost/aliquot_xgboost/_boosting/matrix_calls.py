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

# Their callbacks change no matrix. Looking for changes would take a seventh of a small search.
_HARMLESS_PACKAGES = {"xgboost", "aliquot_xgboost", "optuna_integration"}


@dataclass(frozen=True)
class Call:
    """A call that may be taken over. If it is not, XGBoost gets the same arguments."""

    arguments: dict[str, Any]
    """They are XGBoost's alone."""
    options: GrowerOptions
    announce: Callable[[str | None], None]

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
        if updater not in (None, support.UPDATER):  # XGBoost's one warning must not go to our probe
            return f"of updater={updater}"
        try:
            settings = _host.Settings.expected(self.arguments["params"], self.model)
        except (TypeError, ValueError) as error:
            return support.refusal(error)
        reason = support.reason_in_settings(settings, self.options.objective)
        return support.reason_of_any_worker(reason) or settings

    @cached_property
    def model(self) -> xgb.Booster | None:
        model = self.arguments.get("xgb_model")
        is_loaded = model is None or isinstance(model, xgb.Booster)
        return model if is_loaded else xgb.Booster(model_file=model)

    def leave_to_xgboost(self, reason: str, **matrices: Any) -> xgb.Booster:
        self.announce(reason)
        return left_alone(_host.stock_train(**self.arguments | matrices), self.arguments, reason)


def train_on_matrix(call: Call, *, saves_report: bool) -> xgb.Booster:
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
    """`xgb.cv` makes the folds as it always does, and each is then a table of its own."""
    settings = call.settings()
    if isinstance(settings, str):
        call.announce(settings)
        return _host.stock_cv(**call.arguments)

    def plan_of(number: int, fold: Any) -> Plan | None:
        own = _host.Settings.of(fold.bst)  # `fpreproc` may have changed them
        reason = support.reason_in_settings(own, call.options.objective)
        plan = reason or plan_on_matrix(call, own, fold.dtrain, fold.watchlist)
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
    reason = support.reason_in_matrix(matrix, settings.max_bin)
    reason = reason or support.reason_in_evals(evals, matrix)
    reason = reason or support.reason_in_model(call.model, matrix)
    if reason := support.reason_of_any_worker(reason):
        return reason
    table = MatrixTable(matrix, settings.max_bin, [each for each, _ in evals])
    if reason := support.reason_in_table(table, settings, call.options.objective):
        return reason
    sets = [
        EvalSet(name, table if each is matrix else MatrixTable(each, settings.max_bin))
        for each, name in evals
    ]
    functions = call.options.objective, call.arguments.get("custom_metric")
    watches = _runs_users_code(call.arguments["callbacks"], *functions)
    watches = any(Collective.current().allgather(watches))  # looking takes an allreduce
    return Plan(table, sets, call.options, watches, announce=call.announce)


def _runs_users_code(callbacks: Any, *functions: Any) -> bool:
    """Return whether anything that runs between rounds might change a matrix."""
    packages = {type(callback).__module__.partition(".")[0] for callback in callbacks}
    return any(functions) or not packages <= _HARMLESS_PACKAGES
