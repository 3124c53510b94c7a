"""Checking the options of training once, before any work, and filling in the defaults."""

import difflib
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import FEWEST_QUERIES
from aliquot.cluster import Clusterer
from aliquot.hosts import check_choice, check_integer
from aliquot_lance import _host
from aliquot_lance._build.model import Model
from aliquot_lance._build.options import METRICS, Options, Training
from aliquot_lance._segments.details import hints_for
from aliquot_lance._segments.spec import QUERIES_HINT
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.row_filter import check_filter

_SAMPLE_RATE = 256
_FEWEST_CLUSTER_ROWS = 6144  # by default; a few centroids cost little, however many rows they get
_OWN_CENTROIDS = {"ivf_centroids", "start"}
_WORKING_BYTES = 32 << 20
_CENTROID_COPIES = 8
_FEWEST_HELD = 16_384  # rows, of which a quarter are a sample that can train a codebook


def check_keywords(given: Collection[str], known: Collection[str]) -> None:
    """Refuse a keyword that is not one of `known`, or of `Training`."""
    known = [*Training.__annotations__, *known]
    for keyword in given:
        if keyword not in known:
            close = difflib.get_close_matches(keyword, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
            raise aliquot.InvalidTypeError(f"unknown keyword {keyword!r}; {hint}")


def check_options(
    column: VectorColumn,
    index_type: str | None,
    keywords: Mapping[str, Any],
    *,
    is_routed: bool = False,
) -> Options:
    """Return the options that `keywords` give, with the defaults for this column filled in."""
    asked = {**keywords, "index_type": index_type}
    given = {name: value for name, value in asked.items() if value is not None}
    given = _with_start(_with_model(given))

    def optional(name: str) -> int | None:
        return check_integer(name, given[name], 1) if name in given else None

    index_type = given.get("index_type", "IVF_FLAT" if column.binary else "IVF_PQ")
    index_type = check_choice("index_type", index_type, _host.INDEX_TYPES)
    metric = check_metric(given.get("metric"), index_type, column)

    partitions, centroids = optional("num_partitions"), None
    if partitions and is_routed and not (column.multivector or given.keys() & _OWN_CENTROIDS):
        partitions = _host.partitions_built(partitions, column.n_rows, index_type)
    if "ivf_centroids" in given:
        centroids = _supplied(given, "ivf_centroids", column, (partitions or -1, column.dim))
        partitions = len(centroids)
    target, start = optional("target_partition_size"), _start(given, column, partitions)
    if partitions is None:
        target = target or _host.default_target_size(index_type)
        partitions = _host.partitions_for(column.n_rows, target)
        partitions = partitions if start is None else max(partitions, len(start))

    bits, sub_vectors, codebook = _bits(index_type, optional("num_bits")), None, None
    if index_type.endswith("RQ") and column.dim % 8:
        message = f"{index_type} needs a dimension that 8 divides, not {column.dim}; use PQ or SQ"
        raise aliquot.InvalidValueError(message)
    if bits and index_type.endswith("PQ"):
        sub_vectors = _sub_vectors(column.dim, bits, optional("num_sub_vectors"))
        if "pq_codebook" in given:
            if centroids is None:
                raise aliquot.InvalidValueError("pq_codebook needs its ivf_centroids too")
            shape = sub_vectors, 2**bits, column.dim // sub_vectors
            codebook = _supplied(given, "pq_codebook", column, shape)

    device = given.get("device", "auto")
    if "accelerator" in given:
        if device != "auto":
            raise aliquot.InvalidValueError("accelerator= means device=; give only one of them")
        device = str(given["accelerator"])

    hints = hints_for(index_type, **{name: optional(name) for name in ("max_iters", "sample_rate")})
    if "queries" in given:
        hints[QUERIES_HINT] = "true"

    registry = given.get("registry") or aliquot.Registry.default()
    options = Options(
        index_type=index_type,
        metric=metric,
        num_partitions=partitions,
        target_partition_size=target,
        num_sub_vectors=sub_vectors,
        num_bits=bits,
        sample_rate=optional("sample_rate")
        or max(_SAMPLE_RATE, _FEWEST_CLUSTER_ROWS // partitions),
        max_iters=optional("max_iters"),
        centroids=centroids,
        codebook=codebook,
        shaping=None if codebook is None else given.get("shaping"),
        start=start,
        queries=_queries(given, column),
        filter=check_filter(column.dataset, given.get("filter")),
        sampler=aliquot.rows.as_sampler(given.get("sampler", "chunked"), registry),
        clusterer=as_clusterer(given.get("clusterer", "kmeans"), registry),
        seed=check_integer("seed", given.get("seed", 0), 0, 2**64 - 1),
        memory_limit=check_memory_limit(given.get("memory_limit"), partitions, column),
        backend=registry.backend(device),
        registry=registry,
        hints=hints,
        is_routed=is_routed,
    )
    if lacking := set(options.sampler.needs) - {"n_rows", "rate"}:
        raise aliquot.InvalidValueError(
            f"the sampler {type(options.sampler).__name__} needs {', '.join(sorted(lacking))}, "
            "which index training does not have"
        )
    asked_for = {"start", "queries"} & given.keys() | {metric} & {"hamming"}
    if unsupported := asked_for - {*options.clusterer.supports}:
        name = type(options.clusterer).__name__
        raise aliquot.InvalidValueError(f"the clusterer {name} cannot do {min(unsupported)}")
    if column.n_rows == 0:
        raise aliquot.InvalidValueError("the dataset has no rows to index")
    if not column.multivector:
        options.check_rows(column.n_rows, "the dataset has")
    return options


def as_clusterer(given: Any, registry: aliquot.Registry) -> Clusterer:
    if not isinstance(given, str | Clusterer):
        message = f"clusterer must be a name, or an instance of cluster.Clusterer, not {given!r}"
        raise aliquot.InvalidTypeError(message)
    return given if isinstance(given, Clusterer) else registry.clusterer(given)


def check_metric(given: Any, index_type: str, column: VectorColumn) -> str:
    """Check the metric. Lance panics on some of what this refuses."""
    only = "hamming" if column.binary else "cosine" if column.multivector else None
    given = only or "l2" if given is None else given
    metric = "l2" if str(given).lower() == "euclidean" else check_choice("metric", given, METRICS)
    holds = f"column {column.name!r} holds {'lists of ' * column.multivector}{column.dtype} vectors"
    if only and metric != only:
        raise aliquot.InvalidValueError(f"{holds}, which Lance indexes by {only}, not {metric}")
    if metric == "hamming" and not only:
        raise aliquot.InvalidValueError(f"{holds}, and hamming needs bits packed into uint8")
    if metric == "hamming" and not index_type.endswith("FLAT"):
        raise aliquot.InvalidValueError(f"{holds}; use IVF_FLAT or IVF_HNSW_FLAT, not {index_type}")
    return metric


def _bits(index_type: str, asked: int | None) -> int | None:
    allowed = {"PQ": (8, 4), "SQ": (8,), "RQ": tuple(range(1, 10))}.get(index_type[-2:])
    if allowed is None:
        return None
    if asked not in (None, *allowed):
        choices = " or ".join(map(str, allowed)) if len(allowed) < 3 else "from 1 to 9"
        raise aliquot.InvalidValueError(f"num_bits must be {choices} for {index_type}, not {asked}")
    return asked or (8 if index_type.endswith("PQ") else None)


def _start(given: Mapping[str, Any], column: VectorColumn, most: int | None) -> NDArray[Any] | None:
    if "start" not in given:
        return None
    if "ivf_centroids" in given:
        raise aliquot.InvalidValueError("start is trained on, and a model is not; give only one")
    centroids = _supplied(given, "start", column, (-1, column.dim))
    if most is not None and len(centroids) > most:
        raise aliquot.InvalidValueError(
            f"start has {len(centroids):,} centroids, more than num_partitions={most}"
        )
    return centroids


def _queries(given: Mapping[str, Any], column: VectorColumn) -> NDArray[Any] | None:
    if "queries" not in given:
        return None
    if column.binary or "ivf_centroids" in given:
        reason = "not for bits" if column.binary else "and these are given"
        raise aliquot.InvalidValueError(f"queries are for training centroids, {reason}")
    if (queries := check_queries(given["queries"])).shape[1] != column.dim:
        message = f"queries must have shape {(len(queries), column.dim)}, not {queries.shape}"
        raise aliquot.InvalidValueError(message)
    return queries


def check_queries(given: Any) -> NDArray[np.float32]:
    """Return queries to train for, as a matrix of their own."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_numpy(zero_copy_only=False)
    try:
        with np.errstate(over="ignore"):
            queries = np.array(given if np.ndim(given) == 2 else list(given), np.float32, ndmin=2)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(f"queries must be an array of numbers: {error}") from error
    if queries.ndim != 2:
        raise aliquot.InvalidValueError(f"queries must be a matrix, not of shape {queries.shape}")
    if len(queries) < FEWEST_QUERIES:
        message = (
            f"queries must be vectors that number {FEWEST_QUERIES:,} or more, not {len(queries):,}"
        )
        raise aliquot.InvalidValueError(message)
    if not (np.abs(queries) < 1e18).all():
        raise aliquot.InvalidValueError("queries has values that are not finite, or too large")
    return queries


def check_memory_limit(given: Any, partitions: int, column: VectorColumn) -> int | None:
    if given is None:
        return None
    least = _WORKING_BYTES + (4 * column.width + 40) * (
        _CENTROID_COPIES * partitions + _FEWEST_HELD
    )
    if (limit := aliquot.sources.as_bytes(given)) < least:
        raise aliquot.InvalidValueError(
            f"memory_limit must be at least {least // 10**6 + 1:,}MB for {partitions:,} "
            f"partitions of {column.width:,} dimensions, not {given!r}"
        )
    return limit


def _with_model(given: dict[str, Any]) -> dict[str, Any]:
    """Spell out the options that a `model`, or the shape of a codebook, implies."""
    if (model := _loaded(given.get("model"))) is not None:
        if not isinstance(model, Model):
            raise aliquot.InvalidTypeError(f"model must be a Model, not {type(model).__name__}")
        if given.keys() & {"ivf_centroids", "pq_codebook"}:
            raise aliquot.InvalidValueError("give a model or its parts, not both")
        if str(given.get("metric", model.metric)).lower() != model.metric:
            raise aliquot.InvalidValueError(
                f"the model is for {model.metric}, not {given['metric']}"
            )
        parts: dict[str, Any] = {"ivf_centroids": model.centroids, "pq_codebook": model.codebook}
        parts["shaping"] = model._shaping
        given = {
            "index_type": model.index_type,
            "metric": model.metric,
            **given,
            **{k: v for k, v in parts.items() if v is not None},
        }
    return _implied_by(given.get("pq_codebook")) | given


def _with_start(given: dict[str, Any]) -> dict[str, Any]:
    """Retrain the kind of index that a `start` model is, except where an option says otherwise."""
    if not isinstance(model := _loaded(given.get("start")), Model):
        return given
    kind: dict[str, Any] = {"index_type": model.index_type, "metric": model.metric}
    if str(given.get("index_type", "PQ")).upper().endswith("PQ"):
        kind |= _implied_by(model.codebook)
    return kind | given | {"start": model.centroids}


def _implied_by(codebook: Any) -> dict[str, int]:
    if len(shape := list(getattr(codebook, "shape", []))) != 3:
        return {}
    return {"num_sub_vectors": shape[0], "num_bits": 4 if shape[1] == 16 else 8}


def _loaded(model: Any) -> Any:
    return Model.load(model) if isinstance(model, str | os.PathLike) else model


def _sub_vectors(dim: int, bits: int, asked: int | None) -> int:
    """Check the number of sub-vectors. The default spends at least one bit on each dimension."""
    valid = [m for m in range(1, dim + 1) if dim % m == 0 and m * bits % 8 == 0]
    if not valid:
        raise aliquot.InvalidValueError(
            f"num_bits=4 needs an even dimension, not {dim}; use num_bits=8"
        )
    if asked is None:
        return next(m for m in valid if m * bits >= dim)
    if asked not in valid:
        raise aliquot.InvalidValueError(
            f"num_sub_vectors must divide the dimension, {dim}{', and be even' * (bits == 4)}; "
            f"choose from {', '.join(map(str, valid))}, not {asked}"
        )
    return asked


def _supplied(
    given: Mapping[str, Any], name: str, column: VectorColumn, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Check a part of the model that the user brings. Lance would accept even a NaN."""
    part = getattr(given[name], "storage", given[name])
    if isinstance(part, pa.FixedSizeListArray):
        part = part.flatten().to_numpy(zero_copy_only=False).reshape(len(part), -1)
        part = part.reshape(shape) if part.size == np.prod(shape) else part
    try:
        with np.errstate(over="ignore"):
            values: NDArray[Any] = np.array(part, column.dtype, order="C", ndmin=1)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(f"{name} must be an array of numbers: {error}") from error
    wanted = (max(len(values), 1), *shape[1:]) if shape[0] < 0 else shape
    if values.shape != wanted:
        raise aliquot.InvalidValueError(f"{name} must have shape {wanted}, not {values.shape}")
    if not (np.abs(values, dtype=np.float64) < 1e18).all():
        raise aliquot.InvalidValueError(f"{name} has values that are not finite, or too large")
    return values
