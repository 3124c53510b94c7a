"""Checking the options of training once, before any work, and filling in the defaults."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import FEWEST_QUERIES
from aliquot._plumbing import as_bytes
from aliquot.cluster import Clusterer
from aliquot.hosts import check_choice, check_integer
from aliquot_lance import _host
from aliquot_lance._build.options import METRICS, Options, Training
from aliquot_lance._build.supplied import (
    MAX_VALUE,
    check_model_part,
    check_start,
    with_options_of_model,
    with_options_of_start,
)
from aliquot_lance._segments.details import hints_for
from aliquot_lance._segments.spec import QUERIES_HINT
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.row_filter import check_filter

_DEFAULT_SAMPLE_RATE = 256
_MIN_DEFAULT_SAMPLE = 6144  # A few centroids cost little to train, however many rows they get.

# The least `memory_limit` has room for these three things.
_WORKING_BYTES = 32 << 20
_CENTROID_COPIES = 8
_MIN_ROWS_IN_MEMORY = 16_384  # A quarter of these rows are a sample that can train a codebook.


class _Partitions(NamedTuple):
    """The checked options of the partitions. `Options` describes them."""

    number: int
    target_size: int | None
    centroids: NDArray[Any] | None
    start: NDArray[Any] | None


class _Codes(NamedTuple):
    """The checked options of the quantizer. `Options` describes them."""

    num_bits: int | None
    num_sub_vectors: int | None = None
    codebook: NDArray[Any] | None = None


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
    given = {**keywords, "index_type": index_type}
    given = {name: value for name, value in given.items() if value is not None}
    given = with_options_of_model(given)
    given = with_options_of_start(given)

    default_type = "IVF_FLAT" if column.binary else "IVF_PQ"
    index_type = check_choice(
        "index_type", given.get("index_type", default_type), _host.INDEX_TYPES
    )
    metric = check_metric(given.get("metric"), index_type, column)
    partitions = _check_partitions(given, index_type, column, is_routed)
    codes = _check_codes(given, index_type, column)
    device = _check_device(given)
    max_iters = _positive_or_none(given, "max_iters")
    sample_rate = _positive_or_none(given, "sample_rate")

    hints = hints_for(index_type, max_iters=max_iters, sample_rate=sample_rate)
    if "queries" in given:
        hints[QUERIES_HINT] = "true"
    if sample_rate is None:
        sample_rate = max(_DEFAULT_SAMPLE_RATE, _MIN_DEFAULT_SAMPLE // partitions.number)

    registry = given.get("registry") or aliquot.Registry.default()
    options = Options(
        index_type=index_type,
        metric=metric,
        num_partitions=partitions.number,
        target_partition_size=partitions.target_size,
        num_sub_vectors=codes.num_sub_vectors,
        num_bits=codes.num_bits,
        sample_rate=sample_rate,
        max_iters=max_iters,
        centroids=partitions.centroids,
        codebook=codes.codebook,
        shaping=None if codes.codebook is None else given.get("shaping"),
        start=partitions.start,
        queries=_check_queries_for_column(given, column),
        filter=check_filter(column.dataset, given.get("filter")),
        sampler=aliquot.rows.as_sampler(given.get("sampler", "chunked"), registry),
        clusterer=as_clusterer(given.get("clusterer", "kmeans"), registry),
        seed=check_integer("seed", given.get("seed", 0), 0, 2**64 - 1),
        memory_limit=check_memory_limit(given.get("memory_limit"), partitions.number, column),
        backend=registry.backend(device),
        registry=registry,
        hints=hints,
        is_routed=is_routed,
    )
    _check_sampler_suits(options)
    _check_clusterer_suits(options)
    if column.n_rows == 0:
        raise aliquot.InvalidValueError("the dataset has no rows to index")
    if not column.multivector:
        options.check_rows(column.n_rows, "the dataset has")
    return options


def as_clusterer(given: Any, registry: aliquot.Registry) -> Clusterer:
    """Return the `Clusterer` that a user's `clusterer=` argument stands for."""
    if isinstance(given, Clusterer):
        return given
    if isinstance(given, str):
        return registry.clusterer(given)
    raise aliquot.InvalidTypeError(
        f"clusterer must be a name, or an instance of cluster.Clusterer, not {given!r}"
    )


