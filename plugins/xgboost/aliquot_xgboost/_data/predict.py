"""`predict`: scoring a source in batches, read as the model's training data was."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import as_numbers, in_known_order, read_as_trained
from aliquot.sources import Batch, Source, open_source
from aliquot_xgboost import _host
from aliquot_xgboost._data.arrays import checked_numbers, to_numpy
from aliquot_xgboost._data.features import Features, choose_features, parts_of
from aliquot_xgboost._data.inputs import ReadOptions
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.targets import names_columns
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
    schema = _schema_of(model, booster)
    settings = _host.Settings.of(booster)
    if labels and (output_margin or not settings.classifies):
        cause = "output_margin" if output_margin else f"a model of {settings.objective}"
        raise aliquot.InvalidValueError(f"labels=True does not go with {cause}")
    if missing is None:
        missing = schema.missing
    options = ReadOptions(missing=missing, memory_limit=memory_limit)
    limit = options.limit
    features = _features_of(booster, schema, options.missing)

    margin_names = base_margin if names_columns(base_margin) else None
    whole = _open_source(data, features, margin_names, filter, registry)
    feature_columns, margin_columns = _choose_columns(whole, booster, schema, margin_names)
    source = whole.narrow([*feature_columns, *margin_columns], filter)
    parts = _read_parts(source, features, len(feature_columns), limit)
    if schema.missing_code and features.categories:
        parts = _with_missing_code(parts, features, schema.missing)
    if base_margin is not None and not margin_columns:
        parts = _with_base_margin(parts, checked_numbers("base_margin", base_margin))

    score = partial(
        _host.predict_rows,
        booster,
        settings,
        output_margin=labels or output_margin,
        rounds=iteration_range or _default_rounds(model, booster),
    )
    scores = [to_numpy(score(part.values, part.base_margin)) for part in parts]
    if not scores:  # there are no rows, so a blank one is scored to find the shape of the result
        blank = np.full((1, len(feature_columns)), np.nan, np.float32)
        scores.append(score(blank, None)[:0])
    features.warn_of_unseen(stacklevel=3)
    predictions = np.concatenate(scores)
    return _likeliest_labels(predictions, settings, schema) if labels else predictions


def classes(model: Any) -> NDArray[Any] | None:
    """Return the labels that a model's classes stand for, or `None` if it was given numbers.

    They are in the order of the columns of `predict`. Of two, a probability is that of the second.
    """
    found = Schema.of(_booster_of(model)).classes
    return None if found is None else np.array(found)


def _booster_of(model: Any) -> xgb.Booster:
    if isinstance(model, xgb.Booster):
        return model
    if isinstance(model, str | os.PathLike):
        return _load_booster(model)
    if isinstance(model, xgb.XGBModel):
        return model.get_booster()
    kind = type(model).__name__
    raise aliquot.InvalidTypeError(f"model must be a Booster, an estimator or a path, not {kind}")


def _load_booster(path: str | os.PathLike[str]) -> xgb.Booster:
    if not os.path.isfile(path):  # noqa: PTH113
        raise aliquot.InvalidValueError(f"there is no model at {os.fspath(path)!r}")
    try:
        return xgb.Booster(model_file=path)
    except (xgb.core.XGBoostError, UnicodeDecodeError) as error:
        message = f"{os.fspath(path)!r} is not a model that XGBoost can load"
        raise aliquot.InvalidValueError(message) from error


def _schema_of(model: Any, booster: xgb.Booster) -> Schema:
    """Return the booster's schema, with an estimator's own `missing` if that is another number."""
    schema = Schema.of(booster)
    if not isinstance(model, xgb.XGBModel):
        return schema
    is_nan = model.missing != model.missing
    if is_nan or model.missing == schema.missing:
        return schema
    return replace(schema, missing=model.missing, missing_code=True)


def _default_rounds(model: Any, booster: xgb.Booster) -> tuple[int, int]:
    """Return the rounds up to the best for an estimator or its file. `(0, 0)` stands for all."""
    is_file = isinstance(model, str | os.PathLike)
    if isinstance(model, xgb.XGBModel) or (is_file and _host.was_saved_by_estimator(booster)):
        return 0, getattr(booster, "best_iteration", -1) + 1
    return 0, 0


def _features_of(booster: xgb.Booster, schema: Schema, missing: float | None) -> Features:
    return Features(
        names=list(booster.feature_names or ()) or None,
        categories=_host.categories_of(booster),
        missing=np.nan if missing is None else float(missing),
        meanings=schema.columns,
    )


def _open_source(
    data: Any, features: Features, margin_names: Any, filter: Any, registry: Any
) -> Source:
    """Return all the columns of the data, read as training's were."""
    needs = [features.names, margin_names] if margin_names else [features.names]
    whole = open_source(data, needs=needs if filter is None else [], registry=registry)
    whole = in_known_order(whole, "the predictions").with_categories(features.categories)
    return read_as_trained(whole, features.meanings) if features.meanings else whole


