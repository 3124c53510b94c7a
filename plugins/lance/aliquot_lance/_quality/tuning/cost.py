"""What an index costs: bytes, and the time of a search.

Times are from a fit to Lance's searches on two cores, by `benchmarks/tune.py --only fit`. They are
not measured anew, so that the same table always gets the same choice.
"""

from typing import Any

from aliquot_lance._quality.tuning.codes import Codes
from aliquot_lance._tables.column import VectorColumn

# In microseconds, each a constant and a part for each dimension.
_QUERY = 1900
_CENTROID = (0.79, 0)
_PROBE = {"FLAT": (12, 0.018), "SQ": (31, 0.0092), "PQ": (35, 0), "RQ": (40, 0)}
_ROW = {"FLAT": (0.014, 2.7e-4), "SQ": (0.016, 2.5e-5), "PQ": (0, 3.6e-5), "RQ": (0.011, 1.7e-6)}
_NODE = {"FLAT": (0.13, 0.0012), "SQ": (0.44, 0)}
GRAPH_CODES = tuple(_NODE)
_REFINING, _REFINED_ROW = 2700, (22, 0.0019)

_LINK_BYTES = 240  # for each row


def milliseconds(
    codes: Codes,
    has_graph: bool,
    dim: float,
    n_parts: int,
    nprobes: Any,
    scanned: Any,
    refined: int,
) -> Any:
    def each(cost: tuple[float, float]) -> float:
        return cost[0] + cost[1] * dim

    search = nprobes * each(_PROBE[codes.kind]) + scanned * each(
        (_NODE if has_graph else _ROW)[codes.kind]
    )
    refining = refined and _REFINING + refined * each(_REFINED_ROW)
    return (_QUERY + n_parts * each(_CENTROID) + search + refining) / 1000


def index_bytes(column: VectorColumn, codes: Codes, has_graph: bool, n_parts: int) -> int:
    """It errs on the high side. From file format 2.1, row ids are packed to their longest."""
    dim, item_bytes, id_bytes = column.dim, column.dtype.itemsize, 8.0
    if column.dataset.data_storage_version in ("2.1", "2.2"):
        id_bytes = (column.last_fragment << 32 | column.n_rows).bit_length() / 8 + 0.5
    row = id_bytes + codes.row_bytes(dim, item_bytes) + _LINK_BYTES * has_graph
    model = (n_parts + 256 * (codes.kind == "PQ")) * dim * item_bytes
    return int(1.01 * column.n_rows * row) + model + 16 * n_parts + 8192
