"""`retrain`: building an existing index again, with a new model."""

import warnings
from typing import Any

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.create_index import build, workers_for
from aliquot_lance._build.report import Report
from aliquot_lance._build.request import IndexRequest, check_request
from aliquot_lance._segments.read import graph_options
from aliquot_lance._segments.spec import QUERIES_HINT
from aliquot_lance._tables.column import VectorColumn, open_latest
from aliquot_lance._tables.index import find_index, is_trained, metric_of, partition_size

# Each of these options sets the number of partitions.
_PARTITION_OPTIONS = ("num_partitions", "target_partition_size", "model", "ivf_centroids", "start")
# With one of these options, an index that was trained for queries can be built again.
_QUERY_OPTIONS = ("queries", "model", "ivf_centroids")


def retrain(
    dataset: Any,
    column: str,
    *,
    name: str | None = None,
    storage_options: dict[str, str] | None = None,
    engine: str | None = None,
    **options: Any,
) -> Report:
    """Build the column's index anew, with the same name, type, metric, codes and graph settings.

    Partitions keep the size that they were built with, so their number follows the table's size.
    The old index serves searches until one commit replaces it. `name` chooses among several indexes
    of the column. The other keywords are those of `create_index`, and override what the index has.
    Another `index_type` brings its own defaults. An index that was trained for `queries` needs them
    again.
    """
    vectors = VectorColumn.find(open_latest(dataset, storage_options), column)
    index = find_index(vectors, "retrain", name)
    given = {key: value for key, value in options.items() if value is not None}
    request = request_to_retrain(dataset, vectors, index, storage_options, given)
    if is_trained(index) and not given.keys() & _PARTITION_OPTIONS:
        before = len(_host.centroids_of(vectors.dataset, index.name))
        after = request.options.num_partitions
        if after > 1.5 * before:
            message = (
                f"the partitions go from {before:,} to {after:,}, so the same nprobes will find "
                "less; choose it anew with evaluate(target_recall=...)"
            )
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return build(request, workers_for(request, engine, given))


def request_to_retrain(
    handle: Any,
    column: VectorColumn,
    index: Any,
    storage_options: dict[str, str] | None,
    options: dict[str, Any],
    *,
    is_routed: bool = False,
) -> IndexRequest:
    """Return the request for an index like this one, except where the `options` say otherwise.

    `handle` is the user's own dataset or table, which the build moves to the new version.
    `is_routed` says that `enable()` took the call over from the host.
    """
    hints = index.details.get("runtime_hints") or {}
    if QUERIES_HINT in hints and not options.keys() & _QUERY_OPTIONS:
        raise aliquot.InvalidValueError(
            f"{index.name!r} was trained for queries, which an index does not store; give them "
            "again as queries= (--queries), or build it without them by create_index(replace=True)"
        )
    given = dict(options)
    index_type = given.pop("index_type", index.index_type)
    kept: dict[str, Any] = {"metric": metric_of(index)}
    if str(index_type).upper() == index.index_type:
        kept |= _code_options(index)
        if "HNSW" in index.index_type:
            kept |= graph_options(index)
        if not given.keys() & _PARTITION_OPTIONS:
            kept |= _partition_options(column, index)
    return check_request(
        handle,
        column.name,
        index_type,
        index.name,
        replace=True,
        storage_options=storage_options,
        keywords=kept | given,
        is_routed=is_routed,
    )


def _code_options(index: Any) -> dict[str, int]:
    """Return the options that give a new index codes of the same size."""
    compression = index.details.get("compression") or {}
    return {key: compression[key] for key in ("num_bits", "num_sub_vectors") if key in compression}


def _partition_options(column: VectorColumn, index: Any) -> dict[str, int]:
    """Return the options that give a new index partitions of the same size.

    An index that was given its centroids records no size, so it keeps at least their number.
    """
    current = len(_host.centroids_of(column.dataset, index.name)) if is_trained(index) else 0
    target_vectors = partition_size(index, current)
    if target_vectors:
        target_rows = round(target_vectors / column.vectors_per_row)
        return {"target_partition_size": max(target_rows, 1)}
    default = _host.partitions_for(column.n_rows, _host.default_target_size(index.index_type))
    if default < current <= column.n_rows:
        return {"num_partitions": current}
    return {}
