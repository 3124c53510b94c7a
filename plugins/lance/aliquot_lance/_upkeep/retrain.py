"""A new model for an index that exists."""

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

_SHAPES = ("num_partitions", "target_partition_size", "model", "ivf_centroids", "start")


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

    Its partitions get the size that they were built with, so their number follows the table's. The
    old index serves until the one commit. `name` chooses among several indexes of the column. The
    other keywords are those of `create_index`, and override what the index has. Another
    `index_type` brings its own defaults. An index that was trained for `queries` needs them again.
    """
    vectors = VectorColumn.find(open_latest(dataset, storage_options), column)
    index = find_index(vectors, "retrain", name)
    given = {key: value for key, value in options.items() if value is not None}
    request = request_to_retrain(dataset, vectors, index, storage_options, given)
    if is_trained(index) and not given.keys() & _SHAPES:
        before = len(_host.centroids_of(vectors.dataset, index.name))
        if (after := request.options.num_partitions) > 1.5 * before:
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
    """Return the request for an index like this one, except where the `options` say otherwise."""
    hints = index.details.get("runtime_hints") or {}
    if QUERIES_HINT in hints and not options.keys() & {"queries", "model", "ivf_centroids"}:
        raise aliquot.InvalidValueError(
            f"{index.name!r} was trained for queries, which an index does not store; give them "
            "again as queries= (--queries), or build it without them by create_index(replace=True)"
        )
    given = dict(options)
    index_type = given.pop("index_type", index.index_type)
    kept: dict[str, Any] = {"metric": metric_of(index)}
    if str(index_type).upper() == index.index_type:
        codes = index.details.get("compression") or {}
        kept |= {key: codes[key] for key in ("num_bits", "num_sub_vectors") if key in codes}
        kept |= graph_options(index) if "HNSW" in index.index_type else {}
        kept |= {} if given.keys() & _SHAPES else _partitions(column, index)
    where = handle, column.name, index_type, index.name
    return check_request(*where, True, storage_options, kept | given, is_routed=is_routed)


def _partitions(column: VectorColumn, index: Any) -> dict[str, int]:
    """An index that was given its centroids records no size. It keeps at least their number."""
    now = len(_host.centroids_of(column.dataset, index.name)) if is_trained(index) else 0
    if target := partition_size(index, now):
        return {"target_partition_size": max(round(target / column.vectors_per_row), 1)}
    usual = _host.partitions_for(column.n_rows, _host.default_target_size(index.index_type))
    return {"num_partitions": now} if usual < now <= column.n_rows else {}
