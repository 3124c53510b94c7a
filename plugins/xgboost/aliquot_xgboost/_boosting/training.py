"""One call of `xgb.train`, with aliquot growing the trees or with a reason why it does not."""

from dataclasses import dataclass
from typing import Any

import xgboost as xgb

from aliquot.hosts import limit_threads
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import report
from aliquot_xgboost._boosting.booster import Grow, GrowAgain
from aliquot_xgboost._boosting.trainer import Evals, Plan


@dataclass(frozen=True, eq=False)
class Training:
    """A call that is checked and ready to run."""

    plan: Plan
    arguments: dict[str, Any]
    """The arguments of `xgb.train` or of `xgb.cv`, which run the rounds, except the matrices."""
    threads: int
    """The most threads to use, or 0 for all."""
    reason: str | None = None
    """Why XGBoost must grow the trees, if it must."""

    def loop_matrices(self) -> tuple[xgb.DMatrix, Evals]:
        """Return the matrices that XGBoost's loop is given."""
        if self.reason:
            return self.plan.matrices()
        evals = [(each.table.loop_matrix, each.name) for each in self.plan.evals]
        return self.plan.table.loop_matrix, evals

    def train(self, *, saves_report: bool) -> xgb.Booster:
        """Run `xgb.train`. With `saves_report`, the report goes into the saved model."""
        training, evals = self.loop_matrices()
        arguments: dict[str, Any] = self.arguments | {"dtrain": training, "evals": evals}
        if self.reason:
            return left_alone(_host.stock_train(**arguments), arguments, self.reason)
        grow = Grow(self.plan, training, evals)
        arguments["callbacks"] = [grow, *(arguments.get("callbacks") or ()), GrowAgain(grow)]
        try:
            with limit_threads(self.threads):
                returned = _host.stock_train(**arguments)
        finally:
            if grow.booster is not None:
                grow.booster.close()
        assert grow.booster is not None
        trainer = grow.booster.trainer
        trainer.load_trees()
        # A callback may have returned another booster, as early stopping does with `save_best`.
        booster = trainer.booster if returned is grow.booster else returned
        report.without_report(booster)
        return report.record(booster, trainer.first_round, trainer.rounds, saved=saves_report)


def left_alone(booster: xgb.Booster, arguments: dict[str, Any], reason: str) -> xgb.Booster:
    """Let `report` say why XGBoost trained a booster. The model stays as XGBoost made it."""
    model = arguments.get("xgb_model")
    if model is not None and not isinstance(model, xgb.Booster):
        model = xgb.Booster(model_file=model)
    n_rounds = booster.num_boosted_rounds()
    first = 0 if model is None else min(model.num_boosted_rounds(), n_rounds)
    params = dict(arguments["params"] or {})
    share = float(params.get("subsample") or 1)
    each_round = report.RoundRecord(share, report.left_to_xgboost(reason))
    return report.record(booster, first, [each_round] * (n_rounds - first), saved=False)
