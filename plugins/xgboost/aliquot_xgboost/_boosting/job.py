"""One call of `train`, once its data is sketched, and the three ways to carry it out."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import xgboost as xgb

from aliquot.hosts import limit_threads
from aliquot_xgboost._boosting import report
from aliquot_xgboost._boosting.deferred import OwnTrees
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.own_trees import BoostingState
from aliquot_xgboost._boosting.shard_schedule import ShardSchedule
from aliquot_xgboost._callback.draws import SamplerOptions
from aliquot_xgboost._data.binning import Binning
from aliquot_xgboost._host import Settings


@dataclass(frozen=True, eq=False)
class Job:
    settings: Settings
    binning: Binning
    evals: Sequence[EvalSet]
    arguments: dict[str, Any]
    """The arguments of `xgb.train`, which runs the rounds and the callbacks, but for matrices."""

    def with_own_trees(self, sampling: SamplerOptions) -> xgb.Booster:
        seed = self.settings.seed if sampling.seed is None else sampling.seed
        given = self.binning, self.evals, self.arguments["obj"]
        trees = OwnTrees(*given, partial(BoostingState, *given, seed, sampling.backend))
        with closing(trees), limit_threads(self.settings.threads):
            booster = self._run(self.binning.placeholder(), trees.placeholders, trees)
        return report.record(booster, self._first_round, trees.rounds, saved=trees.grew)

    def on_shards(self, sampling: SamplerOptions, rate: Any) -> xgb.Booster:
        sampling = replace(sampling, group=self.binning.targets.group)
        rounds, objective = self.arguments["num_boost_round"], self.arguments["obj"]
        schedule = ShardSchedule(self.binning, sampling, self.settings, rate, rounds, objective)
        evals = [(each.matrix(self.binning.placeholder()), each.name) for each in self.evals]
        booster = self._run(self.binning.placeholder(), evals, schedule)
        return report.record(booster, self._first_round, schedule.rounds, saved=True)

    def by_xgboost(self, reason: str) -> xgb.Booster:
        whole = self.binning.build()
        booster = self._run(whole, [(each.matrix(whole), each.name) for each in self.evals])
        count = booster.num_boosted_rounds() - self._first_round
        rounds = [(self.settings.subsample, reason)] * count
        return report.record(booster, self._first_round, rounds, saved=False)

    @property
    def _first_round(self) -> int:
        return (
            0 if (model := self.arguments["xgb_model"]) is None else int(model.num_boosted_rounds())
        )

    def _run(self, matrix: xgb.DMatrix, evals: Any, *first: Any) -> xgb.Booster:
        callbacks = [*first, *(self.arguments["callbacks"] or ())]
        return xgb.train(dtrain=matrix, evals=evals, **self.arguments | {"callbacks": callbacks})
