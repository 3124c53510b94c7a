"""Boosting by XGBoost on small matrices in turn, for a user who names a rate or a sampler.

Binning a row costs about as much as twenty rounds on it. So a sample is binned once, as a shard,
and used at least as often before another takes its place. Shards take turns, so that no two trees
in a row fit the same noise.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot_xgboost import _host
from aliquot_xgboost._boosting.model import scale_statistics
from aliquot_xgboost._boosting.shards import Disjoint, sharded
from aliquot_xgboost._callback.draws import DrawnRows, MatrixSampler, SamplerOptions
from aliquot_xgboost._callback.gradients import GradientPair, gradients
from aliquot_xgboost._callback.objective import ScaledObjective, call
from aliquot_xgboost._data.binning import Binning
from aliquot_xgboost._data.targets import on_host

_ASKED = "rate= or sampler= asked for it"
_USES = 20
_RANDOM_USES = 32  # a sample that no gradient chose does not go stale
_SHARDS_BY_GRADIENT = 2  # such samples go stale, so few are drawn at once
_LEAST_GRADIENT = 0.2  # of the mean: a row that is easy now may be hard while its shard is in use


@dataclass(frozen=True, eq=False)
class _Shard:
    matrix: xgb.DMatrix
    factors: NDArray[np.float32] | None = None
    """For a custom objective's gradients. Otherwise they are in the matrix's weights."""
    share: float = 1.0
    """What its weighted sums come to, against those of all the rows."""


class ShardSchedule(xgb.callback.TrainingCallback):
    """Hands each round a shard, in place of the matrix that `xgb.train` was given."""

    def __init__(
        self,
        binning: Binning,
        sampling: SamplerOptions,
        settings: _host.Settings,
        rate: Any,
        rounds: int,
        objective: Any,
    ) -> None:
        super().__init__()
        self._binning, self._sampling, self._settings = binning, sampling, settings
        self._rate, self._rounds, self._objective = rate, rounds, objective
        self._labels = binning.targets.without_features()
        self._draws = MatrixSampler(sampling, settings, self._labels)
        if settings.ranks and objective is None:
            self._draws.require_queries()
        self._shards: dict[int, _Shard] = {}
        self._whole: _Shard | None = None
        self._last: _Shard | None = None
        self._margin: tuple[int, Any] = 0, None
        self._factors: list[float] = []  # from each round's sums to those of all the rows
        self.rounds: list[tuple[float, str]] = []
        """Each round's share of the rows, and the reason."""
        self._width, uses = _SHARDS_BY_GRADIENT, _USES
        self._cycle = Disjoint.count(rate) if isinstance(sampling.sampler, Disjoint) else None
        if not sampling.reads_gradients:
            first = self._draws.draw(0, rate)
            share = 1 if first is None else len(first.rows) / self._draws.n_rows
            self._width, uses = self._cycle or math.ceil(1 / share), _RANDOM_USES
        self._term = self._width * uses  # the rounds for which one set of shards serves

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        self._end = model.num_boosted_rounds() + self._rounds
        return model

    def before_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        _host.intercept_update(model, self._update)
        return False

    def after_training(self, model: xgb.Booster) -> xgb.Booster:
        _host.release_update(model)
        scale_statistics(model, self._factors)
        return model

    def _update(
        self, booster: xgb.Booster, placeholder: xgb.DMatrix, iteration: int, objective: Any
    ) -> None:
        start = _host.started_from(booster, self._settings, self._labels)
        with nullcontext() if self._last or objective else start:
            _host.ready_to_predict(booster, placeholder)
            step = booster.num_boosted_rounds()
            shard = self._shard(booster, step)
            if shard is not self._last and (shard is self._whole or self._settings.on_gpu):
                _host.forget_first_matrix(booster)
            # Held until now, as XGBoost knows its last matrix only by its address.
            self._last = shard
            if shard.factors is not None:
                objective = ScaledObjective(
                    objective, lambda _: shard.factors, self._sampling.backend
                )
            with _host.penalties_scaled(booster, self._settings, shard.share):
                booster.update(shard.matrix, iteration, objective)
        self._factors.append(1 / shard.share)
        self.rounds.append((shard.matrix.num_row() / self._draws.n_rows, _ASKED))

    def _number(self, step: int) -> int:
        """Return which draw a round uses. It follows from the round alone, so a run can resume."""
        number = step // self._term * self._width + step % self._width
        return number % self._cycle if self._cycle else number

    def _shard(self, booster: xgb.Booster, step: int) -> _Shard:
        if self._number(step) not in self._shards:
            stop = min(self._end, step + self._width, (step // self._term + 1) * self._term)
            wanted = {self._number(later) for later in range(step, stop)}
            self._shards = {n: shard for n, shard in self._shards.items() if n in wanted}
            self._build(booster, sorted(wanted - self._shards.keys()))
        return self._shards[self._number(step)]

    def _all_rows(self) -> _Shard:
        self._whole = self._whole or _Shard(self._binning.matrix())
        return self._whole

    def _build(self, booster: xgb.Booster, numbers: list[int]) -> None:
        binning, to_host, gpair = self._binning, self._sampling.backend.to_host, None
        if self._sampling.reads_gradients:
            grad, hess = map(on_host, self._gradients(self._margins(booster), self._labels))
            floor = _LEAST_GRADIENT * np.abs(grad).mean()
            gpair = np.copysign(np.maximum(np.abs(grad), floor), grad), hess
        samples: dict[int, DrawnRows] = {}
        for number in numbers:
            if (drawn := self._draws.draw(number, self._rate, gpair)) is None:
                self._shards[number] = self._all_rows()
            else:
                samples[number] = DrawnRows(to_host(drawn.rows), to_host(drawn.factors))
        if not samples:
            return
        picks = [drawn.rows for drawn in samples.values()]
        with sharded(
            binning.source, picks, binning.read_options.limit, self._sampling.backend
        ) as sources:
            for source, (number, (rows, factors)) in zip(sources, samples.items(), strict=True):
                # Larger weights would loosen the default penalties, as the noise grows.
                scale = None if np.ptp(factors) == 0 else (factors / factors.min()).astype("f4")
                custom = self._objective is not None
                targets = binning.targets.take(rows, None if custom else scale)
                matrix = binning.build(source, targets)
                self._shards[number] = _Shard(matrix, scale if custom else None, 1 / factors.min())

    def _margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        """Return every row's margin, adding the trees since the last call to what that found."""
        margin = self._binning.margins(
            booster, rounds := booster.num_boosted_rounds(), *self._margin
        )
        if rounds and not self._settings.drops_trees:  # DART changes the weights of its old trees
            self._margin = rounds, margin
        return margin

    def _gradients(self, margin: NDArray[np.float32], matrix: xgb.DMatrix) -> GradientPair:
        if self._objective is not None:
            return call(self._objective, len(self.rounds), margin, matrix)
        label, weight = on_host(matrix.get_label()), on_host(matrix.get_weight())
        weights = weight if len(weight) else None
        return gradients(self._sampling.backend, self._settings, margin, label, weights)