def check_metric(given: Any, index_type: str, column: VectorColumn) -> str:
    """Return the metric, or the column's default. Lance panics on some of what this refuses."""
    required = None
    if column.binary:
        required = "hamming"
    elif column.multivector:
        required = "cosine"

    if given is None:
        metric = required or "l2"
    elif str(given).lower() == "euclidean":
        metric = "l2"
    else:
        metric = check_choice("metric", given, METRICS)

    contents = f"{column.dtype} vectors"
    if column.multivector:
        contents = f"lists of {contents}"
    holds = f"column {column.name!r} holds {contents}"
    if required and metric != required:
        raise aliquot.InvalidValueError(f"{holds}, which Lance indexes by {required}, not {metric}")
    if metric == "hamming" and not column.binary:
        raise aliquot.InvalidValueError(f"{holds}, and hamming needs bits packed into uint8")
    if metric == "hamming" and not index_type.endswith("FLAT"):
        raise aliquot.InvalidValueError(f"{holds}; use IVF_FLAT or IVF_HNSW_FLAT, not {index_type}")
    return metric


def check_queries(given: Any) -> NDArray[np.float32]:
    """Return a copy of the queries to train for, as a float32 matrix."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_numpy(zero_copy_only=False)
    try:
        with np.errstate(over="ignore"):
            rows = given if np.ndim(given) == 2 else list(given)
            queries = np.array(rows, np.float32, ndmin=2)
    except (TypeError, ValueError) as error:
        raise aliquot.InvalidTypeError(f"queries must be an array of numbers: {error}") from error
    if queries.ndim != 2:
        raise aliquot.InvalidValueError(f"queries must be a matrix, not of shape {queries.shape}")
    if len(queries) < FEWEST_QUERIES:
        raise aliquot.InvalidValueError(
            f"the number of queries must be {FEWEST_QUERIES:,} or more, not {len(queries):,}"
        )
    if not (np.abs(queries) < MAX_VALUE).all():
        raise aliquot.InvalidValueError("queries has values that are not finite, or too large")
    return queries


def check_memory_limit(given: Any, partitions: int, column: VectorColumn) -> int | None:
    """Return `memory_limit` in bytes, or refuse one that no build of this column could keep to."""
    if given is None:
        return None
    row_bytes = 4 * column.width + 40
    n_rows = _CENTROID_COPIES * partitions + _MIN_ROWS_IN_MEMORY
    least = _WORKING_BYTES + row_bytes * n_rows
    limit = as_bytes(given)
    if limit < least:
        raise aliquot.InvalidValueError(
            f"memory_limit must be at least {least // 10**6 + 1:,}MB for {partitions:,} "
            f"partitions of {column.width:,} dimensions, not {given!r}"
        )
    return limit


def _positive_or_none(given: Mapping[str, Any], name: str) -> int | None:
    """Return the option `name` as a positive integer, or `None` if it is not given."""
    if name not in given:
        return None
    return check_integer(name, given[name], 1)


def _check_partitions(
    given: Mapping[str, Any], index_type: str, column: VectorColumn, is_routed: bool
) -> _Partitions:
    number = _positive_or_none(given, "num_partitions")
    has_own_centroids = "ivf_centroids" in given or "start" in given
    if number and is_routed and not column.multivector and not has_own_centroids:
        number = _host.partitions_built(number, column.n_rows, index_type)

    centroids = None
    if "ivf_centroids" in given:
        centroids = check_model_part(given, "ivf_centroids", column, (number or -1, column.dim))
        number = len(centroids)
    target_size = _positive_or_none(given, "target_partition_size")
    start = check_start(given, column, number)

    if number is None:
        target_size = target_size or _host.default_target_size(index_type)
        number = _host.partitions_for(column.n_rows, target_size)
        if start is not None:
            number = max(number, len(start))
    return _Partitions(number, target_size, centroids, start)


def _check_codes(given: Mapping[str, Any], index_type: str, column: VectorColumn) -> _Codes:
    bits = _check_bits(index_type, _positive_or_none(given, "num_bits"))
    if index_type.endswith("RQ") and column.dim % 8:
        raise aliquot.InvalidValueError(
            f"{index_type} needs a dimension that 8 divides, not {column.dim}; use PQ or SQ"
        )
    if not index_type.endswith("PQ"):
        return _Codes(bits)

    bits = bits or 8
    sub_vectors = _check_sub_vectors(column.dim, bits, _positive_or_none(given, "num_sub_vectors"))
    if "pq_codebook" not in given:
        return _Codes(bits, sub_vectors)
    if "ivf_centroids" not in given:
        raise aliquot.InvalidValueError("pq_codebook needs its ivf_centroids too")
    shape = (sub_vectors, 2**bits, column.dim // sub_vectors)
    return _Codes(bits, sub_vectors, check_model_part(given, "pq_codebook", column, shape))


def _check_bits(index_type: str, asked: int | None) -> int | None:
    """Return `num_bits` if it is given and valid. An index without codes ignores it."""
    if asked is None or index_type.endswith("FLAT"):
        return None
    if index_type.endswith("PQ") and asked not in (8, 4):
        choices = "8 or 4"
    elif index_type.endswith("SQ") and asked != 8:
        choices = "8"
    elif index_type.endswith("RQ") and not 1 <= asked <= 9:
        choices = "from 1 to 9"
    else:
        return asked
    raise aliquot.InvalidValueError(f"num_bits must be {choices} for {index_type}, not {asked}")


def _check_sub_vectors(dim: int, bits: int, asked: int | None) -> int:
    """Return the number of sub-vectors. The default spends at least one bit on each dimension."""
    divisors = [count for count in range(1, dim + 1) if dim % count == 0]
    valid = [count for count in divisors if count * bits % 8 == 0]  # A code is whole bytes.
    if not valid:
        raise aliquot.InvalidValueError(
            f"num_bits=4 needs an even dimension, not {dim}; use num_bits=8"
        )
    if asked is None:
        return next(count for count in valid if count * bits >= dim)
    if asked not in valid:
        rule = f"num_sub_vectors must divide the dimension, {dim}"
        if bits == 4:
            rule += ", and be even"
        choices = ", ".join(map(str, valid))
        raise aliquot.InvalidValueError(f"{rule}; choose from {choices}, not {asked}")
    return asked


def _check_device(given: Mapping[str, Any]) -> Any:
    """Return the device, for which Lance's name is `accelerator`."""
    device = given.get("device", "auto")
    if "accelerator" not in given:
        return device
    if device != "auto":
        raise aliquot.InvalidValueError("accelerator= means device=; give only one of them")
    return str(given["accelerator"])


