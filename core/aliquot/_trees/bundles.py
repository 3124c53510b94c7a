"""Bundles: writing each row's bytes, adding rows into their tables, and folding the tables.

See `layout` for bundles and digits. Adding a row costs one addition for each bundle, and not for
each column. The tables are folded into the columns' sums only once for each job.

A bundle's table has a sum for each value of its byte. A column's sums are marginals of that table.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear, local_array, pointer_to
from aliquot._jit.vectors import LANES, load, prefetch, splat, store, total
from aliquot._trees.addressing import job_range_in_block, pairs_of, sums_of_job
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.state import TABLE_STRIDE, FixedPointGrower
from aliquot._trees.values import TILE_ROWS

_PANEL_ROWS = 1024  # these rows stay in the cache while they are added to eight tables at a time
_PREFETCH_ROWS = 24


def bundle_tile(layout: Layout, tile: int, thread: int) -> None:
    """Write the bundles of a tile of rows, as `[row, bundle]`."""
    matrix = layout.matrix
    n_bundles = layout.n_bundles
    start = tile * TILE_ROWS
    count = min(TILE_ROWS, matrix.n_rows - start)
    joined = local_array(TILE_ROWS, np.uint8)
    for bundle in range(n_bundles):
        clear(joined, TILE_ROWS)
        for member in range(layout.member_starts[bundle], layout.member_starts[bundle + 1]):
            column = matrix.columns[layout.members[member]]
            field = layout.fields[layout.members[member]]
            codes = matrix.codes + column.offset
            digits = layout.coarse_digits + field.first_coarse_digit
            shift = field.shift
            if column.is_wide:
                _join_digits(pointer_to(codes, np.uint16) + start, count, digits, shift, joined)
            elif field.is_coarse:
                _join_digits(codes + start, count, digits, shift, joined)
            else:
                for i in range(count):
                    joined[i] |= codes[start + i] << shift
        target = layout.bundles + start * n_bundles + bundle
        for i in range(count):
            target[i * n_bundles] = joined[i]


@helper
def _join_digits(codes: Any, count: int, digits: Any, shift: int, joined: Any) -> None:
    for i in range(count):
        joined[i] |= digits[codes[i]] << shift


def add_bundles(grower: FixedPointGrower, job_number: int, thread: int) -> None:
    """Write a job's sums for every bundled column, for each output."""
    job = grower.jobs[job_number]
    layout = grower.layout
    tables = grower.tables + thread * layout.n_bundles * TABLE_STRIDE
    for output in range(grower.n_outputs):
        pairs = pairs_of(grower, output)
        n_before = 0
        for block in range(grower.first_block, grower.stop_block):
            start, length, n_before = job_range_in_block(grower, job, block, n_before)
            for first in range(start, start + length, _PANEL_ROWS):
                count = min(_PANEL_ROWS, start + length - first)
                _add_panel(layout, grower.rows + first, pairs + first, count, tables)
        sums = sums_of_job(grower, job, thread) + output * layout.size
        for bundle in range(layout.n_bundles):
            _fold_table(grower.matrix, layout, bundle, tables + bundle * TABLE_STRIDE, sums)


@helper
def _add_panel(layout: Layout, rows: Any, pairs: Any, count: int, tables: Any) -> None:
    """Add rows to every table. Each call below has a constant width, so its loop is unrolled."""
    n_bundles = layout.n_bundles
    done = 0
    while done < n_bundles:
        codes = layout.bundles + done
        next_tables = tables + done * TABLE_STRIDE
        if n_bundles - done >= 8:
            done += _add_rows(codes, n_bundles, rows, pairs, count, next_tables, 8)
        elif n_bundles - done >= 4:
            done += _add_rows(codes, n_bundles, rows, pairs, count, next_tables, 4)
        elif n_bundles - done == 3:
            done += _add_rows(codes, n_bundles, rows, pairs, count, next_tables, 3)
        elif n_bundles - done == 2:
            done += _add_rows(codes, n_bundles, rows, pairs, count, next_tables, 2)
        else:
            done += _add_rows(codes, n_bundles, rows, pairs, count, next_tables, 1)


@helper
def _add_rows(
    codes: Any, stride: int, rows: Any, pairs: Any, count: int, tables: Any, width: int
) -> int:
    """Add rows to `width` neighbouring tables, and return that width."""
    for i in range(count):
        prefetch(codes, rows[i + _PREFETCH_ROWS] * stride + width - 1)
        row_codes = codes + rows[i] * stride
        pair = pairs[i]
        for bundle in range(width):
            (tables + bundle * TABLE_STRIDE)[row_codes[bundle]] += pair
    return width


@helper
def _fold_table(matrix: BinnedMatrix, layout: Layout, bundle: int, table: Any, sums: Any) -> None:
    """Write the sums of each of a bundle's columns, and leave its table at 0.

    The highest digit divides the table into runs. Their totals are that column's sums, and added to
    the first run they make the table of the remaining columns. The first run's own total is what
    the others leave of the job's, which is `sums[0]`.
    """
    for member in range(layout.member_starts[bundle], layout.member_starts[bundle + 1]):
        column = matrix.columns[layout.members[member]]
        field = layout.fields[layout.members[member]]
        n_digits = field.n_digits
        length = 1 << field.shift
        column_sums = sums + field.start
        if length == 1:
            _fold_last_column(table, n_digits, column.is_categorical, column_sums)
            continue
        remaining = sums[0]
        if column.has_missing:
            remaining -= _move_run(table + n_digits * length, length, table)
        for digit in range(n_digits - 1, 0, -1):
            moved = _move_run(table + digit * length, length, table)
            column_sums[digit] = moved if column.is_categorical else remaining
            remaining -= moved
        column_sums[0] = remaining


@helper
def _fold_last_column(table: Any, n_digits: int, is_categorical: bool, column_sums: Any) -> None:
    """Write the sums of a bundle's last column, and clear what is left of the table."""
    so_far = 0
    for digit in range(n_digits):
        so_far += table[digit]
        column_sums[digit] = table[digit] if is_categorical else so_far
    for digit in range(0, n_digits + 1, LANES):
        store(table, digit, splat(0))


@helper
def _move_run(run: Any, length: int, target: Any) -> Any:
    """Add a run's entries to those of `target`, clear the run, and return its total."""
    if length < LANES:
        moved = 0
        for i in range(length):
            pair = run[i]
            run[i] = 0
            target[i] += pair
            moved += pair
        return moved
    totals = splat(0)
    for i in range(0, length, LANES):
        entries = load(run, i)
        store(run, i, splat(0))
        store(target, i, load(target, i) + entries)
        totals += entries
    return total(totals)
