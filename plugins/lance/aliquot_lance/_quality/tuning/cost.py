"""What an index costs: its size in bytes, and the time of a search.

Times come from a formula that `benchmarks/tune.py --only fit` fitted to Lance's searches on two
cores. They are not measured anew, so that the same table always gets the same choice.
"""

from typing import NamedTuple

from aliquot_lance._quality.tuning.quantizer import Quantizer
from aliquot_lance._tables.column import VectorColumn


class _Time(NamedTuple):
    """The microseconds of one step of a search, as a linear function of the dimension."""

    fixed: float
    per_dimension: float

    def at(self, dim: float) -> float:
        return self.fixed + self.per_dimension * dim


_QUERY_MICROSECONDS = 1900
_REFINING_MICROSECONDS = 2700  # paid once, by a search that refines any rows
_RANK_CENTROID = _Time(0.79, 0)
_PROBE_PARTITION = {
    "FLAT": _Time(12, 0.018),
    "SQ": _Time(31, 0.0092),
    "PQ": _Time(35, 0),
    "RQ": _Time(40, 0),
}
_SCAN_ROW = {
    "FLAT": _Time(0.014, 2.7e-4),
    "SQ": _Time(0.016, 2.5e-5),
    "PQ": _Time(0, 3.6e-5),
    "RQ": _Time(0.011, 1.7e-6),
}
_VISIT_NODE = {"FLAT": _Time(0.13, 0.0012), "SQ": _Time(0.44, 0)}
_REFINE_ROW = _Time(22, 0.0019)

GRAPH_KINDS = tuple(_VISIT_NODE)
"""The kinds of quantizer for which the time of a graph's search is known."""

_LINK_BYTES_PER_ROW = 240
_PQ_CODEWORDS = 256


def milliseconds(
    quantizer: Quantizer,
    *,
    has_graph: bool,
    dim: float,
    n_partitions: int,
    nprobes: int,
    rows_scanned: float,
    rows_refined: int,
) -> float:
    """Return the time that one query is expected to take."""
    row_times = _VISIT_NODE if has_graph else _SCAN_ROW
    ranking = n_partitions * _RANK_CENTROID.at(dim)
    probing = nprobes * _PROBE_PARTITION[quantizer.kind].at(dim)
    scanning = rows_scanned * row_times[quantizer.kind].at(dim)
    searching = probing + scanning
    refining = 0.0
    if rows_refined:
        refining = _REFINING_MICROSECONDS + rows_refined * _REFINE_ROW.at(dim)
    return float((_QUERY_MICROSECONDS + ranking + searching + refining) / 1000)


def min_milliseconds(n_partitions: int) -> float:
    """Return the time of a query that only ranks the centroids, which no search can beat."""
    return (_QUERY_MICROSECONDS + n_partitions * _RANK_CENTROID.fixed) / 1000


def index_bytes(
    column: VectorColumn, quantizer: Quantizer, n_partitions: int, *, has_graph: bool
) -> int:
    """Return an estimate of an index's size that errs on the high side."""
    item_bytes = column.dtype.itemsize
    row_bytes = _row_id_bytes(column) + quantizer.row_bytes(column.dim, item_bytes)
    if has_graph:
        row_bytes += _LINK_BYTES_PER_ROW
    n_model_vectors = n_partitions
    if quantizer.kind == "PQ":
        n_model_vectors += _PQ_CODEWORDS
    model_bytes = n_model_vectors * column.dim * item_bytes
    overhead_bytes = 16 * n_partitions + 8192
    return int(1.01 * column.n_rows * row_bytes) + model_bytes + overhead_bytes


def _row_id_bytes(column: VectorColumn) -> float:
    """Return the size of a stored row id. From file format 2.1, ids are packed to the longest."""
    if column.dataset.data_storage_version not in ("2.1", "2.2"):
        return 8.0
    largest_id = column.last_fragment << 32 | column.n_rows
    return largest_id.bit_length() / 8 + 0.5
