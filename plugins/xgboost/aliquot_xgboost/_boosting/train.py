"""`train`: check the request, sketch the data, choose who grows the trees, and boost."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.rows import SamplerLike, as_sampler
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.fallback import fallback_reason, left_to_xgboost
from aliquot_xgboost._boosting.job import Job
from aliquot_xgboost._boosting.report import without_report
from aliquot_xgboost._boosting.shard_size import default_rate
from aliquot_xgboost._boosting.shards import Disjoint
from aliquot_xgboost._callback.draws import SamplerOptions, check_request
from aliquot_xgboost._callback.subsample import Subsample
from aliquot_xgboost._data.binning import Binning, Inputs, ReadOptions
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.targets import names_columns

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
    max_bin: int | None = None,
    ref: xgb.DMatrix | None = None,
    eps: float | None = None,
    sketcher: str | Sketcher = "quantile",
    nthread: int | None = None,
    device: str | Backend = "auto",
    registry: aliquot.Registry | None = None,
) -> xgb.Booster:
    """Train as `xgb.train` does, from any source, to a model as good in less time.

    By default a tree's splits are searched on a sample that grows as the gains shrink, and its
    leaves come from all the rows. `report(booster)` says what was sampled, when, and why.
    Arguments from `evals` to `callbacks` are as in `xgb.train`, and the rest as in `matrix`.

    Args:
        rate: The share of the rows in a round. With it or a `sampler`, XGBoost grows each tree
            on a sample alone, which can cost accuracy. With 1, a sampler that takes a rate keeps
            all the rows.
        sampler: For a `rate`, it is by default disjoint random shards that take turns.
        seed: By default that of `params`.
        group: Ids, or their column. Rows that share one are in or out together. So without a
            `rate` or a `sampler`, every round uses all the rows.
        evals: `(data, name)` pairs. `data` is a `DMatrix`, a pair `(features, label)`, or a source
            that has the columns named here as `label`, `weight`, `qid` and `base_margin`.
        obj: It must take its labels from the matrix that it is given, which may have only a
            sample of the rows, or no features.
    """
    registry = registry or aliquot.Registry.default()
    chosen = Disjoint() if sampler is None else as_sampler(sampler, registry)
    _check(data, label, rate, callbacks)
    check_request(chosen, rate, seed, rate_optional=True)
    model = None if xgb_model is None else without_report(xgb.Booster(model_file=xgb_model))
    params = _with_options(
        params, max_bin=max_bin or getattr(ref, "max_bin", None), nthread=nthread
    )
    settings = _check_settings(_host.Settings.expected(params, model))
    check_options(settings.max_bin, ref, cuts)
    if settings.ranks and group is not None and qid is None:
        raise aliquot.InvalidValueError(
            f"{settings.objective} takes its queries from qid=, an id for each row; group= only "
            "keeps rows together in a sample"
        )
    sampling = SamplerOptions(chosen, seed, None, registry.backend("cpu"))
    if wants_shards := rate not in (None, 1) or sampler is not None:
        sampling.check(settings, obj is not None)

    targets = {"label": label, "weight": weight, "qid": qid, "base_margin": base_margin}
    if ref is not None:  # as fixed cuts, since training must know the range of its own rows
        cuts, missing = _cuts_of(ref), ref.missing if missing is None else missing
    inputs = Inputs(data, targets | {"group": group}, columns, filter, cuts)
    how = memory_limit, settings.threads, device, registry, eps, sketcher
    options = ReadOptions(missing, external_memory, *how)
    binning = Binning.of(inputs, options, settings.max_bin, model or ref)
    named = {role: value for role, value in targets.items() if names_columns(value)}
    eval_sets = [EvalSet.of(data, name, named, binning) for data, name in evals or ()]

    arguments = {
        "params": params,
        "num_boost_round": num_boost_round,
        "obj": obj,
        "custom_metric": custom_metric,
        "maximize": maximize,
        "early_stopping_rounds": early_stopping_rounds,
        "evals_result": evals_result,
        "verbose_eval": verbose_eval,
        "xgb_model": model,
        "callbacks": callbacks,
    }
    job = Job(settings, binning, eval_sets, arguments)
    if wants_shards and rate is None and "rate" in chosen.needs:
        rate = default_rate(binning.targets.label, len(binning.source.names), settings)
    if wants_shards and not (rate == 1 and "rate" in chosen.needs):
        return job.on_shards(sampling, rate)
    reason = left_to_xgboost("of rate=1") if rate == 1 else fallback_reason(settings, binning, obj)
    return job.by_xgboost(reason) if reason else job.with_own_trees(sampling)


def _with_options(params: Any, **options: Any) -> Any:
    """Return `params` with those options of `matrix` that are XGBoost's parameters too."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if dict(params).get(name, value) != value:
            raise aliquot.InvalidValueError(
                f"{name} is {value}, but {dict(params)[name]} in params"
            )
    return {**params, **given} if isinstance(params, Mapping) else [*params, *given.items()]


def _cuts_of(ref: xgb.DMatrix) -> dict[int, Any]:
    kinds = ref.feature_types or ["float"] * ref.num_col()
    return {place: c for place, c in enumerate(_host.inner_cuts(ref)) if kinds[place] != "c"}


def _check_settings(settings: _host.Settings) -> _host.Settings:
    _host.require_one_worker()
    if settings.objective == "survival:aft":
        message = "train takes no label bounds; for survival:aft, use Subsample"
        raise aliquot.InvalidValueError(message)
    if settings.tree_method != "hist":
        raise aliquot.InvalidValueError(f"train grows trees by hist, not {settings.tree_method}")
    return settings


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
