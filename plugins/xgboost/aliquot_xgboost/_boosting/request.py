"""From the arguments of `train` or `cv` to a `Job`: check them, and sketch the data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xgboost as xgb

import aliquot
from aliquot.rows import SamplerLike, as_sampler
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.job import Job
from aliquot_xgboost._boosting.report import without_report
from aliquot_xgboost._boosting.shards import Disjoint
from aliquot_xgboost._callback.draws import SamplerOptions, check_request
from aliquot_xgboost._callback.subsample import Subsample
from aliquot_xgboost._data.binning import Binning
from aliquot_xgboost._data.classes import Classes, listed, warn_of_weighted_majority
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.prepared import Prepared, changed, read_for_training
from aliquot_xgboost._data.schema import Schema

_LEAST_RATE = 1e-6


class Request(NamedTuple):
    data: Any
    label: Any
    options: dict[str, Any]
    """All the `DataOptions`."""
    arguments: dict[str, Any]
    """For `xgb.train` or `xgb.cv`."""
    rate: Any = None
    sampler: SamplerLike | None = None
    seed: int | None = None
    evals: Sequence[tuple[Any, str]] = ()


def job_of(request: Request) -> Job:
    data, label, options, arguments, rate, sampler, seed, evals = request
    registry = options["registry"] or aliquot.Registry.default()
    chosen = Disjoint() if sampler is None else as_sampler(sampler, registry)
    _check_sampling(rate, arguments["callbacks"])
    check_request(chosen, rate, seed, rate_optional=True)
    model = copy_of(arguments.get("xgb_model"))
    if isinstance(data, Prepared):
        _check_prepared(data._binning, label, options, model)
    max_bin = data._binning.max_bin if isinstance(data, Prepared) else None
    if max_bin and (asked := dict(arguments["params"]).get("max_bin")) not in (None, max_bin):
        raise aliquot.InvalidValueError(
            f"max_bin is {max_bin}, but {asked} in params; prepare the data with max_bin={asked}"
        )
    max_bin = options["max_bin"] or max_bin or getattr(options["ref"], "max_bin", None)
    params = _with(arguments["params"], max_bin=max_bin, nthread=options["nthread"])
    settings = _settings(params, model, n_classes=2)
    check_options(settings.max_bin, options["ref"], options["cuts"])
    if settings.ranks and options["group"] is not None and options["qid"] is None:
        raise aliquot.InvalidValueError(
            f"{settings.objective} takes its queries from qid=, an id for each row; group= only "
            "keeps rows together in a sample"
        )
    sampling = SamplerOptions(chosen, seed, None, registry.backend("cpu"))
    if wants_shards := rate not in (None, 1) or sampler is not None:
        sampling.check(settings, arguments["obj"] is not None)

    resolved = {"max_bin": settings.max_bin, "nthread": settings.threads, "registry": registry}
    prepared = (
        data
        if isinstance(data, Prepared)
        else read_for_training(data, label, options | resolved, model)
    )
    binning = prepared._binning
    if (classes := binning.targets.classes) is not None:
        params = _with_classes(params, settings, classes)
        settings = _settings(params, model, len(classes))
        positive = dict(params).get("scale_pos_weight")
        warn_of_weighted_majority(binning.targets.label, classes, positive)
    eval_sets = [EvalSet.of(each, name, prepared) for each, name in evals]
    arguments = arguments | {"params": params} | ({} if model is None else {"xgb_model": model})
    return Job(settings, binning, eval_sets, arguments, sampling, rate, wants_shards)


def copy_of(model: Any) -> xgb.Booster | None:
    """Return `xgb_model` as a booster that training may change."""
    return None if model is None else without_report(xgb.Booster(model_file=model))


def _with(params: Any, **options: Any) -> Any:
    """Return `params` with more, which it must not contradict."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if dict(params).get(name) not in (None, value):
            raise aliquot.InvalidValueError(
                f"{name} is {value}, but {dict(params)[name]} in params"
            )
    return {**params, **given} if isinstance(params, Mapping) else [*params, *given.items()]


def _settings(params: Any, model: xgb.Booster | None, n_classes: int) -> _host.Settings:
    """Return the settings. `num_class` may be left to text labels, which are not yet read."""
    _host.require_one_worker()
    given = dict(params)
    if model is None and str(given.get("objective")).startswith("multi:"):
        params = params if given.get("num_class") else _with(params, num_class=n_classes)
    settings = _host.Settings.expected(params, model)
    if settings.objective == "survival:aft":
        message = "train takes no label bounds; for survival:aft, use Subsample"
        raise aliquot.InvalidValueError(message)
    if settings.tree_method != "hist":
        raise aliquot.InvalidValueError(f"train grows trees by hist, not {settings.tree_method}")
    return settings


def _with_classes(params: Any, settings: _host.Settings, classes: Classes) -> Any:
    """Return the parameters for text labels."""
    labels = f"the label is text, of {len(classes):,} classes ({listed(classes)})"
    if not settings.classifies:
        raise aliquot.InvalidTypeError(f"{labels}, and {settings.objective} takes numbers")
    if settings.objective.startswith("multi:"):
        return _with(params, num_class=len(classes))
    if len(classes) != 2:
        raise aliquot.InvalidValueError(
            f"{labels}, and {settings.objective} takes two; for more, use multi:softprob"
        )
    return params


def _check_sampling(rate: Any, callbacks: Sequence[Any] | None) -> None:
    if callable(rate):
        raise aliquot.InvalidTypeError("train takes one rate; Subsample takes a function")
    if isinstance(rate, float) and 0 < rate < _LEAST_RATE:
        raise aliquot.InvalidValueError(f"rate must be at least {_LEAST_RATE:g}, not {rate:g}")
    if any(isinstance(callback, Subsample) for callback in callbacks or ()):
        raise aliquot.InvalidValueError("give train sampler= and rate=, not a Subsample callback")


def _check_prepared(
    binning: Binning, label: Any, options: dict[str, Any], model: xgb.Booster | None
) -> None:
    given = changed(options) | ({} if label is None else {"label": label})
    if extra := given.keys() - {"nthread", "registry"}:
        hint = "; rounds go in num_boost_round=" * isinstance(label, int)
        raise aliquot.InvalidValueError(
            f"the data is prepared, so give {min(extra)} to prepare{hint}"
        )
    if not binning.features.sketched:
        raise aliquot.InvalidValueError("the data was prepared with ref=, for evaluation alone")
    if model is not None:
        theirs = Schema.of(model), model.feature_names, _host.categories_of(model)
        if theirs != (binning.schema, binning.features.names, binning.features.categories):
            raise aliquot.InvalidValueError(
                "xgb_model has other columns, categories, classes or another missing value than "
                "the prepared data; give train the source itself"
            )
