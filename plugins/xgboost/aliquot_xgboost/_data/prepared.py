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
from aliquot_xgboost._data.binning import Binning, Inputs, ReadOptions
from aliquot_xgboost._data.matrix import check_options
from aliquot_xgboost._data.schema import Schema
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

    def __init__(self, binning: Binning, named: dict[str, Any]) -> None:
        self._binning = binning
        self._named = named  # the targets that were given as columns

    def __repr__(self) -> str:
        shape = len(self._binning.targets.label), len(self._binning.source.names)
        return "<Prepared: {:,} rows of {:,} features>".format(*shape)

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
    if not isinstance(ref := given["ref"], Prepared):
        max_bin = check_options(given["max_bin"], ref, given["cuts"])
        prepared = read_for_training(data, label, given | {"max_bin": max_bin})
        _ = prepared._binning.cuts  # reads the features, so that bad ones are refused now
        return prepared
    if extra := changed(given).keys() - {"ref", "filter", *_ROLES}:
        raise aliquot.InvalidValueError(f"ref brings its own {min(extra)}; leave that out")
    own = {"label": label} | {role: given[role] for role in _ROLES}
    targets = ref._named | {role: value for role, value in own.items() if value is not None}
    inputs = Inputs(data, targets, filter=given["filter"])
    return Prepared(read_for_evaluation(inputs, ref._binning, "the evaluation set"), ref._named)


def with_defaults(options: DataOptions) -> dict[str, Any]:
    if unknown := options.keys() - _DEFAULTS.keys():
        raise aliquot.InvalidTypeError(f"unknown keyword {min(unknown)!r}")
    return _DEFAULTS | options


def changed(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are not at their defaults."""
    return {
        name: value
        for name, value in options.items()
        if type(value) is not type(_DEFAULTS[name]) or value != _DEFAULTS[name]
    }


def read_for_training(
    data: Any, label: Any, options: dict[str, Any], model: xgb.Booster | xgb.DMatrix | None = None
) -> Prepared:
    """Open the data. Its columns, categories and schema are those of `model`, if there is one."""
    if isinstance(data, xgb.DMatrix):
        raise aliquot.InvalidTypeError("a DMatrix needs no preparing; give it to train as it is")
    if label is None:
        raise aliquot.InvalidValueError("train needs label: an array, or the name of a column")
    schema, cuts = Schema.of(model if isinstance(model, xgb.Booster) else None), options["cuts"]
    how = ReadOptions(**{name: options[name] for name in ReadOptions.__annotations__})
    if (ref := options["ref"]) is not None:  # as fixed cuts, since training must know its own range
        cuts = _cuts_of(ref)
    if how.missing is None:
        how = replace(how, missing=schema.missing if ref is None else ref.missing)
    targets = {"label": label} | {role: options[role] for role in _ROLES}
    what = options["columns"], options["filter"], cuts, schema.classes
    by_position = options.get("folds") is not None
    inputs = Inputs(data, targets | {"group": options["group"]}, *what, by_position)
    binning = Binning.of(inputs, how, options["max_bin"], model or ref)
    return Prepared(binning, {role: v for role, v in targets.items() if names_columns(v)})


def _cuts_of(ref: xgb.DMatrix) -> dict[int, Any]:
    kinds = ref.feature_types or ["float"] * ref.num_col()
    return {place: c for place, c in enumerate(_host.inner_cuts(ref)) if kinds[place] != "c"}


def read_for_evaluation(inputs: Inputs, like: Binning, name: str) -> Binning:
    """Read the targets of data that is to be binned `like` the training data."""
    if "label" not in inputs.targets:
        raise aliquot.InvalidTypeError(f"give {name} as (features, label)")
    needs = {"base_margin": like.targets.base_margin, "qid": like.targets.group_sizes}
    for role, used in needs.items():
        if used is not None and inputs.targets.get(role) is None:
            raise aliquot.InvalidTypeError(
                f"training has a {role} and {name} has none; give a DMatrix, or a source with "
                "that column"
            )
    inputs = replace(inputs, classes=like.targets.classes)
    if like.chosen_from is not None:  # the same are chosen, unless it has just those
        inputs = replace(inputs, data=open_source(inputs.data, registry=like.read_options.registry))
        by_name = inputs.data.schema is not None and like.features.names
        if not by_name and len(inputs.data.names) == len(like.chosen_from):
            inputs = replace(inputs, columns=like.positions)
    found = Binning.of(inputs, like.read_options, like.max_bin, ref=like)
    if found.targets.classes != like.targets.classes:
        raise aliquot.InvalidTypeError(f"{name} has text labels, and training has numbers")
    return found
