"""`train`: check the request, sketch the data, choose who grows the trees, and boost."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import limit_threads
from aliquot.rows import SamplerLike, as_sampler
from aliquot_xgboost import _host, _report
from aliquot_xgboost._binning import Binning, Reading
from aliquot_xgboost._boosting import Boosting
from aliquot_xgboost._deferred import Growing
from aliquot_xgboost._draws import Sampling, check_request
from aliquot_xgboost._evals import Evaluation
from aliquot_xgboost._rate import default_rate
from aliquot_xgboost._rotation import Rotation
from aliquot_xgboost._shards import Disjoint
from aliquot_xgboost._subsample import Subsample
from aliquot_xgboost._support import left_to_xgboost, obstacle
from aliquot_xgboost._targets import names_columns
from aliquot_xgboost._team import Team

_LEAST_RATE = 1e-6


def train(
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any,
    label: Any = None,
    num_boost_round: int = 200,
    rate: float | Mapping[Any, float] | None = None,
    *,
    sampler: SamplerLike | None = None,
    seed: int | None = None,
    group: Any = None,
    evals: Sequence[tuple[Any, str]] | None = None,
    obj: Any = None,
    custom_metric: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[xgb.callback.TrainingCallback] | None = None,
    columns: Sequence[str | int] | None = None,
    filter: Any = None,
    weight: Any = None,
    qid: Any = None,
    base_margin: Any = None,
    cuts: Any = None,
    missing: float | None = None,
    external_memory: bool = False,
    memory_limit: int | str | None = None,
    device: str | Backend = "auto",
    registry: aliquot.Registry | None = None,
) -> xgb.Booster:
    """Train as `xgb.train` does, from any source, to a model as good in less time.

    By default a tree's splits are searched on a sample that grows as the gains shrink, and its
    leaves come from all the rows. `report(booster)` says what was sampled, when, and why.
    Arguments from `evals` to `callbacks` are those of `xgb.train`, and the rest those of `matrix`.

    Args:
        rate: The share of the rows in a round. With it or a `sampler`, XGBoost grows each tree
            on a sample alone, which can cost accuracy. With 1, XGBoost trains on all the rows.
        sampler: For a `rate`, it is by default disjoint random shards that take turns.
        seed: By default that of `params`.
        group: Ids, or their column. Rows that share one are in or out together. So without a
            `rate` or a `sampler`, every round uses all the rows.
        evals: `(data, name)` pairs. `data` is a `DMatrix`, a pair `(features, label)`, or a source
            that has the columns named here as `label`, `weight`, `qid` and `base_margin`.
        obj: It must take its labels from the matrix that it is given, which may have only a
            sample of the rows, or no features.
    """
    Team.current().require_alone()
    registry = registry or aliquot.Registry.default()
    chosen = Disjoint() if sampler is None else as_sampler(sampler, registry)
    _check(data, label, rate, callbacks)
    check_request(chosen, rate, seed, rate_optional=True)
    model = xgb.Booster(model_file=xgb_model) if xgb_model is not None else None
    settings = _host.Settings.expected(params, model)
    if model is not None:
        _report.forget(model)
    if settings.objective == "survival:aft":
        raise aliquot.InvalidValueError(
            "train takes no label bounds; for survival:aft, use Subsample"
        )
    sampling = Sampling(chosen, seed, None, registry.backend("cpu"))
    asked = rate not in (None, 1) or sampler is not None
    if asked:
        sampling.check(settings, obj is not None)
    if settings.tree_method != "hist":
        raise aliquot.InvalidValueError(f"train grows trees by hist, not {settings.tree_method}")

    reading = Reading(missing, external_memory, memory_limit, settings.threads, device, registry)
    given = {"label": label, "weight": weight, "qid": qid, "base_margin": base_margin}
    binning = Binning.of(
        data, given | {"group": group}, columns, filter, reading, settings.max_bin, cuts, model
    )
    named = {role: value for role, value in given.items() if names_columns(value)}
    sets = [Evaluation.of(data, name, named, binning) for data, name in evals or ()]
    first = 0 if model is None else model.num_boosted_rounds()
    run = partial(
        xgb.train,
        params,
        num_boost_round=num_boost_round,
        obj=obj,
        custom_metric=custom_metric,
        maximize=maximize,
        early_stopping_rounds=early_stopping_rounds,
        evals_result=evals_result,
        verbose_eval=verbose_eval,
        xgb_model=model,
    )
    if rate is None and asked and "rate" in chosen.needs:
        rate = default_rate(binning.targets.label, len(binning.source.names), settings)

    if asked and not (rate == 1 and "rate" in chosen.needs):
        sampling = replace(sampling, group=binning.targets.group)
        rotation = Rotation(binning, sampling, settings, rate, num_boost_round, obj)
        watched = [(each.matrix(binning.stand_in()), each.name) for each in sets]
        booster = run(binning.stand_in(), evals=watched, callbacks=[rotation, *(callbacks or ())])
        _report.record(booster, first, rotation.rounds, saved=True)
    elif why := left_to_xgboost("of rate=1") if rate == 1 else obstacle(settings, binning, obj):
        whole = binning.build()
        watched = [(each.matrix(whole), each.name) for each in sets]
        booster = run(whole, evals=watched, callbacks=callbacks)
        rounds = [(settings.subsample, why)] * (booster.num_boosted_rounds() - first)
        _report.record(booster, first, rounds, saved=False)
    else:
        seed = settings.seed if seed is None else seed
        start = partial(Boosting, binning, sets, obj, seed, sampling.backend)
        growing = Growing(binning, sets, obj, start)
        with closing(growing), limit_threads(settings.threads):
            watched = growing.stand_ins
            booster = run(
                binning.stand_in(), evals=watched, callbacks=[growing, *(callbacks or ())]
            )
        _report.record(booster, first, growing.rounds, saved=growing.grew)
    return booster


def _check(data: Any, label: Any, rate: Any, callbacks: Sequence[Any] | None) -> None:
    if isinstance(data, xgb.DMatrix):
        raise aliquot.InvalidTypeError(
            "data is a DMatrix, whose rows cannot be taken apart; give what it was built from"
        )
    if label is None:
        raise aliquot.InvalidValueError("train needs label: an array, or the name of a column")
    if callable(rate):
        raise aliquot.InvalidTypeError("train takes one rate; Subsample takes a function")
    if isinstance(rate, float) and 0 < rate < _LEAST_RATE:
        raise aliquot.InvalidValueError(f"rate must be at least {_LEAST_RATE:g}, not {rate:g}")
    if any(isinstance(callback, Subsample) for callback in callbacks or ()):
        raise aliquot.InvalidValueError("give train sampler= and rate=, not a Subsample callback")
