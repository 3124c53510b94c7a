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
from aliquot_xgboost._data.classes import Classes, listed, refuse_weighted_majority
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.dmatrix import MatrixTable
from aliquot_xgboost._data.inputs import Inputs
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.prepared import (
    Prepared,
    changed_options,
    read_for_evaluation,
    read_for_training,
)
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.source_table import SourceTable
from aliquot_xgboost._data.targets import Targets


class Request(NamedTuple):
    """One call of `train` or `cv`, as the user made it."""

    data: Any
    label: Any
    options: dict[str, Any]
    """A value for each of the `DataOptions`."""
    arguments: dict[str, Any]
    """The arguments that are passed on to `xgb.train` or `xgb.cv`."""
    rate: Any = None
    sampler: SamplerLike | None = None
    seed: int | None = None
    evals: Sequence[tuple[Any, str]] = ()

    def check_sampling(self) -> None:
        callbacks = self.arguments["callbacks"]
        check_sampling(self.rate, self.sampler, self.seed, callbacks, self.options["registry"])

    def sampling_callbacks(self, settings: _host.Settings, targets: Targets) -> list[Any]:
        """Return the callback that `rate` or `sampler` asks for, if either does."""
        options = {"group": targets.group, "registry": self.options["registry"]}
        _, n_rows = Collective.current().offset(len(targets.label))
        callbacks = search_sample(self.rate, self.sampler, self.seed, n_rows, **options)
        for callback in callbacks:
            callback.check(settings, self.arguments["obj"], targets.query_sizes is not None)
        return callbacks


def open_training(
    request: Request, *, has_folds: bool = False
) -> tuple[Training, SourceTable, _host.Settings]:
    """Return the training without any sampling, its training data, and its settings."""
    options = request.options
    request.check_sampling()
    model = _copy_of(request.arguments.get("xgb_model"))
    params, is_exact = split_off_search(request.arguments["params"])
    max_bin = _max_bin_of_data(request, params, model)
    params = _add_params(params, max_bin=max_bin, nthread=options["nthread"])
    settings = _checked_settings(params, model, n_classes=2)
    check_options(settings.max_bin, options["ref"], options["cuts"])
    if settings.ranks and options["group"] is not None and options["qid"] is None:
        raise aliquot.InvalidValueError(
            f"{settings.objective} takes its queries from qid=, an id for each row; group= only "
            "keeps rows together in a sample"
        )

    if isinstance(request.data, Prepared):
        prepared = request.data
    else:
        options = options | {"max_bin": settings.max_bin, "nthread": settings.threads}
        prepared = read_for_training(
            request.data, request.label, options, model, has_folds=has_folds
        )
    table = prepared._table
    classes = table.targets.classes
    if classes is not None:
        params = _with_classes(params, settings, classes)
        settings = _checked_settings(params, model, len(classes))
        refuse_weighted_majority(table.targets.label, classes, dict(params).get("scale_pos_weight"))
    evals = [_open_eval_set(data, name, prepared) for data, name in request.evals]

    objective = request.arguments["obj"]
    with limit_threads(thread_limit(settings)):
        reason = _reason_for_xgboost(table, settings, objective, model)
    plan = Plan(table, evals, GrowerOptions(objective, is_exact, request.seed))
    arguments = request.arguments | {"params": params}
    if model is not None:
        arguments["xgb_model"] = model
    return Training(plan, arguments, thread_limit(settings), reason), table, settings


def _reason_for_xgboost(
    table: SourceTable, settings: _host.Settings, objective: Any, model: xgb.Booster | None
) -> str | None:
    """Return why XGBoost must grow the trees, if it must. Only the last check reads the rows."""
    reason = support.reason_of_any_worker(
        support.reason_in_settings(settings, objective)
        or support.reason_in_reading(table.read_options.external_memory)
        or support.reason_in_model(model, table.placeholder)
    )
    return reason or support.reason_in_table(table, settings, objective)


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
    unusable = changed_options(options) - {"max_bin", "nthread", "registry"}
    if unusable:
        message = f"a DMatrix is already built, so it takes no {min(unusable)}="
        raise aliquot.InvalidValueError(message)
    params = _add_params(
        arguments["params"], max_bin=options["max_bin"], nthread=options["nthread"]
    )
    callbacks = arguments["callbacks"]
    request.check_sampling()
    if request.rate is not None or request.sampler is not None:
        model = _copy_of(arguments.get("xgb_model"))
        xgboosts_params, _ = split_off_search(params)
        settings = _host.Settings.expected(xgboosts_params, model)
        sampling = request.sampling_callbacks(settings, Targets.of_matrix(request.data))
        callbacks = [*sampling, *callbacks]
    return Call.of(arguments | {"params": params, "callbacks": callbacks}, seed=request.seed)


def _copy_of(model: Any) -> xgb.Booster | None:
    """Return `xgb_model` as a booster that training may change."""
    return None if model is None else without_report(xgb.Booster(model_file=model))


