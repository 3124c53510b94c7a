"""Opening the user's data: choosing its features, and reading its targets and its categories."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb

import aliquot
from aliquot._columns import CATEGORIES, Meaning, in_known_order, meanings_of, read_as_trained
from aliquot.sources import Source, open_source
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import find_categories
from aliquot_xgboost._data.cuts import fixed_cuts
from aliquot_xgboost._data.features import Features, choose_features
from aliquot_xgboost._data.inputs import Inputs, ReadOptions
from aliquot_xgboost._data.repeat_check import RepeatChecked
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.source_table import SourceTable
from aliquot_xgboost._data.targets import Targets, column_names, names_columns
from aliquot_xgboost._data.times import check_precision


class _Template(NamedTuple):
    """The columns that new data must have, as earlier data or an earlier model has settled them."""

    owner: xgb.Booster | xgb.DMatrix | None
    """The model or matrix that has the names of the features, or `None` if nothing is settled."""
    argument: str
    """What an error message calls the owner."""
    categories: dict[str, Any]
    meanings: Mapping[str, Meaning] | None


def open_table(
    inputs: Inputs,
    options: ReadOptions,
    max_bin: int,
    model: xgb.Booster | xgb.DMatrix | None = None,
    ref: SourceTable | xgb.DMatrix | None = None,
) -> SourceTable:
    """Open the data, and read its targets and its categories.

    Args:
        model: For a training set, a model or matrix whose columns and categories it must follow.
        ref: For an evaluation set, the training data, which also gives it its cuts.
    """
    template = _template_of(model, ref)
    whole = _open_source(inputs, template, options.registry)
    # This comes first, because `RepeatChecked` does not pass on how a text file spelt its values.
    own_meanings = None if whole.schema is None else meanings_of(whole)
    if not inputs.is_in_memory:
        whole = RepeatChecked(whole)
    source = _narrow_to_features(whole, inputs, template)
    fixed = fixed_cuts(inputs.cuts, source, max_bin)
    targets = Targets.read(whole, inputs.targets, inputs.filter, options.limit, inputs.classes)
    if source.n_rows is not None:
        targets.check_rows(source.n_rows)

    if ref is not None:
        features = _evaluation_features(template, options)
        return SourceTable(source, features, targets, max_bin, options, fixed, ref=ref)

    categories = find_categories(source, template.categories, options.limit)
    check_precision(source, max_bin, options.limit)
    meanings = template.meanings
    if meanings is None and own_meanings is not None:
        meanings = {name: own_meanings[name] for name in source.names}
        meanings |= dict.fromkeys(categories, Meaning(CATEGORIES))
    features = Features(
        names=None if source.schema is None else list(source.names),
        categories=categories,
        missing=_missing_value(options, default_from=inputs.cuts),
        meanings=meanings,
    )
    return SourceTable(
        source,
        features,
        targets,
        max_bin,
        options,
        fixed,
        chosen_from=None if inputs.columns is None else whole.names,
        is_in_memory=inputs.is_in_memory,
    )


def _template_of(
    model: xgb.Booster | xgb.DMatrix | None, ref: SourceTable | xgb.DMatrix | None
) -> _Template:
    if isinstance(ref, SourceTable):
        return _Template(ref.placeholder, "ref", ref.features.categories, ref.features.meanings)
    owner = ref or model
    argument = "xgb_model" if isinstance(model, xgb.Booster) else "ref"
    return _Template(owner, argument, _host.categories_of(owner), Schema.of(owner).columns)


def _open_source(inputs: Inputs, template: _Template, registry: Any) -> Source:
    """Return all the columns of the data, read as the template's were."""
    named = [given for given in inputs.targets.values() if names_columns(given)]
    needs = [inputs.columns, *named] if inputs.filter is None else []
    whole = open_source(inputs.data, needs=needs, registry=registry)
    if not whole.repeatable:
        raise aliquot.InvalidValueError(
            "this source can be read only once, and a matrix takes several passes; give a "
            "table, a path, or a function that returns the batches anew"
        )
    by_position = _argument_by_position(inputs)
    if by_position is not None:
        whole = in_known_order(whole, by_position)
    whole = whole.with_categories(template.categories)
    return read_as_trained(whole, template.meanings) if template.meanings else whole


def _argument_by_position(inputs: Inputs) -> str | None:
    """Return the first argument that is matched with the rows by their positions, if one is."""
    for role, given in inputs.targets.items():
        if given is not None and not names_columns(given):
            return f"{role}= as an array"
    return "folds=" if inputs.has_folds else None


def _narrow_to_features(whole: Source, inputs: Inputs, template: _Template) -> Source:
    """Return the feature columns of the rows that pass the filter."""
    by_role = column_names(whole, inputs.targets)
    target_names = [name for names in by_role.values() for name in names]
    chosen = choose_features(whole, inputs.columns, target_names, template.owner, template.argument)
    if inputs.filter is None and chosen == list(whole.names):
        return whole
    return whole.narrow(chosen, inputs.filter)


def _evaluation_features(template: _Template, options: ReadOptions) -> Features:
    assert template.owner is not None
    return Features(
        names=list(template.owner.feature_names or ()) or None,
        categories=template.categories,
        missing=_missing_value(options, default_from=template.owner),
        refuses_infinities=True,
        meanings=template.meanings,
    )


def _missing_value(options: ReadOptions, default_from: Any) -> float:
    """Return the user's `missing=`, or else that of a sketch or a matrix, or else NaN."""
    missing = options.missing
    if missing is None:
        missing = getattr(default_from, "missing", None)
    return np.nan if missing is None else float(missing)
