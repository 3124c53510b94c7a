"""Checking a model, or the parts of one, that the user supplies to a build."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot_lance._build.model import Model
from aliquot_lance._tables.column import VectorColumn

MAX_VALUE = 1e18
"""The limit on the size of a supplied value. Beyond it, distances overflow float32."""


def with_options_of_model(given: dict[str, Any]) -> dict[str, Any]:
    """Return the options with those added that `model`, or the shape of `pq_codebook`, implies."""
    model = _load_if_path(given.get("model"))
    if model is not None:
        _check_model_fits(model, given)
        given = {"index_type": model.index_type, "metric": model.metric} | given
        parts = {
            "ivf_centroids": model.centroids,
            "pq_codebook": model.codebook,
            "shaping": model._shaping,
        }
        given |= {name: part for name, part in parts.items() if part is not None}
    return _options_of_codebook(given.get("pq_codebook")) | given


def with_options_of_start(given: dict[str, Any]) -> dict[str, Any]:
    """If `start` is a model, return the options with its centroids in its place.

    The index is of the same kind as that model, except where an option says otherwise.
    """
    model = _load_if_path(given.get("start"))
    if not isinstance(model, Model):
        return given
    implied: dict[str, Any] = {"index_type": model.index_type, "metric": model.metric}
    if str(given.get("index_type", "PQ")).upper().endswith("PQ"):
        implied |= _options_of_codebook(model.codebook)
    return implied | given | {"start": model.centroids}


def check_start(
    given: Mapping[str, Any], column: VectorColumn, num_partitions: int | None
) -> NDArray[Any] | None:
    """Return the centroids to continue training from, if the user gave any."""
    if "start" not in given:
        return None
    if "ivf_centroids" in given:
        raise aliquot.InvalidValueError(
            "start is trained further, while a model or ivf_centroids is used as it is; give only "
            "one of them"
        )
    centroids = check_model_part(given, "start", column, (-1, column.dim))
    if num_partitions is not None and len(centroids) > num_partitions:
        raise aliquot.InvalidValueError(
            f"start has {len(centroids):,} centroids, more than num_partitions={num_partitions}"
        )
    return centroids


def check_model_part(
    given: Mapping[str, Any], name: str, column: VectorColumn, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Return the option `name` as an array of `shape`, in the column's dtype.

    A first length of -1 in `shape` allows any number of rows but 0. The values are checked here
    because Lance would accept even a NaN.
    """
    part = getattr(given[name], "storage", given[name])  # This unwraps an Arrow tensor array.
    if isinstance(part, pa.FixedSizeListArray):
        part = part.flatten().to_numpy(zero_copy_only=False).reshape(len(part), -1)
        if part.size == np.prod(shape):
            part = part.reshape(shape)
    try:
        with np.errstate(over="ignore"):
            values: NDArray[Any] = np.array(part, column.dtype, order="C", ndmin=1)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(f"{name} must be an array of numbers: {error}") from error
    if shape[0] < 0:
        shape = (max(len(values), 1), *shape[1:])
    if values.shape != shape:
        raise aliquot.InvalidValueError(f"{name} must have shape {shape}, not {values.shape}")
    if not (np.abs(values, dtype=np.float64) < MAX_VALUE).all():
        raise aliquot.InvalidValueError(f"{name} has values that are not finite, or too large")
    return values


def _check_model_fits(model: Any, given: Mapping[str, Any]) -> None:
    """Refuse a `model` that is not one, or that the other options contradict."""
    if not isinstance(model, Model):
        raise aliquot.InvalidTypeError(f"model must be a Model, not {type(model).__name__}")
    if "ivf_centroids" in given or "pq_codebook" in given:
        raise aliquot.InvalidValueError("give a model or its parts, not both")
    if str(given.get("metric", model.metric)).lower() != model.metric:
        raise aliquot.InvalidValueError(f"the model is for {model.metric}, not {given['metric']}")


def _options_of_codebook(codebook: Any) -> dict[str, int]:
    """Return the options that a codebook's shape implies, if it is a three-dimensional array."""
    shape: tuple[int, ...] = getattr(codebook, "shape", ())
    if len(shape) != 3:
        return {}
    n_sub_vectors, n_codewords, _ = shape
    return {"num_sub_vectors": n_sub_vectors, "num_bits": 4 if n_codewords == 16 else 8}


def _load_if_path(model: Any) -> Any:
    return Model.load(model) if isinstance(model, str | os.PathLike) else model
