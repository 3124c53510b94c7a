"""Listed columns: writing each row's list of entries, and adding rows into a histogram by those."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, clear, pointer_to, zero_of
from aliquot._jit.vectors import prefetch
from aliquot._trees.addressing import job_range_in_block, pairs_of, sums_of_job
from aliquot._trees.layout import Field, Layout
from aliquot._trees.sparse import first_stored

_PREFETCH_ROWS = 8


def list_tile(layout: Layout, tile: int, thread: int) -> None:
    """Count the entries of a tile's rows. If `layout.row_entries` is set, write them too."""
    matrix = layout.matrix
    start = min(tile * layout.list_tile_rows, matrix.n_rows)
    stop = min(start + layout.list_tile_rows, matrix.n_rows)
    for index in range(layout.n_listed):
        column = matrix.columns[layout.listed[index]]
        field = layout.fields[layout.listed[index]]
        codes = matrix.codes + column.offset
        if column.is_sparse:
            first = first_stored(matrix, column, start)
            for at in range(first, first_stored(matrix, column, stop)):
                _list_code(layout, field, matrix.stored_rows[at], matrix.stored_codes[at])
        elif column.is_wide:
            for row in range(start, stop):
                _list_code(layout, field, row, pointer_to(codes, np.uint16)[row])
        else:
            for row in range(start, stop):
                _list_code(layout, field, row, codes[row])


@helper
def _list_code(layout: Layout, field: Field, row: int, code: int) -> None:
    digit = np.int32(code)
    if field.is_coarse:
        digit = np.int32(layout.coarse_digits[field.first_coarse_digit + digit])
    if digit != field.common_digit:
        if address_of(layout.row_entries):
            layout.row_entries[layout.row_starts[row + 1]] = field.start + digit
        layout.row_starts[row + 1] += 1


def add_lists(grower: Any, job_number: int, thread: int) -> None:
    """Write a job's sums for the listed digits, for each output."""
    job = grower.jobs[job_number]
    layout = grower.layout
    for output in range(grower.n_outputs):
        sums = sums_of_job(grower, job, thread) + output * layout.size
        clear(sums + layout.first_listed_entry, layout.size - layout.first_listed_entry)
        n_before = 0
        for block in range(grower.first_block, grower.stop_block):
            start, length, n_before = job_range_in_block(grower, job, block, n_before)
            _add_rows(layout, grower.rows + start, pairs_of(grower, output) + start, length, sums)


@helper
def _add_rows(layout: Layout, rows: Any, pairs: Any, count: int, sums: Any) -> None:
    starts = layout.row_starts
    entries = layout.row_entries
    for i in range(count):
        prefetch(starts, rows[i + 2 * _PREFETCH_ROWS])
        prefetch(entries, starts[rows[min(i + _PREFETCH_ROWS, count - 1)]])
        pair = pairs[i]
        for at in range(starts[rows[i]], starts[rows[i] + 1]):
            sums[entries[at]] += pair


@helper
def complete_lists(layout: Layout, columns: Any, sums: Any) -> None:
    """Give the common digits their sums, and make those of numeric columns cumulative."""
    for index in range(layout.n_listed):
        field = layout.fields[layout.listed[index]]
        column_sums = sums + field.start
        if field.common_digit == 0:
            column_sums[0] = sums[0]
            for digit in range(1, field.n_digits):
                column_sums[0] -= column_sums[digit]
        if field.n_digits > 1 and not columns[layout.listed[index]].is_categorical:
            so_far = zero_of(column_sums)
            for digit in range(field.n_digits):
                so_far += column_sums[digit]
                column_sums[digit] = so_far
