"""The `rate=` and `sampler=` of `train` and `cv`, as a callback that either grower can take."""

from dataclasses import replace
from typing import Any

import xgboost as xgb

import aliquot
from aliquot._trees import ENOUGH_ROWS, RowSampling
from aliquot.backends import Backend
from aliquot.rows import Bernoulli, SamplerLike, as_sampler
from aliquot_xgboost import _host
from aliquot_xgboost._callback.draws import SamplerOptions, check_request
from aliquot_xgboost._callback.feed import RoundRequest
from aliquot_xgboost._callback.subsample import Subsample

_MIN_RATE = 1e-6


class SearchSample(Subsample):
    """Chooses the rows that splits are searched on. Leaves still come from all the rows.

    With only a rate, the grower draws the rows itself, by their gradients. Where XGBoost grows the
    trees this is a plain `Subsample`.
    """

    def __init__(self, sampler: SamplerLike | None, rate: Any, seed: Any, **options: Any) -> None:
        super().__init__(sampler or Bernoulli(), rate, seed, **options)
        self._grower_draws = sampler is None and options["group"] is None
        self._keeps_all_rows = rate == 1 and "rate" in self._sampler.needs

    def check(self, settings: _host.Settings, objective: Any, has_queries: bool) -> None:
        """Refuse now what would be refused in the first round."""
        if self._keeps_all_rows:
            return
        SamplerOptions(self._sampler, None, None, Backend()).check(settings, objective is not None)
        if settings.ranks and objective is None and not has_queries:
            message = f"{settings.objective} is sampled by whole queries, so it needs a qid"
            raise aliquot.InvalidValueError(message)

    def _draw(self, fold: int, request: RoundRequest) -> RowSampling:
        if self._grower_draws or self._keeps_all_rows:
            return RowSampling(rate=self._rate)  # type: ignore[arg-type]
        return replace(super()._draw(fold, request), shapes_leaves=False)

    def _update(
        self, fold: int, booster: xgb.Booster, matrix: xgb.DMatrix, iteration: int, objective: Any
    ) -> None:
        if self._keeps_all_rows:
            booster.update(matrix, iteration, objective)
        else:
            super()._update(fold, booster, matrix, iteration, objective)


def check_sampling(
    rate: Any, sampler: SamplerLike | None, seed: Any, callbacks: Any, registry: Any
) -> None:
    """Refuse a bad request before any data is read."""
    if callable(rate):
        raise aliquot.InvalidTypeError("train takes one rate; Subsample takes a function")
    if isinstance(rate, float) and 0 < rate < _MIN_RATE:
        raise aliquot.InvalidValueError(f"rate must be at least {_MIN_RATE:g}, not {rate:g}")
    if seed is not None:
        aliquot.hosts.check_integer("seed", seed, 0, 2**64 - 1)
    if rate is None and sampler is None:
        return
    if any(isinstance(callback, Subsample) for callback in callbacks or ()):
        raise aliquot.InvalidValueError("give sampler= and rate=, or a Subsample, but not both")
    check_request(as_sampler(sampler or Bernoulli(), registry), rate, seed, rate_optional=True)


def search_sample(
    rate: Any, sampler: SamplerLike | None, seed: Any, n_rows: int, **options: Any
) -> list[SearchSample]:
    """Return the callback that a rate or a sampler asks for, in a list that is empty otherwise."""
    if rate is None and sampler is None:
        return []
    if rate is None and "rate" in as_sampler(sampler or Bernoulli(), options["registry"]).needs:
        rate = min(ENOUGH_ROWS / n_rows, 1.0)
    return [SearchSample(sampler, rate, seed, **options)]
