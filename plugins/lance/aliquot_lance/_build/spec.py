"""From a request and its model to what the segments are written from."""

from typing import Any

import numpy as np

import aliquot
from aliquot.backends import Array, Backend
from aliquot.graphs import Hnsw
from aliquot_lance._build.memory import Budget
from aliquot_lance._build.model import Model
from aliquot_lance._build.request import IndexRequest
from aliquot_lance._build.sample import TrainingSample
from aliquot_lance._segments.spec import HNSW, IndexSpec
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

_RANGE_ROWS = 65_536  # that SQ's range is taken from, as in Lance
_CLIPPED = (0.001, 0.0002)  # shares of the rows, at each end
_TRIED, _NEIGHBOURS, _KEPT = 64, 10, 0.9  # clipped rows, and the share of their nearest to be kept


def index_spec(
    request: IndexRequest, model: Model, bounds: tuple[float, float] | None
) -> IndexSpec:
    options = request.options
    return IndexSpec(
        name=request.name,
        index_type=options.index_type,
        metric=model.metric,
        centroids=model.centroids,
        codebook=model.codebook,
        shaping=model._shaping,
        num_bits=options.num_bits,
        bounds=bounds,
        hnsw=_graph_options(request),
        target_partition_size=options.target_partition_size,
        hints=options.hints,
        seed=options.seed,
    )


def _graph_options(request: IndexRequest) -> dict[str, Any]:
    return {name: int(request.for_lance.get(name, usual)) for name, usual in HNSW.items()}


def check_graphs_fit(request: IndexRequest, n_shards: int) -> None:
    """Refuse now a limit under which not even a partition of the mean size could have a graph."""
    column, options = request.column, request.options
    if "HNSW" in options.index_type and options.memory_limit and not request.why_lance_writes:
        metric = "hamming" if column.binary else "l2"
        row_bytes = Hnsw(options.backend, column.dim, metric, **_graph_options(request)).node_bytes
        rows = int(column.n_rows * column.vectors_per_row) // options.num_partitions // n_shards
        budget = Budget(options.memory_limit)
        budget.check_partition(rows, row_bytes, options.num_partitions, "the graph of a partition")


def sq_bounds(
    request: IndexRequest, sample: TrainingSample | None, reader: VectorReader
) -> tuple[float, float] | None:
    """Return the range of SQ's codes, from a sample of all the rows, if aliquot needs it."""
    column, options = request.column, request.options
    if request.why_lance_writes or not options.index_type.endswith("SQ"):
        return None
    if sample and options.filter is None and len(sample.rows) >= min(column.n_rows, _RANGE_ROWS):
        return sq_range(sample.rows, options.metric, options.backend)
    source = SampleReader(reader, Population(column.dataset), aliquot.rows.Chunked(), options.seed)
    parts = (batch.values for _, batch in source.batches(_RANGE_ROWS))
    ends = [float(end) for part in parts if len(part) for end in (part.min(), part.max())]
    return min(ends, default=0), max(ends, default=0)


def sq_range(rows: Array, metric: str, backend: Backend) -> tuple[float, float]:
    """Leave out the extremes of a few rows, for finer levels, if those keep their neighbours."""
    lows, highs = (backend.to_host(end) for end in (rows.min(axis=1), rows.max(axis=1)))
    for share in _CLIPPED if metric != "dot" else ():  # under dot, long rows are the answers
        low = float(np.quantile(lows, share, method="lower"))
        high = float(np.quantile(highs, 1 - share, method="higher"))
        if not len(odd := np.flatnonzero((lows < low) | (highs > high))):
            break
        asked = rows[backend.to_device(odd[:: len(odd) // _TRIED + 1])]
        near = rows[backend.nearest(asked, rows, 4 * _NEIGHBOURS)].clip(low, high)
        gaps = backend.to_host(((near - asked.clip(low, high)[:, None]) ** 2).sum(axis=2))
        still = gaps[:, :_NEIGHBOURS] < np.sort(gaps, axis=1)[:, _NEIGHBOURS : _NEIGHBOURS + 1]
        if still.mean() >= _KEPT:
            return low, high
    return float(lows.min()), float(highs.max())
