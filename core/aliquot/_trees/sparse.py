"""Reading a sparse column as if it were dense."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import int64, pointer_to
from aliquot._trees.addressing import first_row_of, segments_of
from aliquot._trees.matrix import BinnedMatrix, Column
from aliquot._trees.state import Grower

_SEARCH_COST = 32  # finding one row's code takes about as long as copying this many


@helper
def first_stored(matrix: BinnedMatrix, column: Column, row: int) -> int:
    """Return the index of a column's first stored value at or after `row`, by bisection."""
    first: int = column.offset
    length = int64(column.n_stored)
    while length > 1:
        first += length // 2 * (matrix.stored_rows[first + length // 2 - 1] < row)
        length -= length // 2
    is_below: bool = length > 0 and matrix.stored_rows[first] < row
    return first + is_below


@helper
def stored_code(matrix: BinnedMatrix, column: Column, row: int) -> int:
    """Return the code of one row."""
    at = first_stored(matrix, column, row)
    is_stored = at < column.offset + column.n_stored and matrix.stored_rows[at] == row
    return int(matrix.stored_codes[at]) if is_stored else int(column.n_bins)


@helper
def expand(matrix: BinnedMatrix, column: Column, start: int, count: int, codes: Any) -> None:
    """Write the codes of `count` rows from `start` on."""
    missing = np.uint16(column.n_bins)
    for i in range(count):
        codes[i] = missing
    at = first_stored(matrix, column, start)
    while at < column.offset + column.n_stored and matrix.stored_rows[at] < start + count:
        codes[matrix.stored_rows[at] - start] = matrix.stored_codes[at]
        at += 1


@helper
def codes_of_rows(
    grower: Grower, column: Column, block: int, rows: Any, count: int, thread: int
) -> Any:
    """Return a pointer to a column's codes, which is indexed by row.

    For a sparse column it is valid only at the listed `rows`, and until the thread's next call.
    """
    if column.is_sparse:
        return pointer_to(_expand_rows(grower, column, block, rows, count, thread), np.uint8)
    return grower.matrix.codes + column.offset


@routine
def _expand_rows(
    grower: Grower, column: Column, block: int, rows: Any, count: int, thread: int
) -> Any:
    """Write some rows' codes of a sparse column to the thread's part of `grower.expanded`."""
    matrix = grower.matrix
    first_segment, stop_segment = segments_of(grower, block)
    first_row = first_row_of(grower, first_segment)
    codes = grower.expanded + (thread * grower.longest_block - first_row)
    first = first_stored(matrix, column, first_row)
    stop = first_stored(matrix, column, first_row_of(grower, stop_segment))
    if count * _SEARCH_COST < stop - first:
        for i in range(count):
            codes[rows[i]] = stored_code(matrix, column, rows[i])
        return codes
    missing = np.uint16(column.n_bins)
    for i in range(count):
        codes[rows[i]] = missing
    for at in range(first, stop):
        codes[matrix.stored_rows[at]] = matrix.stored_codes[at]
    return codes
