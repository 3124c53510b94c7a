"""The types of every kernel's arguments, for `aliquot compile`.

A kernel's caller converts whatever it is given to these. The tests fail if a kernel meets others.
"""

from typing import Any

from numba import types
from numba.types import (
    boolean,
    float32,
    float64,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)

from aliquot.backends._cpu import (
    _bits,
    _codes,
    _counts,
    _draws,
    _graphs,
    _ids,
    _matmul,
    _nearest,
    _partition,
    _quantizers,
    _ranking,
    _scores,
    _summaries,
    _sums,
)
from aliquot.backends._graphs import Lists, Nodes


def _reads(kind: Any, n_dimensions: int = 1) -> Any:
    """Return the type of an array that has been through `frozen`."""
    return types.Array(kind, n_dimensions, "C", readonly=True)


def _array(kind: Any, n_dimensions: int = 1) -> Any:
    return types.Array(kind, n_dimensions, "C")


def _tuple(*fields: Any, named: Any = None) -> Any:
    return types.BaseTuple.from_types(fields, named)


_RANGE = int64, int64  # the first task, and the one after the last
_ROWS = _reads(float32, 2)
_LABELS = _reads(int32)
_ID_TABLE = _tuple(int64, int64, _reads(int64), int64, int64)
_CHANCES = _tuple(int64, int64, _reads(float64))
_NODES = _tuple(_array(int32, 2), _array(float64, 2), int64, named=Nodes)
_LISTS = _tuple(_array(int32), _array(int64), named=Lists)
_LINKS = _array(int32, 2)
_FLOATS = _array(float64)
_INTEGERS = _array(int64)
_MATRIX = _array(float32, 2)
_SEGMENTS = _reads(int64), _reads(int64), _reads(float64), _reads(int64)
_SUMMARY = _tuple(_reads(float64), _reads(float64), _reads(int64), _reads(int64))
_MERGED = _FLOATS, _FLOATS, _INTEGERS, _INTEGERS, _FLOATS
_NEW_SUMMARY = _tuple(*_MERGED, _INTEGERS, _FLOATS, _FLOATS)
_SHAPING = _tuple(boolean, float64, float64)
_CODEBOOK = _array(float32), _MATRIX, _MATRIX
_CLUSTER_SUMS = _INTEGERS, _array(float32), _FLOATS, _INTEGERS, _array(float32)
_CANDIDATES = _INTEGERS, _INTEGERS, _reads(int32, 2)
_RANKING = _array(float32, 3), _reads(float64, 2), _MATRIX, _tuple(*[int64] * 3, *[float64] * 4)
_RABITQ = _tuple(*[_ROWS] * 4), _LABELS, _reads(float32), int64

SIGNATURES: list[tuple[Any, tuple[Any, ...]]] = [
    # Sketches
    (
        _summaries.summarize,
        (_reads(int32), *_SEGMENTS, int64, _array(float32), _NEW_SUMMARY, *_RANGE),
    ),
    (_summaries.summarize, (_reads(int64), *_SEGMENTS, int64, _FLOATS, _NEW_SUMMARY, *_RANGE)),
    (_summaries.merge, (_SUMMARY, _SUMMARY, int64, _tuple(*_MERGED), *_RANGE)),
    (_summaries.transpose, (_ROWS, _MATRIX, int64, *_RANGE)),
    (_summaries.transpose, (_reads(float64, 2), _array(float64, 2), int64, *_RANGE)),
    # Rows
    (_draws.random_words, (_array(uint64), uint64, uint64, _array(uint32, 2), *_RANGE)),
    (
        _draws.mark_rows,
        (uint64, uint64, int64, int64, _reads(float64), _INTEGERS, _INTEGERS, *_RANGE),
    ),
    (_draws.list_rows, (int64, _INTEGERS, _INTEGERS, _INTEGERS, *_RANGE)),
    (_scores.gradient_norms, (_ROWS, _ROWS, float64, _FLOATS, *_RANGE)),
    (_scores.gradient_norms, (_reads(float64, 2), _reads(float64, 2), float64, _FLOATS, *_RANGE)),
    (_scores.tally, (_reads(int64), int64, int64, _array(int64, 3), *_RANGE)),
    (_partition.count, (_LABELS, _array(int64, 2), *_RANGE)),
    (_partition.move, (_reads(int64), _LABELS, _array(int64, 2), _INTEGERS, *_RANGE)),
    # Candidates
    (_ids._prepared, (_ID_TABLE,)),
    (_ids.draw_ids, (_ID_TABLE, _INTEGERS, int64, _array(int64, 2), *_RANGE)),
    (_ids.distinct_ids, (_ID_TABLE, int64, _INTEGERS)),
    (_ids.sift_ids, (_array(int64, 2), _array(int64, 2), boolean, _array(int64, 2), *_RANGE)),
    (_counts.chances, (_CHANCES, _INTEGERS, float64, _FLOATS, *_RANGE)),
    (_counts.unique_counts, (_CHANCES, _INTEGERS, _INTEGERS, _FLOATS)),
    (_counts.add_weights, (_FLOATS, _INTEGERS, _FLOATS)),
    # Vectors
    (_nearest.nearest, (_ROWS, _ROWS, boolean, *_CANDIDATES, _array(int32, 2), *_RANGE)),
    (_matmul.matmul, (_ROWS, boolean, _ROWS, boolean, _MATRIX, *_RANGE)),
    (_sums.squared_lengths, (_ROWS, _FLOATS, *_RANGE)),
    (
        _sums.residuals,
        (_ROWS, _reads(int64), _reads(int32, 2), _reads(float32, 3), _MATRIX, *_RANGE),
    ),
    (_sums.cluster_sums, (_ROWS, _reads(int32, 2), _reads(float32, 3), *_CLUSTER_SUMS, *_RANGE)),
    (_sums.group_rows, (_LABELS, _INTEGERS, _INTEGERS)),
    (_ranking.by_scores, (*_RANKING, _array(int32, 2), _MATRIX, *_RANGE)),
    (_ranking.by_points, (_MATRIX, _ROWS, _MATRIX, _array(float32), *_RANGE)),
    (_bits.nearest, (_reads(int32, 2), _reads(int32, 3), _array(int32), *_RANGE)),
    (_bits.count, (_reads(int32, 2), _LABELS, _array(int32, 2), *_RANGE)),
    # Codes
    (_codes.codes, (_ROWS, _ROWS, _LABELS, *_CODEBOOK, _SHAPING, _array(uint8, 2), *_RANGE)),
    (_quantizers._scalar, (_reads(float32), float64, float64, _array(uint8), *_RANGE)),
    (_quantizers._row_ranges, (_ROWS, _array(float32), _array(float32), *_RANGE)),
    (_quantizers._squared_errors, (_ROWS, _LABELS, _ROWS, _FLOATS, *_RANGE)),
    (_quantizers._rabitq, (*_RABITQ, _array(uint16, 2), _MATRIX, *_RANGE)),
    # Graphs
    (_graphs._round, (_ROWS, _ROWS, _LABELS, _array(int16, 2), _array(float64, 2), *_RANGE)),
    (_graphs._scan, (_NODES, _NODES, _LISTS, _LISTS, _array(int32, 2), _array(int64, 2))),
    (_graphs._select_all, (_NODES, _LINKS, _array(int32), _array(int64, 2), int64)),
    (_graphs._reverse, (_LINKS,)),
    (_graphs._reciprocate, (_NODES, _LINKS, _array(int32), _LISTS, int64)),
    (_graphs._repair, (_LINKS, int64, int64)),
]
