"""Training on samples that are physically small."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.rows import SamplerLike, as_sampler
from aliquot_xgboost import _host
from aliquot_xgboost._binning import Binning, Reading
from aliquot_xgboost._draws import Sampling, check_request
from aliquot_xgboost._gradients import FORMULAS
from aliquot_xgboost._rate import default_rate
from aliquot_xgboost._rotation import Rotation
from aliquot_xgboost._shards import Disjoint
from aliquot_xgboost._subsample import Subsample
from aliquot_xgboost._targets import names_columns
from aliquot_xgboost._team import Team

_LEAST_RATE = 1e-6


def train(
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any,
    label: Any,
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
    """Train as `xgb.train` does, from any source, with each round on a share of the rows.

    `booster.attr("aliquot_share")` is the mean share that this call's rounds used, if under 1.
    Arguments from `evals` to `callbacks` are those of `xgb.train`, and the rest those of `matrix`.

    Args:
        rate: The share of the rows in a round. By default it follows from the size of the data,
            and is 1 where sampling would not pay. With the default sampler too, training goes
            on with all rows as soon as trees mostly fit the noise in their samples.
        sampler: By default, disjoint random shards that take turns.
        seed: By default that of `params`.
        group: Ids, or their column. Rows that share one are in or out together.
        evals: `(data, name)` pairs. `data` is a `DMatrix`, a pair `(features, label)`, or a source
            that has the columns named here as `label`, `weight`, `qid` and `base_margin`.
        obj: It must take its labels from the matrix that it is given, which has the sample's rows.
    """
    Team.current().require_alone()
    registry = registry or aliquot.Registry.default()
    chosen = Disjoint() if sampler is None else as_sampler(sampler, registry)
    _check(data, label, rate, callbacks)
    check_request(chosen, rate, seed, rate_optional=True)
    model = xgb.Booster(model_file=xgb_model) if xgb_model is not None else None
    settings = _host.Settings.expected(params, model)
    if model is not None:
        model.set_attr(aliquot_share=None)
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
    watchable = obj is not None or settings.objective in FORMULAS
    watched = not asked and rate is None and watchable and settings.subsample == 1
    if rate is None and "rate" in chosen.needs:
        size = binning.targets.label, len(binning.source.names)
        rate = default_rate(*size, settings) if asked or watched else 1.0

    if rate == 1 and "rate" in chosen.needs:
        dtrain, ours = binning.build(), []
    else:
        sampling = replace(sampling, group=binning.targets.group)
        dtrain = binning.stand_in()
        ours = [Rotation(binning, sampling, settings, rate, num_boost_round, obj, watched=watched)]
    named = {role: value for role, value in given.items() if names_columns(value)}
    watchlist = [
        (_evaluation(data, name, dtrain, named, binning), name) for data, name in evals or ()
    ]
    return xgb.train(
        params,
        dtrain,
        num_boost_round,
        evals=watchlist,
        obj=obj,
        custom_metric=custom_metric,
        maximize=maximize,
        early_stopping_rounds=early_stopping_rounds,
        evals_result=evals_result,
        verbose_eval=verbose_eval,
        xgb_model=model,
        callbacks=[*ours, *(callbacks or ())],
    )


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


def _evaluation(
    data: Any, name: str, dtrain: xgb.DMatrix, named: dict[str, Any], like: Binning
) -> xgb.DMatrix:
    """Return one of `evals` as a matrix, on the training cuts unless it is one already."""
    if not isinstance(name, str):
        raise aliquot.InvalidTypeError("each of evals is (data, name), as in ((x, y), 'valid')")
    if isinstance(data, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix):
        raise aliquot.InvalidTypeError(
            f"the evaluation set {name!r} is binned on other cuts; give what it was built from"
        )
    if isinstance(data, xgb.DMatrix):
        return data
    if isinstance(data, tuple) and len(data) == 2:
        data, named = data[0], {"label": data[1]}
    elif "label" not in named:
        raise aliquot.InvalidTypeError(f"give the evaluation set {name!r} as (features, label)")
    for role, used in ("base_margin", like.targets.base_margin), ("qid", like.targets.group_sizes):
        if used is not None and role not in named:
            raise aliquot.InvalidTypeError(
                f"training has a {role} and the evaluation set {name!r} has none; give a DMatrix, "
                "or a source with that column"
            )
    return Binning.of(data, named, None, None, like.reading, like.max_bin, ref=dtrain).build()
