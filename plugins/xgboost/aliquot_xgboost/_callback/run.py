"""The sampling of one booster's training: each round's draw, as a factor for every row."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import xgboost as xgb

import aliquot
from aliquot.backends import Array
from aliquot_xgboost import _host
from aliquot_xgboost._callback.draws import DrawnRows, MatrixSampler, SamplerOptions
from aliquot_xgboost._callback.gradients import GradientPair
from aliquot_xgboost._callback.history import History
from aliquot_xgboost._callback.objective import ScaledObjective


class BoosterRun:
    """Draws the rows of each round for one booster, and records them.

    aliquot's grower takes the rows' factors directly. XGBoost gets them as the matrix's weights,
    or multiplied into a custom objective's gradients.
    """

    def __init__(
        self,
        sampling: SamplerOptions,
        settings: _host.Settings,
        matrix: xgb.DMatrix,
        reweight: bool,
        objective: Any,
    ) -> None:
        self._sampling = sampling
        self._settings = settings
        self._reweight = reweight
        self.backend = sampling.backend
        self._sampler = MatrixSampler(sampling, settings, matrix)
        self.history = History(matrix.num_row(), sampling.backend)
        self._users_weight = matrix.get_weight()
        self._has_started = False
        if settings.ranks and objective is None:
            self._sampler.require_queries()
            if not reweight:
                raise aliquot.InvalidValueError(
                    f"reweight=False does not work with {settings.objective}, which scales the "
                    "weights of queries by their sum"
                )

    def update(
        self,
        booster: xgb.Booster,
        matrix: xgb.DMatrix,
        iteration: int,
        objective: Any,
        step: int,
        rate: Any,
    ) -> None:
        """Have XGBoost grow a round on a sample. `step` counts from the model's first round."""
        is_first = not self._has_started
        self._has_started = True

        def draw(gpair: GradientPair | None) -> Array | None:
            drawn = self._sampler.draw(
                step, rate, gpair if self._sampling.reads_gradients else None
            )
            # A worker's ranking objective divides by the weight of its first round ever after, so
            # that round must not be empty.
            if is_first and self._settings.ranks and drawn is not None and not len(drawn.rows):
                drawn = None
            return self._row_factors(step, drawn)

        if objective is not None:
            scaled = ScaledObjective(objective, draw, self.backend, on_gpu=self._settings.on_gpu)
            booster.update(matrix, iteration, scaled)
            return
        start = _host.started_from(booster, self._settings, matrix) if is_first else nullcontext()
        with start:
            factors = draw(self._gradients_if_needed(booster, matrix))
            if factors is None:
                booster.update(matrix, iteration)
            else:
                self._update_weighted(booster, matrix, iteration, factors)

    def draw_factors(
        self, step: int, rate: Any, gradients: Callable[[], GradientPair]
    ) -> Array | None:
        """Return a factor for each row, for aliquot's grower, or `None` to use all the rows."""
        gpair = gradients() if self._sampling.reads_gradients else None
        with self.backend.active():
            return self._row_factors(step, self._sampler.draw(step, rate, gpair))

    def _gradients_if_needed(
        self, booster: xgb.Booster, matrix: xgb.DMatrix
    ) -> GradientPair | None:
        if not self._sampling.reads_gradients:
            return None
        _host.ready_to_predict(booster, matrix)
        margin = booster.predict(matrix, output_margin=True, validate_features=False)
        return self._sampler.gradients(margin)

    def _row_factors(self, step: int, drawn: DrawnRows | None) -> Array | None:
        """Record a draw, and return a factor for every row, which is 0 for those left out."""
        if drawn is None:
            self.history.add(step, None)
            return None
        factors = self.backend.xp.zeros(self._sampler.n_rows, np.float32)
        factors[drawn.rows] = drawn.factors if self._reweight else 1
        self.history.add(step, factors > 0)
        return factors

    def _update_weighted(
        self, booster: xgb.Booster, matrix: xgb.DMatrix, iteration: int, factors: Array
    ) -> None:
        """Update the booster with the factors in the matrix's weights, and restore the matrix."""
        sampler = self._sampler
        weight = factors if sampler.weight is None else factors * sampler.weight
        if self._settings.ranks or not self._settings.on_gpu:
            weight = self.backend.to_host(weight)
        sizes_in_round = None
        users_sizes = None
        if self._settings.ranks:
            weight = _host.query_weights(weight, sampler.query_sizes, self._users_weight)
        elif len(sampler.query_sizes):
            # XGBoost takes a weight for each row only if each row is a query of its own.
            sizes_in_round = np.ones(sampler.n_rows, np.uint32)
            users_sizes = sampler.query_sizes
        try:
            matrix.set_info(weight=weight, group=sizes_in_round)
            booster.update(matrix, iteration)
        finally:
            matrix.set_info(weight=self._users_weight, group=users_sizes)