def _choose_columns(
    source: Source, booster: xgb.Booster, schema: Schema, margin_names: Any
) -> tuple[list[str], list[str]]:
    """Return the source's columns that are the model's features, and those of the base margins."""
    margin_columns = source.find(margin_names) if margin_names else []
    shared = set(margin_columns) & set(booster.feature_names or ())
    if shared:
        message = f"{min(shared)!r} is a feature; give base_margin as an array"
        raise aliquot.InvalidValueError(message)
    positions = schema.positions if len(source.names) == schema.width else None
    return choose_features(source, positions, margin_columns, booster, "the model"), margin_columns


class _Part(NamedTuple):
    """Some rows, as XGBoost predicts from them."""

    values: Any
    base_margin: NDArray[Any] | None


def _read_parts(source: Source, features: Features, width: int, limit: int) -> Iterator[_Part]:
    """Yield the first `width` columns as features, and any others as base margins."""
    for batch in features.read(source, limit):
        base_margin = None
        if batch.shape[1] > width:
            batch, base_margin = _split_off_margins(batch, width)
        if not isinstance(batch, pa.RecordBatch):
            yield _Part(features.convert(batch), base_margin)
            continue
        (columns,) = features.dense_parts(batch)
        for rows in parts_of(*batch.shape):
            values = np.stack([column[rows] for column in columns]).T
            yield _Part(values, None if base_margin is None else base_margin[rows])


def _with_missing_code(parts: Iterator[_Part], features: Features, code: Any) -> Iterator[_Part]:
    """Yield the parts with the category of this code as missing, as it was in training."""
    is_categorical = np.isin(features.names or [], list(features.categories))
    for values, base_margin in parts:
        yield _Part(np.where(is_categorical & (values == code), np.nan, values), base_margin)


def _with_base_margin(parts: Iterator[_Part], base_margin: NDArray[Any]) -> Iterator[_Part]:
    """Yield the parts with their rows of an array, which must be as long as all of them."""
    n_given = len(base_margin)
    start = 0
    for values, _ in parts:
        stop = start + values.shape[0]
        if stop > n_given:
            raise aliquot.InvalidValueError(f"base_margin has {n_given:,} rows, the data more")
        yield _Part(values, base_margin[start:stop])
        start = stop
    if start < n_given:
        raise aliquot.InvalidValueError(f"base_margin has {n_given:,} rows, the data {start:,}")


def _split_off_margins(batch: Batch, width: int) -> tuple[Batch, NDArray[Any]]:
    if not isinstance(batch, pa.RecordBatch):
        raise aliquot.InvalidTypeError("the data is an array, so give base_margin as one too")
    columns = list(map(as_numbers, batch.columns[width:], batch.schema.names[width:]))
    return batch.select(range(width)), checked_numbers("base_margin", np.column_stack(columns))


def _likeliest_labels(
    margins: NDArray[Any], settings: _host.Settings, schema: Schema
) -> NDArray[Any]:
    is_multiclass = settings.objective.startswith("multi:")
    numbers = margins.argmax(axis=1) if is_multiclass else (margins > 0).astype(int)
    return numbers if schema.classes is None else np.array(schema.classes)[numbers]
