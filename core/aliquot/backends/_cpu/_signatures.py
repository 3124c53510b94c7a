"""The types of every kernel's arguments, for `aliquot compile`.

A kernel's caller converts whatever it is given to these. The tests fail if a kernel meets others.
"""

from collections.abc import Iterator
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

from aliquot.backends._cpu.kernels import (
    bits,
    counts,
    draws,
    ids,
    links,
    matmul,
    nearest,
    nodes,
    partition,
    pq,
    rabitq,
    ranking,
    scalar,
    scan,
    scores,
    summaries,
    sums,
    transpose,
)
from aliquot.backends._reference.codes import RaBitQModel, Shaping
from aliquot.backends._reference.graphs import Lists, Nodes
from aliquot.backends._summary import Segments, Summary

Signature = tuple[Any, tuple[Any, ...]]
"""A kernel, and the types of its arguments."""


def _frozen(dtype: Any, n_dimensions: int = 1) -> Any:
    """Return the type of an array that has been through `frozen`."""
    return types.Array(dtype, n_dimensions, "C", readonly=True)


def _array(dtype: Any, n_dimensions: int = 1) -> Any:
    return types.Array(dtype, n_dimensions, "C")


def _tuple(*fields: Any, named: Any = None) -> Any:
    return types.BaseTuple.from_types(fields, named)


def _parallel(kernel: Any, *arguments: Any) -> Signature:
    """Return the signature of a kernel whose last two arguments are its range of tasks."""
    return kernel, (*arguments, int64, int64)


_ROWS = _frozen(float32, 2)
_LABELS = _frozen(int32)
_SINGLES = _array(float32)
_DOUBLES = _array(float64)
_INTEGERS = _array(int64)
_MATRIX = _array(float32, 2)


def _sketch() -> Iterator[Signature]:
    entries = _DOUBLES, _DOUBLES, _INTEGERS, _INTEGERS
    summary = _tuple(*entries, _DOUBLES, _INTEGERS, _DOUBLES, _DOUBLES, named=Summary)
    edges = _frozen(int64)
    doubles = _frozen(float64)
    for integer, real in (int32, float32), (int64, float64):
        segments = _tuple(_frozen(integer), edges, edges, doubles, edges, named=Segments)
        yield _parallel(summaries.summarize, segments, int64, _array(real), summary)
        yield _parallel(transpose.transpose, _frozen(real, 2), _array(real, 2), int64)
    given = _tuple(doubles, doubles, edges, edges, named=summaries.Entries)
    merged = _tuple(*entries, named=summaries.Entries)
    yield _parallel(summaries.merge, given, given, int64, merged, _DOUBLES)


def _rows() -> Iterator[Signature]:
    stream = uint64, uint64
    yield _parallel(draws.random_words, _array(uint64), *stream, _array(uint32, 2))
    yield _parallel(draws.mark_rows, *stream, int64, int64, _frozen(float64), _INTEGERS, _INTEGERS)
    yield _parallel(draws.list_rows, int64, _INTEGERS, _INTEGERS, _INTEGERS)
    for real in float32, float64:
        gradients = _frozen(real, 2)
        yield _parallel(scores.gradient_norms, gradients, gradients, float64, _DOUBLES)
    yield _parallel(scores.tally, _frozen(int64), int64, int64, _array(int64, 3))
    yield _parallel(partition.count_keys, _LABELS, _array(int64, 2))
    yield _parallel(partition.move_values, _frozen(int64), _LABELS, _array(int64, 2), _INTEGERS)


def _candidates() -> Iterator[Signature]:
    source = _tuple(int64, int64, _frozen(int64), int64, int64)
    table = _tuple(int64, int64, _frozen(float64))
    sets = _array(int64, 2)
    yield ids.prepare, (source,)
    yield _parallel(ids.draw_ids, source, _INTEGERS, int64, sets)
    yield ids.distinct_ids, (source, int64, _INTEGERS)
    yield _parallel(ids.sift_ids, sets, sets, boolean, sets)
    yield _parallel(counts.probabilities, table, _INTEGERS, float64, _DOUBLES)
    yield counts.unique_counts, (table, _INTEGERS, _INTEGERS, _DOUBLES)
    yield counts.add_weights, (_DOUBLES, _INTEGERS, _DOUBLES)


def _vectors() -> Iterator[Signature]:
    groups = _INTEGERS, _INTEGERS, _frozen(int32, 2)
    yield _parallel(nearest.nearest, _ROWS, _ROWS, boolean, *groups, _array(int32, 2))
    yield _parallel(matmul.matmul, _ROWS, boolean, _ROWS, boolean, _MATRIX)

    clusters = _frozen(int32, 2), _frozen(float32, 3)
    cluster_sums = _INTEGERS, _SINGLES, _DOUBLES, _INTEGERS, _SINGLES
    yield _parallel(sums.squared_lengths, _ROWS, _DOUBLES)
    yield _parallel(sums.squared_errors, _ROWS, _LABELS, _ROWS, _DOUBLES)
    yield _parallel(sums.residuals, _ROWS, _frozen(int64), *clusters, _MATRIX)
    yield _parallel(sums.cluster_sums, _ROWS, *clusters, *cluster_sums)
    yield sums.group_rows, (_LABELS, _INTEGERS, _INTEGERS)

    batch = _array(float32, 3), _frozen(float64, 2)
    partitions = _SINGLES, _SINGLES, _SINGLES
    sizes = int64, int64, int64
    yield _parallel(ranking.by_scores, *batch, *partitions, *sizes, _array(int32, 2), _MATRIX)
    yield _parallel(ranking.by_points, _MATRIX, _ROWS, _MATRIX, _SINGLES)

    words = _frozen(int32, 2)
    yield _parallel(bits.nearest, words, _frozen(int32, 3), _array(int32))
    yield _parallel(bits.bit_counts, words, _LABELS, _array(int32, 2))


def _codes() -> Iterator[Signature]:
    codebook = _tuple(_SINGLES, _MATRIX, _MATRIX, named=pq.Codebook)
    shaping = _tuple(boolean, float64, float64, named=Shaping)
    yield _parallel(pq.encode, _ROWS, _ROWS, _LABELS, codebook, shaping, _array(uint8, 2))
    yield _parallel(scalar.encode, _frozen(float32), float64, float64, _array(uint8))
    yield _parallel(scalar.row_ranges, _ROWS, _SINGLES, _SINGLES)
    model = _tuple(_ROWS, _ROWS, _ROWS, _frozen(float32), int64, named=RaBitQModel)
    yield _parallel(rabitq.encode, _ROWS, _LABELS, model, _array(uint16, 2), _MATRIX)


def _graphs() -> Iterator[Signature]:
    points = _tuple(_array(int32, 2), _array(float64, 2), int64, named=Nodes)
    lists = _tuple(_array(int32), _INTEGERS, named=Lists)
    graph = _array(int32, 2)
    batch = _array(int32)
    keys = _array(int64, 2)
    yield _parallel(nodes.round_nodes, _ROWS, _ROWS, _LABELS, _array(int16, 2), _array(float64, 2))
    yield scan.scan_lists, (points, points, lists, lists, _array(int32, 2), keys)
    yield links.select_links, (points, graph, batch, keys, int64)
    yield links.reverse_links, (graph,)
    yield links.reciprocate_links, (points, graph, batch, lists, int64)
    yield links.connect_from_first_node, (graph, int64)
    yield links.connect_to_first_node, (graph, int64)


SIGNATURES = [*_sketch(), *_rows(), *_candidates(), *_vectors(), *_codes(), *_graphs()]
