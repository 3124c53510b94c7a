"""One run of training, once its data is sketched, and the three ways to carry it out."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import xgboost as xgb

from aliquot.hosts import limit_threads
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import report
from aliquot_xgboost._boosting.deferred import OwnTrees
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.fallback import fallback_reason, left_to_xgboost
from aliquot_xgboost._boosting.own_trees import BoostingState
from aliquot_xgboost._boosting.shard_schedule import ShardSchedule
from aliquot_xgboost._boosting.shard_size import default_rate
from aliquot_xgboost._callback.draws import SamplerOptions
from aliquot_xgboost._data.binning import Binning
from aliquot_xgboost._data.schema import SaveSchema


class Run(NamedTuple):
    """What XGBoost's loop over the rounds is given."""

    matrix: xgb.DMatrix
    evals: list[tuple[xgb.DMatrix, str]]
    driver: OwnTrees | ShardSchedule | None = None
    """The callback that takes over each round."""
    reason: str = ""
    """Why there is none."""


@dataclass(frozen=True, eq=False)
class Job:
    settings: _host.Settings
    binning: Binning
    evals: Sequence[EvalSet]
    arguments: dict[str, Any]
    """The arguments of `xgb.train` or `xgb.cv`, which run the rounds, but for matrices."""
    sampling: SamplerOptions
    rate: Any = None
    wants_shards: bool = False

    def train(self) -> xgb.Booster:
        model = self.arguments.get("xgb_model")
        first = 0 if model is None else model.num_boosted_rounds()
        with self.start() as (matrix, evals, driver, reason):
            own = [SaveSchema(self.binning.schema), *([driver] if driver else [])]
            callbacks = {"callbacks": [*own, *(self.arguments.get("callbacks") or ())]}
            booster = _host.stock_train(dtrain=matrix, evals=evals, **self.arguments | callbacks)
        if driver is None:
            rounds = [(self.settings.subsample, reason)] * (booster.num_boosted_rounds() - first)
            return report.record(booster, first, rounds, saved=False)
        saved = isinstance(driver, ShardSchedule) or driver.grew
        return report.record(booster, first, driver.rounds, saved=saved)

    @contextmanager
    def start(self) -> Iterator[Run]:
        """Choose who grows the trees, and on what."""
        binning, rate, objective = self.binning, self.rate, self.arguments.get("obj")
        takes_rate = "rate" in self.sampling.sampler.needs
        if self.wants_shards and takes_rate and rate is None:
            rate = default_rate(binning.targets.label, len(binning.source.names), self.settings)
        if self.wants_shards and not (takes_rate and rate == 1):
            yield self._on_shards(rate)
        elif rate == 1:
            yield self._by_xgboost("of rate=1")
        elif reason := fallback_reason(self.settings, binning, objective):
            yield self._by_xgboost(reason)
        else:
            seed = self.settings.seed if self.sampling.seed is None else self.sampling.seed
            given = binning, self.evals, objective
            trees = OwnTrees(*given, partial(BoostingState, *given, seed, self.sampling.backend))
            with closing(trees), limit_threads(self.settings.threads):
                yield Run(binning.placeholder, trees.placeholders, trees)

    def _on_shards(self, rate: Any) -> Run:
        sampling, blank = (
            replace(self.sampling, group=self.binning.targets.group),
            self.binning.placeholder,
        )
        rounds, objective = self.arguments["num_boost_round"], self.arguments.get("obj")
        schedule = ShardSchedule(self.binning, sampling, self.settings, rate, rounds, objective)
        return Run(blank, [(each.matrix(blank), each.name) for each in self.evals], schedule)

    def _by_xgboost(self, reason: str) -> Run:
        whole = self.binning.matrix()
        evals = [(each.matrix(whole), each.name) for each in self.evals]
        return Run(whole, evals, reason=left_to_xgboost(reason))
