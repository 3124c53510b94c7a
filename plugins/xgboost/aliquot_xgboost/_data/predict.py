"""`predict`: scoring a source in batches, read as the model's training data was."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import held_to, in_known_order
from aliquot.sources import Batch, Source, as_numbers, open_source
from aliquot_xgboost import _host
from aliquot_xgboost._data.binning import ReadOptions
from aliquot_xgboost._data.features import Features, choose_features, parts_of
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.targets import checked_numbers, names_columns, on_host
from aliquot_xgboost._lazy import pa


def predict(
    model: Any,
    data: Any,
    *,
    labels: bool = False,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    base_margin: Any = None,
    filter: Any = None,
    missing: float | None = None,
    memory_limit: int | str | None = None,
    registry: aliquot.Registry | None = None,
) -> NDArray[Any]:
    """Return what `Booster.predict` would for each row of any source, in the source's order.

    The model's columns are found by name, and others are ignored. Categories are matched by value.
    One that training lacked counts as missing, and a warning says in how many rows. A column of
    another kind than `train` was given, such as numbers for dates, is an error.

    Args:
        model: A `Booster`, a fitted estimator, or the path of a saved model.
        labels: Return the likeliest class of a classifier, as its label was given to training.
        iteration_range: By default all the rounds, but up to the best for an estimator or its file.
        base_margin: An array, or names of columns.
        missing: By default that of training.
        memory_limit: For the batches being read; `"512MB"` by default. The result comes on top.
    """
    booster = _booster_of(model)
    schema, settings = Schema.of(booster), _host.Settings.of(booster)
    if labels and (output_margin or not settings.classifies):
        cause = "output_margin" if output_margin else f"a model of {settings.objective}"
        raise aliquot.InvalidValueError(f"labels=True does not go with {cause}")
    if isinstance(model, xgb.XGBModel) and model.missing == model.missing != schema.missing:
        schema = replace(schema, missing=model.missing, missing_code=True)
    if isinstance(model, xgb.XGBModel) or (model is not booster and _host.is_estimators(booster)):
        iteration_range = iteration_range or (0, getattr(booster, "best_iteration", -1) + 1)
    missing = schema.missing if missing is None else missing
    limit = ReadOptions(missing, False, memory_limit, None, "cpu", registry).limit

    margins = base_margin if names_columns(base_margin) else None
    needs = [booster.feature_names, *([margins] if margins else [])]
    whole = open_source(data, needs=needs if filter is None else [], registry=registry)
    categories = _host.categories_of(booster)
    whole = in_known_order(whole, "the predictions").with_categories(categories)
    if schema.columns:
        whole = held_to(whole, schema.columns)
    margins = whole.find(margins) if margins else []
    if both := {*margins} & {*(booster.feature_names or ())}:
        raise aliquot.InvalidValueError(f"{min(both)!r} is a feature; give base_margin as an array")
    names = _feature_columns(whole, booster, schema, margins)
    absent = np.nan if missing is None else float(missing)
    known_names = list(booster.feature_names or ()) or None
    features = Features(known_names, categories, absent, meanings=schema.columns)
    given = None if base_margin is None or margins else checked_numbers("base_margin", base_margin)

    options: Any = {"margin": labels or output_margin, "rounds": iteration_range or (0, 0)}
    source, parts, start = whole.narrow([*names, *margins], filter), [], 0
    for values, base in _parts(source, features, len(names), limit):
        rows = slice(start, start := start + values.shape[0])
        if schema.missing_code and categories:
            codes = np.isin(booster.feature_names or [], [*categories])
            values = np.where(codes & (values == schema.missing), np.nan, values)
        if given is not None and len(base := given[rows]) < values.shape[0]:
            raise aliquot.InvalidValueError(f"base_margin has {len(given):,} rows, the data more")
        parts.append(on_host(_host.predict_rows(booster, settings, values, base, **options)))
    if given is not None and start < len(given):
        raise aliquot.InvalidValueError(f"base_margin has {len(given):,} rows, the data {start:,}")
    if not parts:  # one row shows the shape
        blank = np.full((1, len(names)), np.nan, np.float32)
        parts.append(_host.predict_rows(booster, settings, blank, None, **options)[:0])
    features.warn_of_unseen(stacklevel=3)
    scores = np.concatenate(parts)
    return _labels(scores, settings, schema) if labels else scores


def classes(model: Any) -> NDArray[Any] | None:
    """Return the labels that a model's classes stand for, or `None` if it was given numbers.

    They are in the order of the columns of `predict`. Of two, a probability is that of the second.
    """
    found = Schema.of(_booster_of(model)).classes
    return None if found is None else np.array(found)


def _booster_of(model: Any) -> xgb.Booster:
    if isinstance(model, str | os.PathLike):
        if not os.path.isfile(model):  # noqa: PTH113
            raise aliquot.InvalidValueError(f"there is no model at {os.fspath(model)!r}")
        try:
            return xgb.Booster(model_file=model)
        except (xgb.core.XGBoostError, UnicodeDecodeError) as error:
            message = f"{os.fspath(model)!r} is not a model that XGBoost can load"
            raise aliquot.InvalidValueError(message) from error
    if not isinstance(model, xgb.Booster | xgb.XGBModel):
        kind = type(model).__name__
        raise aliquot.InvalidTypeError(
            f"model must be a Booster, an estimator or a path, not {kind}"
        )
    return model if isinstance(model, xgb.Booster) else model.get_booster()


def _feature_columns(
    source: Source, booster: xgb.Booster, schema: Schema, margins: list[str]
) -> list[str]:
    chosen = schema.positions if len(source.names) == schema.width else None
    return choose_features(source, chosen, margins, booster, "the model")


def _parts(source: Source, features: Features, width: int, limit: int) -> Iterator[tuple[Any, Any]]:
    """Yield the first `width` columns as XGBoost takes them, and any others as base margins."""
    for batch in features.read(source, limit):
        base = None
        if batch.shape[1] > width:
            batch, base = _split(batch, width)
        if not isinstance(batch, pa.RecordBatch):
            yield features.convert(batch), base
            continue
        (columns,) = features.values(batch)
        for rows in parts_of(*batch.shape):
            part = np.stack([column[rows] for column in columns]).T
            yield part, None if base is None else base[rows]


def _split(batch: Batch, width: int) -> tuple[Batch, NDArray[Any]]:
    if not isinstance(batch, pa.RecordBatch):
        raise aliquot.InvalidTypeError("the data is an array, so give base_margin as one too")
    columns = map(as_numbers, batch.columns[width:], batch.schema.names[width:])
    return batch.select(range(width)), checked_numbers("base_margin", np.column_stack([*columns]))


def _labels(margins: NDArray[Any], settings: _host.Settings, schema: Schema) -> NDArray[Any]:
    several = settings.objective.startswith("multi:")
    numbers = margins.argmax(axis=1) if several else (margins > 0).astype(int)
    return numbers if schema.classes is None else np.array(schema.classes)[numbers]
