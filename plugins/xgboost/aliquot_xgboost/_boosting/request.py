"""From the arguments of `train` or `cv` to what is run: check them, and open the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import xgboost as xgb

import aliquot
from aliquot.hosts import limit_threads
from aliquot.rows import SamplerLike
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import support
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.matrix_calls import Call
from aliquot_xgboost._boosting.params import split_off_search, thread_limit
from aliquot_xgboost._boosting.report import without_report
from aliquot_xgboost._boosting.sampling import check_sampling, search_sample
from aliquot_xgboost._boosting.state import GrowerOptions
from aliquot_xgboost._boosting.trainer import Plan
from aliquot_xgboost._boosting.training import Training
from aliquot_xgboost._data.binning import Binning, Inputs
from aliquot_xgboost._data.classes import Classes, listed, refuse_weighted_majority
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.dmatrix import MatrixTable
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.prepared import Prepared, changed, read_for_evaluation, read_for_training
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.targets import Targets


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

    def sampling_callbacks(self, settings: _host.Settings, targets: Targets) -> list[Any]:
        """Return the callback that `rate` or `sampler` asks for, if either does."""
        options = {"group": targets.group, "registry": self.options["registry"]}
        _, n_rows = Collective.current().offset(len(targets.label))
        callbacks = search_sample(self.rate, self.sampler, self.seed, n_rows, **options)
        for callback in callbacks:
            callback.check(settings, self.arguments["obj"], targets.group_sizes is not None)
        return callbacks


def open_training(request: Request) -> tuple[Training, Binning, _host.Settings]:
    """Return the training without any sampling, its training data, and its settings."""
    data, label, options, arguments = request[:4]
    check_sampling(
        request.rate, request.sampler, request.seed, arguments["callbacks"], options["registry"]
    )
    model = copy_of(arguments.get("xgb_model"))
    params, is_exact = split_off_search(arguments["params"])
    params = _with(params, max_bin=_max_bin(request, params, model), nthread=options["nthread"])
    settings = _settings(params, model, n_classes=2)
    check_options(settings.max_bin, options["ref"], options["cuts"])
    if settings.ranks and options["group"] is not None and options["qid"] is None:
        raise aliquot.InvalidValueError(
            f"{settings.objective} takes its queries from qid=, an id for each row; group= only "
            "keeps rows together in a sample"
        )

    resolved = options | {"max_bin": settings.max_bin, "nthread": settings.threads}
    is_prepared = isinstance(data, Prepared)
    prepared = data if is_prepared else read_for_training(data, label, resolved, model)
    binning = prepared._binning
    if (classes := binning.targets.classes) is not None:
        params = _with_classes(params, settings, classes)
        settings = _settings(params, model, len(classes))
        positive = dict(params).get("scale_pos_weight")
        refuse_weighted_majority(binning.targets.label, classes, positive)
    evals = [_eval_set(each, name, prepared) for each, name in request.evals]

    objective = arguments["obj"]
    with limit_threads(thread_limit(settings)):
        reason = support.reason_of_any_worker(
            support.reason_in_settings(settings, objective)
            or support.reason_in_reading(binning.read_options.external_memory)
            or support.reason_in_model(model, binning.placeholder)
        ) or support.reason_in_table(binning, settings, objective)
    plan = Plan(binning, evals, GrowerOptions(objective, is_exact, request.seed))
    arguments = arguments | {"params": params} | ({} if model is None else {"xgb_model": model})
    return Training(plan, arguments, thread_limit(settings), reason), binning, settings


def call_on_matrix(request: Request) -> Call:
    """Return the call of XGBoost's that a request on a `DMatrix` stands for.

    A matrix has its labels, so the arguments after it are those of `xgb.train`: the number of
    rounds where a source's label would be, and then the evaluation sets.
    """
    arguments = request.arguments | {"dtrain": request.data}
    if request.evals:
        arguments["evals"] = request.evals
    if request.label is not None:
        if isinstance(arguments["num_boost_round"], list | tuple):
            arguments["evals"] = arguments["num_boost_round"]
        if not isinstance(request.label, Integral):
            raise aliquot.InvalidTypeError("a DMatrix has its own label; give the rounds after it")
        arguments["num_boost_round"] = request.label
    options = request.options
    if extra := changed(options).keys() - {"max_bin", "nthread", "registry"}:
        raise aliquot.InvalidValueError(f"a DMatrix is already built, so it takes no {min(extra)}=")
    params = _with(arguments["params"], max_bin=options["max_bin"], nthread=options["nthread"])
    callbacks = arguments["callbacks"]
    check_sampling(request.rate, request.sampler, request.seed, callbacks, options["registry"])
    if request.rate is not None or request.sampler is not None:
        model = copy_of(arguments.get("xgb_model"))
        settings = _host.Settings.expected(split_off_search(params)[0], model)
        callbacks[:0] = request.sampling_callbacks(settings, Targets.of_matrix(request.data))
    return Call.of(arguments | {"params": params, "callbacks": callbacks}, seed=request.seed)


def copy_of(model: Any) -> xgb.Booster | None:
    """Return `xgb_model` as a booster that training may change."""
    return None if model is None else without_report(xgb.Booster(model_file=model))


def _max_bin(request: Request, params: Any, model: xgb.Booster | None) -> Any:
    """Return the `max_bin` that the data brings, if it brings one."""
    options = request.options
    if not isinstance(request.data, Prepared):
        return options["max_bin"] or getattr(options["ref"], "max_bin", None)
    binning = request.data._binning
    _check_prepared(binning, request.label, options, model)
    asked = dict(params).get("max_bin")
    if asked not in (None, binning.max_bin):
        raise aliquot.InvalidValueError(
            f"max_bin is {binning.max_bin}, but {asked} in params; "
            f"prepare the data with max_bin={asked}"
        )
    return binning.max_bin


def _eval_set(data: Any, name: str, training: Prepared) -> EvalSet:
    """Check one of `evals`, and open it."""
    if not isinstance(name, str):
        raise aliquot.InvalidTypeError("each of evals is (data, name), as in ((x, y), 'valid')")
    like = training._binning
    called = f"the evaluation set {name!r}"
    if _host.is_binned(data):
        raise aliquot.InvalidTypeError(
            f"{called} is binned on other cuts; give what it was built from"
        )
    if isinstance(data, xgb.DMatrix):
        if _host.is_paged(data):
            raise aliquot.InvalidTypeError(
                f"{called} is in external memory; give what it was built from"
            )
        if data.num_col() > len(like.source.names):
            message = (
                f"{called} has {data.num_col()} features, and training {len(like.source.names)}"
            )
            raise aliquot.InvalidValueError(message)
        return EvalSet(name, MatrixTable(data, like.max_bin))
    if isinstance(data, Prepared):
        if like not in (data._binning, data._binning.ref):
            raise aliquot.InvalidValueError(f"prepare {called} with ref= the training data")
        return EvalSet(name, data._binning)
    if isinstance(data, tuple) and len(data) == 2:
        return EvalSet(name, read_for_evaluation(Inputs(data[0], {"label": data[1]}), like, called))
    return EvalSet(name, read_for_evaluation(Inputs(data, training._named), like, called))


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
    given = dict(params)
    if model is None and str(given.get("objective")).startswith("multi:"):
        params = params if given.get("num_class") else _with(params, num_class=n_classes)
    settings = _host.Settings.expected(params, model)
    if settings.objective == "survival:aft":
        message = "a source has no label bounds; for survival:aft, give train a DMatrix"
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


def _check_prepared(
    binning: Binning, label: Any, options: dict[str, Any], model: xgb.Booster | None
) -> None:
    given = changed(options) | ({} if label is None else {"label": label})
    if extra := given.keys() - {"nthread", "registry"}:
        hint = "; rounds go in num_boost_round=" if isinstance(label, int) else ""
        raise aliquot.InvalidValueError(
            f"the data is prepared, so give {min(extra)} to prepare{hint}"
        )
    if binning.ref is not None:
        raise aliquot.InvalidValueError("the data was prepared with ref=, for evaluation alone")
    if Collective(binning.shard.rank, binning.shard.n_workers) != Collective.current():
        raise aliquot.InvalidValueError(
            "the data was prepared among other workers; prepare it inside the CommunicatorContext"
        )
    if model is not None:
        theirs = Schema.of(model).essentials, model.feature_names, _host.categories_of(model)
        own = binning.schema if Schema.of(model).columns else replace(binning.schema, columns=None)
        if theirs != (own.essentials, binning.features.names, binning.features.categories):
            raise aliquot.InvalidValueError(
                "xgb_model has other columns, categories, classes or another missing value than "
                "the prepared data; give train the source itself"
            )
