"""The callback that samples the rows of each round."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._trees import RowSampling
from aliquot.backends import Backend
from aliquot.rows import SamplerLike, as_sampler
from aliquot_xgboost import _host
from aliquot_xgboost._callback.draws import SamplerOptions, check_request
from aliquot_xgboost._callback.feed import FedBooster, Feed, RoundRequest
from aliquot_xgboost._callback.history import History
from aliquot_xgboost._callback.run import BoosterRun
from aliquot_xgboost._data.attributes import check_pickle_version

Rate = float | Mapping[Any, float] | None

_PICKLE_VERSION = 1
_PICKLED_OPTIONS = "sampler", "rate", "seed", "group", "reweight", "device"
"""The names of the options in a pickle. An attribute has the same name after an underscore."""


class Subsample(xgb.callback.TrainingCallback):
    """Grow each round's trees on a sample of the rows, drawn by any sampler.

    Where aliquot grows the trees, as under `enable()`, a smaller sample takes less time. XGBoost
    itself still visits the rows that are left out.

    Args:
        sampler: A name such as `"mvs"`, a `RowSampler`, or a function from a block of rows to
            their probabilities.
        rate: The share of the rows, `{class: rate}` for `"balanced"`, or a function of the round
            that gives either. Rounds count from the model's first, across a resumed run.
        seed: By default the booster's own.
        group: An id for each training row. Rows that share one are in or out together, as the
            rows of a query always are.
        reweight: Weight a row by one over its probability, so that gradient sums are unbiased.
            `False` matches native `subsample`.
        device: Where to sample; by default where the booster trains.
    """

    __module__ = "aliquot_xgboost"

    def __init__(
        self,
        sampler: SamplerLike = "bernoulli",
        rate: Rate | Callable[[int], Rate] = None,
        seed: int | None = None,
        *,
        group: Any = None,
        reweight: bool = True,
        device: str | Backend = "auto",
        registry: aliquot.Registry | None = None,
    ) -> None:
        super().__init__()
        self._sampler = as_sampler(sampler, registry)
        check_request(self._sampler, 1.0 if callable(rate) else rate, seed, rate_optional=False)
        self._rate = rate
        self._seed = seed
        self._group = group
        self._reweight = reweight
        self._device = device
        if registry is not None and device != "auto":  # the registry is not kept, so ask it now
            self._device = registry.backend(device)
        self._runs: WeakKeyDictionary[xgb.Booster, BoosterRun] = WeakKeyDictionary()
        self._histories: dict[int, History] = {}  # by fold

    def used(self, round: int = -1, fold: int = 0) -> NDArray[np.int64]:
        """Return the rows that a round of the latest training used; by default its last round.

        In `xgb.cv`, rows are numbered within the training matrix of one `fold`. The record keeps
        as many of the latest rounds as fit in 256 MiB, at a bit a row, and is not pickled.
        """
        return np.flatnonzero(self._flags(round, fold))

    def left_out(self, round: int = -1, fold: int = 0) -> NDArray[np.int64]:
        """Return the rows that `used` does not."""
        return np.flatnonzero(~self._flags(round, fold))

    def _flags(self, round: int, fold: int) -> NDArray[np.bool_]:
        if not self._histories:
            raise aliquot.InvalidValueError(
                "nothing has been trained with this callback; in distributed training the record "
                "is on the workers"
            )
        if fold not in self._histories:
            raise aliquot.InvalidValueError(f"there is no fold {fold} with this callback")
        return self._histories[fold].flags(round)

    def before_training(self, model: Any) -> Any:
        self._histories = {}
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for fold, booster in enumerate(_host.boosters_of(model)):
            feed = Feed(partial(self._draw, fold), partial(self._update, fold))
            if isinstance(booster, FedBooster):
                booster.feed(feed)
            else:
                _host.intercept_update(booster, feed.update)
        return False

    def after_training(self, model: Any) -> Any:
        for booster in _host.boosters_of(model):
            _host.release_update(booster)
            self._runs.pop(booster, None)
        return model

    def _update(
        self, fold: int, booster: xgb.Booster, matrix: xgb.DMatrix, iteration: int, objective: Any
    ) -> None:
        """Have XGBoost grow one round on a sample."""
        run = self._run(fold, booster, lambda: matrix, objective)
        step = booster.num_boosted_rounds()
        with run.backend.active():
            run.update(booster, matrix, iteration, objective, step, self._rate_of(step))

    def _draw(self, fold: int, request: RoundRequest) -> RowSampling:
        """Choose the rows of one round for aliquot's grower."""
        run = self._run(fold, request.booster, request.targets, request.objective)
        factors = run.draw_factors(request.step, self._rate_of(request.step), request.gradients)
        if factors is None:
            return RowSampling(rate=1)
        return RowSampling(factors=run.backend.to_host(factors), shapes_leaves=True)

    def _run(
        self, fold: int, booster: xgb.Booster, matrix: Callable[[], xgb.DMatrix], objective: Any
    ) -> BoosterRun:
        """Return the state of a booster's training, which its first round sets up."""
        if booster not in self._runs:
            settings = _host.Settings.of(booster)
            backend = self._backend(settings)
            sampling = SamplerOptions(self._sampler, self._seed, self._group, backend)
            sampling.check(settings, objective is not None)
            run = BoosterRun(sampling, settings, matrix(), self._reweight, objective)
            self._runs[booster] = run
            self._histories[fold] = run.history
        return self._runs[booster]

    def _rate_of(self, step: int) -> Rate:
        return self._rate(step) if callable(self._rate) else self._rate

    def _backend(self, settings: _host.Settings) -> Backend:
        registry = aliquot.Registry.default()
        if self._device != "auto":
            return registry.backend(self._device)
        # XGBoost can train on a GPU without CuPy, which we cannot. The CPU draws the same rows.
        with suppress(aliquot.AliquotError):
            return registry.backend(settings.device)
        return registry.backend("cpu")

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        del attributes["_runs"], attributes["_histories"]
        options = {name: attributes.pop(f"_{name}") for name in _PICKLED_OPTIONS}
        options["device"] = _named_if_cpu(options["device"])
        # The attributes that are left are those that a subclass or the user has added.
        return {"version": _PICKLE_VERSION, **options, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_sampler" in state:  # a release without versions pickled the attributes as they were
            vars(self).update(state)
        else:
            check_pickle_version(self, state["version"], _PICKLE_VERSION)
            vars(self).update(state["attributes"])
            for name in _PICKLED_OPTIONS:
                setattr(self, f"_{name}", state[name])
        self._runs = WeakKeyDictionary()
        self._histories = {}

    def __repr__(self) -> str:
        function_or_class = getattr(self._sampler, "function", type(self._sampler))
        name = getattr(function_or_class, "__name__", "?")
        return f"Subsample({name}, rate={self._rate}, seed={self._seed}, reweight={self._reweight})"


def _named_if_cpu(device: str | Backend) -> str | Backend:
    """Return `"cpu"` for the usual CPU backend, whose class is private, and any other as it is."""
    if isinstance(device, str):
        return device
    is_usual_cpu = type(device) is type(aliquot.Registry.default().backend("cpu"))
    return "cpu" if is_usual_cpu else device