def _check_queries_for_column(
    given: Mapping[str, Any], column: VectorColumn
) -> NDArray[Any] | None:
    if "queries" not in given:
        return None
    if column.binary:
        raise aliquot.InvalidValueError("the centroids of bits cannot be trained for queries")
    if "ivf_centroids" in given:
        raise aliquot.InvalidValueError(
            "queries are for training the centroids, and the centroids are already given"
        )
    queries = check_queries(given["queries"])
    if queries.shape[1] != column.dim:
        raise aliquot.InvalidValueError(
            f"queries must have shape {(len(queries), column.dim)}, not {queries.shape}"
        )
    return queries


def _check_sampler_suits(options: Options) -> None:
    lacking = set(options.sampler.needs) - {"n_rows", "rate"}
    if lacking:
        raise aliquot.InvalidValueError(
            f"the sampler {type(options.sampler).__name__} needs {', '.join(sorted(lacking))}, "
            "which index training does not have"
        )


def _check_clusterer_suits(options: Options) -> None:
    needed = {
        "hamming": options.metric == "hamming",
        "queries": options.queries is not None,
        "start": options.start is not None,
    }
    for feature, is_needed in needed.items():
        if is_needed and feature not in options.clusterer.supports:
            name = type(options.clusterer).__name__
            raise aliquot.InvalidValueError(f"the clusterer {name} cannot do {feature}")
