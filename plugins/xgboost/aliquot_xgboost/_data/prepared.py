"""`prepare`: data that is read and binned once, for any number of runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.sources import open_source
from aliquot_xgboost import _host
from aliquot_xgboost._data.inputs import Inputs, ReadOptions
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.opening import open_table
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.source_table import SourceTable
from aliquot_xgboost._data.targets import names_columns

_ROLES = "weight", "qid", "base_margin"


class DataOptions(TypedDict, total=False):
    """The options of `train` that say what to read, and how to bin it."""

    columns: Sequence[str | int] | None
    filter: Any
    weight: Any
    qid: Any
    base_margin: Any
    group: Any
    cuts: Any
    missing: float | None
    external_memory: bool
    memory_limit: int | str | None
    max_bin: int | None
    ref: Any
    eps: float | None
    sketcher: str | Sketcher
    nthread: int | None
    device: str | Backend
    registry: aliquot.Registry | None


_DEFAULTS: dict[str, Any] = dict.fromkeys(DataOptions.__annotations__)
_DEFAULTS |= {"external_memory": False, "sketcher": "quantile", "device": "auto"}


class Prepared:
    """What `prepare` returns. Threads may share it; other processes must prepare their own."""

    def __init__(self, binning: SourceTable, named: dict[str, Any]) -> None:
        self._table = binning
        self._target_columns = named  # by role, the targets that were given as names of columns

    def __repr__(self) -> str:
        n_rows = len(self._table.targets.label)
        n_features = len(self._table.source.names)
        return f"<Prepared: {n_rows:,} rows of {n_features:,} features>"

    def __reduce__(self) -> Any:
        raise aliquot.InvalidTypeError(
            "prepared data cannot be pickled or copied; use threads, or prepare in each process"
        )


def prepare(data: Any, label: Any = None, **options: Unpack[DataOptions]) -> Prepared:
    """Find a source's cuts, for `train` and `cv` to take as their `data`, as in a parameter search.

    The first run bins the rows, and later ones use those bins, which take two bytes a value as a
    rule. The source must stay as it is meanwhile. The arguments are those of `train`.

    Keyword Args:
        ref: Prepared training data. The result is then an evaluation set for it, with its columns,
            cuts, categories and classes, and by default with the same columns as targets.
    """
    given = with_defaults(options)
    ref = given["ref"]
    if isinstance(ref, Prepared):
        return _prepare_for_evaluation(data, label, given, ref)
    max_bin = check_options(given["max_bin"], ref, given["cuts"])
    prepared = read_for_training(data, label, given | {"max_bin": max_bin})
    _ = prepared._table.cuts  # reads the features, so that bad ones are refused now
    return prepared


def _prepare_for_evaluation(
    data: Any, label: Any, options: dict[str, Any], training: Prepared
) -> Prepared:
    unusable = changed_options(options) - {"ref", "filter", *_ROLES}
    if unusable:
        raise aliquot.InvalidValueError(f"ref brings its own {min(unusable)}; leave that out")
    targets = dict(training._target_columns)
    for role, value in _targets_in(label, options).items():
        if value is not None:
            targets[role] = value
    inputs = Inputs(data, targets, filter=options["filter"])
    table = read_for_evaluation(inputs, training._table, "the evaluation set")
    return Prepared(table, training._target_columns)


def _targets_in(label: Any, options: dict[str, Any]) -> dict[str, Any]:
    return {"label": label} | {role: options[role] for role in _ROLES}


def with_defaults(options: DataOptions) -> dict[str, Any]:
    """Return a value for every one of the `DataOptions`, and refuse any other keyword."""
    unknown = options.keys() - _DEFAULTS.keys()
    if unknown:
        raise aliquot.InvalidTypeError(f"unknown keyword {min(unknown)!r}")
    return _DEFAULTS | options


def changed_options(options: dict[str, Any]) -> set[str]:
    """Return the names of the options that are not at their defaults."""
    # The types are compared first, because an array would be compared element by element.
    return {
        name
        for name, value in options.items()
        if type(value) is not type(_DEFAULTS[name]) or value != _DEFAULTS[name]
    }


def read_for_training(
    data: Any,
    label: Any,
    options: dict[str, Any],
    model: xgb.Booster | None = None,
    *,
    has_folds: bool = False,
) -> Prepared:
    """Open the data. Its columns, categories and schema are those of `model`, if there is one."""
    if isinstance(data, xgb.DMatrix):
        raise aliquot.InvalidTypeError("a DMatrix needs no preparing; give it to train as it is")
    if label is None:
        raise aliquot.InvalidValueError("train needs label: an array, or the name of a column")
    schema = Schema.of(model)
    ref = options["ref"]
    read_options = ReadOptions(**{name: options[name] for name in ReadOptions.__annotations__})
    if read_options.missing is None:
        read_options = replace(read_options, missing=schema.missing if ref is None else ref.missing)
    targets = _targets_in(label, options)
    inputs = Inputs(
        data,
        targets | {"group": options["group"]},
        columns=options["columns"],
        filter=options["filter"],
        # `ref` gives only inner cuts here, since a training set must know its own range.
        cuts=options["cuts"] if ref is None else _numeric_cuts_of(ref),
        classes=schema.classes,
        has_folds=has_folds,
    )
    table = open_table(inputs, read_options, options["max_bin"], model or ref)
    target_columns = {role: value for role, value in targets.items() if names_columns(value)}
    return Prepared(table, target_columns)


def _numeric_cuts_of(ref: xgb.DMatrix) -> dict[int, Any]:
    types = ref.feature_types or ["float"] * ref.num_col()
    cuts = _host.inner_cuts(ref)
    return {column: values for column, values in enumerate(cuts) if types[column] != "c"}


def read_for_evaluation(inputs: Inputs, training: SourceTable, name: str) -> SourceTable:
    """Open data that is to be binned like `training`. Error messages call it `name`."""
    if "label" not in inputs.targets:
        raise aliquot.InvalidTypeError(f"give {name} as (features, label)")
    required = {"base_margin": training.targets.base_margin, "qid": training.targets.query_sizes}
    for role, in_training in required.items():
        if in_training is not None and inputs.targets.get(role) is None:
            raise aliquot.InvalidTypeError(
                f"training has a {role} and {name} has none; give a DMatrix, or a source with "
                "that column"
            )
    inputs = replace(inputs, classes=training.targets.classes)
    if training.chosen_from is not None:
        # Without names, data that is as wide as training's has its features in the same positions.
        source = open_source(inputs.data, registry=training.read_options.registry)
        inputs = replace(inputs, data=source)
        is_matched_by_name = source.schema is not None and training.features.names
        if not is_matched_by_name and len(source.names) == len(training.chosen_from):
            inputs = replace(inputs, columns=training.positions)
    table = open_table(inputs, training.read_options, training.max_bin, ref=training)
    if table.targets.classes != training.targets.classes:
        raise aliquot.InvalidTypeError(f"{name} has text labels, and training has numbers")
    return table