def _max_bin_of_data(request: Request, params: Any, model: xgb.Booster | None) -> Any:
    """Return the `max_bin` of the options, of `ref` or of prepared data, which is checked here."""
    options = request.options
    if not isinstance(request.data, Prepared):
        return options["max_bin"] or getattr(options["ref"], "max_bin", None)
    table = request.data._table
    _check_prepared(table, request.label, options, model)
    asked = dict(params).get("max_bin")
    if asked not in (None, table.max_bin):
        raise aliquot.InvalidValueError(
            f"max_bin is {table.max_bin}, but {asked} in params; "
            f"prepare the data with max_bin={asked}"
        )
    return table.max_bin


def _open_eval_set(data: Any, name: str, training: Prepared) -> EvalSet:
    """Check one of `evals`, and open it."""
    if not isinstance(name, str):
        raise aliquot.InvalidTypeError("each of evals is (data, name), as in ((x, y), 'valid')")
    table = training._table
    description = f"the evaluation set {name!r}"
    if isinstance(data, xgb.DMatrix):
        _check_eval_matrix(data, len(table.source.names), description)
        return EvalSet(name, MatrixTable(data, table.max_bin))
    if isinstance(data, Prepared):
        if table not in (data._table, data._table.ref):
            raise aliquot.InvalidValueError(f"prepare {description} with ref= the training data")
        return EvalSet(name, data._table)
    if isinstance(data, tuple) and len(data) == 2:
        features, label = data
        inputs = Inputs(features, {"label": label})
    else:
        inputs = Inputs(data, training._target_columns)
    return EvalSet(name, read_for_evaluation(inputs, table, description))


def _check_eval_matrix(matrix: xgb.DMatrix, n_features: int, description: str) -> None:
    if _host.is_binned(matrix):
        message = f"{description} is binned on other cuts; give what it was built from"
        raise aliquot.InvalidTypeError(message)
    if _host.is_paged(matrix):
        message = f"{description} is in external memory; give what it was built from"
        raise aliquot.InvalidTypeError(message)
    if matrix.num_col() > n_features:
        message = f"{description} has {matrix.num_col()} features, and training {n_features}"
        raise aliquot.InvalidValueError(message)


def _add_params(params: Any, **options: Any) -> Any:
    """Return `params` with the options that are not `None`, which it must not contradict."""
    added = {name: value for name, value in options.items() if value is not None}
    for name, value in added.items():
        in_params = dict(params).get(name)
        if in_params not in (None, value):
            raise aliquot.InvalidValueError(f"{name} is {value}, but {in_params} in params")
    if isinstance(params, Mapping):
        return {**params, **added}
    return [*params, *added.items()]


def _checked_settings(params: Any, model: xgb.Booster | None, n_classes: int) -> _host.Settings:
    """Return the settings for training on a source, or refuse them.

    The user may leave `num_class` to be counted from text labels. `n_classes` then stands in.
    """
    given = dict(params)
    is_multiclass = str(given.get("objective")).startswith("multi:")
    if model is None and is_multiclass and not given.get("num_class"):
        params = _add_params(params, num_class=n_classes)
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
        return _add_params(params, num_class=len(classes))
    if len(classes) != 2:
        raise aliquot.InvalidValueError(
            f"{labels}, and {settings.objective} takes two; for more, use multi:softprob"
        )
    return params


def _check_prepared(
    table: SourceTable, label: Any, options: dict[str, Any], model: xgb.Booster | None
) -> None:
    """Refuse arguments that prepared data cannot follow any more."""
    unusable = changed_options(options) - {"nthread", "registry"}
    if label is not None:
        unusable.add("label")
    if unusable:
        message = f"the data is prepared, so give {min(unusable)} to prepare"
        if isinstance(label, int):
            message += "; rounds go in num_boost_round="
        raise aliquot.InvalidValueError(message)
    if table.ref is not None:
        raise aliquot.InvalidValueError("the data was prepared with ref=, for evaluation alone")
    if Collective(table.shard.rank, table.shard.n_workers) != Collective.current():
        raise aliquot.InvalidValueError(
            "the data was prepared among other workers; prepare it inside the CommunicatorContext"
        )
    if model is not None and not _reads_data_alike(model, table):
        raise aliquot.InvalidValueError(
            "xgb_model has other columns, categories, classes or another missing value than "
            "the prepared data; give train the source itself"
        )


def _reads_data_alike(model: xgb.Booster, table: SourceTable) -> bool:
    """Return whether a table was read as the model's training data was."""
    model_schema = Schema.of(model)
    table_schema = table.schema
    if not model_schema.columns:  # the model has no record to compare with
        table_schema = replace(table_schema, columns=None)
    return (
        model_schema.with_kinds_only() == table_schema.with_kinds_only()
        and model.feature_names == table.features.names
        and _host.categories_of(model) == table.features.categories
    )
