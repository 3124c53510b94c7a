"""The kernels that turn a table's values into codes.

Their Python halves are in `survey`, `cuts` and `encoding`, and also in `matrix`, `twins` and
`values`. A *tile* is `TILE_ROWS` rows. A kernel copies a tile of one column at a time to its stack,
and then works on whole vectors whatever the input's layout. `x <= x` tests that `x` is not NaN.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import local_array, pointer_to
from aliquot._jit.vectors import (
    LANES,
    count_bits,
    greatest,
    least,
    load,
    splat,
    store,
    total,
    view_scalar,
    where,
)
from aliquot._trees.cuts import Cutting
from aliquot._trees.encoding import PILOT_ROWS, TASK_COLUMNS, Encoding
from aliquot._trees.matrix import BinnedMatrix, Column, Taking
from aliquot._trees.sorting import radix_sort, sort_key, value_of, weight_of
from aliquot._trees.survey import Surveying
from aliquot._trees.twins import NEIGHBOURS, Twins
from aliquot._trees.values import TILE_ROWS, Densifying, SparseBatch, ValueBatch

_PADDED_TILE = TILE_ROWS + LANES
_MAX_SWEPT_CUTS = 8  # up to here, comparing a tile with each cut beats a search for each value


@routine
def _read_tile(batch: ValueBatch, column: int, start: int, count: int, values: Any) -> None:
    """Copy part of a column as float32, and put a vector of NaN after it."""
    source = batch.columns[column]
    stride = source.stride
    address = source.address + start * stride
    if source.is_double:
        for i in range(count):
            values[i] = pointer_to(address + i * stride, np.float64)[0]
    else:
        for i in range(count):
            values[i] = pointer_to(address + i * stride, np.float32)[0]
    store(values, count, splat(np.float32(np.nan)))


def survey_tile(survey: Surveying, tile: int, thread: int) -> None:
    """Update each column's extremes and count of missing values, and copy the sampled rows."""
    batch = survey.batch
    start = tile * TILE_ROWS
    count = min(TILE_ROWS, batch.n_rows - start)
    first_row = batch.first_row + start
    values = local_array(_PADDED_TILE, np.float32)
    for column in range(batch.n_columns):
        _read_tile(batch, column, start, count, values)
        at = thread * batch.n_columns + column
        lowest = splat(survey.minimum[at])
        highest = splat(survey.maximum[at])
        n_present = 0
        for i in range(0, count, LANES):
            vector = load(values, i)
            lowest = where(vector <= lowest, vector, lowest)
            highest = where(highest <= vector, vector, highest)
            n_present += count_bits(vector <= vector)
        survey.minimum[at] = least(lowest)
        survey.maximum[at] = greatest(highest)
        survey.n_missing[at] += count - n_present
        sample = survey.sample + column * survey.n_sampled
        for index in range(survey.tile_starts[tile], survey.tile_starts[tile + 1]):
            sample[index] = values[survey.sampled_rows[index] - first_row]


def cut_column(cutting: Cutting, column: int, thread: int) -> None:
    """Choose a column's cuts among its sampled values, as XGBoost does among its sketch's."""
    if not cutting.is_wanted[column] or cutting.minimum[column] > cutting.maximum[column]:
        cutting.n_bins[column] = 1
        return
    keys = cutting.keys + 2 * thread * cutting.most_keys
    count = _list_keys(cutting, column, keys)
    keys = radix_sort(keys, keys + cutting.most_keys, count)
    n_values, total_weight = _merge_equal_keys(keys, count)
    cuts = cutting.inner + cutting.starts[column]
    n_cuts = _choose_cuts(keys, n_values, total_weight, cutting.n_bins[column], cuts)
    cutting.n_bins[column] = n_cuts + 1


@helper
def _choose_cuts(keys: Any, n_values: int, total_weight: float, max_bins: int, cuts: Any) -> int:
    """Write the weighted quantiles of sorted, distinct values, and return how many there are.

    No value is chosen twice. If there is a bin for each value, all but the least are cuts.
    """
    n_cuts = 0
    chosen = 0
    at_rank = 0
    weight_so_far = np.float64(weight_of(keys[0]))
    while n_cuts < max_bins - 1 and chosen < n_values - 1:
        rank = (n_cuts + 1) * total_weight / max_bins if n_values > max_bins else 0.0
        while weight_so_far <= rank and at_rank < n_values - 1 and rank > 0:
            at_rank += 1
            weight_so_far += weight_of(keys[at_rank])
        chosen = max(at_rank, chosen + 1)
        cuts[n_cuts] = value_of(keys[chosen])
        n_cuts += 1
    return n_cuts


@helper
def _list_keys(cutting: Cutting, column: int, keys: Any) -> int:
    """List the sampled values that have a weight, and the extremes that a sample might miss.

    Return the number of keys. Zeros are often most of a column, so they share one key. To spare a
    branch, every key is written, and the count moves on only if that key is wanted.
    """
    start = cutting.sample_starts[column]
    sample = cutting.sample + start
    weights = cutting.weights + (0 if cutting.columns_share_weights else start)
    keys[0] = sort_key(cutting.minimum[column], 0)
    keys[1] = sort_key(cutting.maximum[column], 0)
    count = 0 if cutting.has_all_rows else 2
    weight_of_zeros = 0.0
    for index in range(cutting.sample_starts[column + 1] - start):
        weight = weights[index]
        keys[count] = sort_key(sample[index], view_scalar(weight, np.int32))
        count += (abs(sample[index]) > 0) & (weight > 0)
        weight_of_zeros += weight * (sample[index] == 0)
    keys[count] = sort_key(np.float32(0), view_scalar(np.float32(weight_of_zeros), np.int32))
    return count + (weight_of_zeros > 0)


@helper
def _merge_equal_keys(keys: Any, count: int) -> tuple[int, float]:
    """Leave one key for each value, and return how many there are, and their total weight."""
    n_values = 0
    total_weight = 0.0
    weight = 0.0
    for i in range(count):
        weight += weight_of(keys[i])
        if i == count - 1 or keys[i] >> 32 != keys[i + 1] >> 32:
            keys[n_values] = sort_key(value_of(keys[i]), view_scalar(np.float32(weight), np.int32))
            n_values += 1
            total_weight += weight
            weight = 0.0
    return n_values, total_weight


def encode_tile(encoding: Encoding, tile: int, thread: int) -> None:
    """Write the codes of a tile of rows."""
    batch = encoding.batch
    matrix = encoding.matrix
    start = tile * TILE_ROWS
    count = min(TILE_ROWS, batch.n_rows - start)
    first_row = batch.first_row + start
    values = local_array(_PADDED_TILE, np.float32)
    codes = local_array(_PADDED_TILE, np.int32)
    for column_id in range(batch.n_columns):
        column = matrix.columns[column_id]
        _read_tile(batch, column_id, start, count, values)
        _encode_values(matrix, column, values, count, codes)
        if column.is_wide:
            wide_codes = pointer_to(matrix.codes + column.offset, np.uint16)
            _copy(codes, count, wide_codes + first_row)
        else:
            _copy(codes, count, matrix.codes + column.offset + first_row)


def encode_columns(encoding: Encoding, task: int, thread: int) -> None:
    """Write the codes of some columns of a sparse batch."""
    batch = encoding.sparse_batch
    matrix = encoding.matrix
    for column_id in range(task * TASK_COLUMNS, min((task + 1) * TASK_COLUMNS, batch.n_columns)):
        column = matrix.columns[column_id]
        if column.is_sparse:
            _encode_stored(matrix, batch, column_id, matrix.stored_codes)
        elif column.is_wide:
            wide_codes = pointer_to(matrix.codes + column.offset, np.uint16)
            _encode_stored(matrix, batch, column_id, wide_codes)
        else:
            _encode_stored(matrix, batch, column_id, matrix.codes + column.offset)


@routine
def _encode_stored(matrix: BinnedMatrix, batch: SparseBatch, column_id: int, target: Any) -> None:
    """Append a batch's values to a sparse column, or write all its rows of a dense one."""
    column = matrix.columns[column_id]
    if not column.is_sparse:
        for row in range(batch.first_row, batch.first_row + batch.n_rows):
            target[row] = column.n_bins
    values = local_array(_PADDED_TILE, np.float32)
    codes = local_array(_PADDED_TILE, np.int32)
    stop = batch.starts[column_id + 1]
    for start in range(batch.starts[column_id], stop, TILE_ROWS):
        count = min(TILE_ROWS, stop - start)
        _copy(batch.values + start, count, values)
        _encode_values(matrix, column, values, count, codes)
        for i in range(count):
            row = batch.first_row + batch.rows[start + i]
            if column.is_sparse:
                matrix.stored_rows[column.offset + column.n_stored] = row
                target[column.offset + column.n_stored] = codes[i]
                column.n_stored += 1
            else:
                target[row] = codes[i]


@routine
def _encode_values(
    matrix: BinnedMatrix, column: Column, values: Any, count: int, codes: Any
) -> None:
    """Write the codes of up to a tile of a column's values. `Column` says what the codes mean."""
    n_bins = column.n_bins
    if column.is_categorical:
        limit = np.float32(n_bins)
        for i in range(count):
            is_known = (values[i] >= 0) & (values[i] < limit)
            codes[i] = np.int32(values[i] if is_known else limit + np.float32(1))
    else:
        limit = column.last_cut
        _count_cuts(values, count, matrix.inner_cuts + column.first_cut, n_bins - 1, codes)
    for i in range(0, count, LANES):
        vector = load(values, i)
        found = where(splat(limit) <= vector, splat(np.int32(n_bins + 1)), load(codes, i))
        store(codes, i, where(vector <= vector, found, splat(n_bins)))


@helper
def _count_cuts(values: Any, count: int, cuts: Any, n_cuts: int, codes: Any) -> None:
    """Write, for each value, the number of cuts that are not above it.

    A few cuts are each compared with all the values. Fewer than 256 take two vector comparisons
    for each value: with every sixteenth cut, and then with those between. More are bisected.
    """
    if n_cuts <= _MAX_SWEPT_CUTS:
        for i in range(0, count, LANES):
            reached = splat(np.int32(0))
            for cut in range(n_cuts):
                is_reached = splat(cuts[cut]) <= load(values, i)
                reached = where(is_reached, reached + splat(np.int32(1)), reached)
            store(codes, i, reached)
    elif n_cuts < LANES * LANES:
        sixteenths = local_array(LANES, np.float32)
        for i in range(LANES):
            sixteenths[i] = cuts[LANES * i + LANES - 1] if LANES * (i + 1) <= n_cuts else np.nan
        every_sixteenth = load(sixteenths, 0)
        for i in range(count):
            value = splat(values[i])
            first = LANES * count_bits(every_sixteenth <= value)
            codes[i] = first + count_bits(load(cuts, first) <= value)
    else:
        for i in range(count):
            first = 0
            length = n_cuts
            while length > 1:
                first += length // 2 * (cuts[first + length // 2 - 1] <= values[i])
                length -= length // 2
            codes[i] = first + (cuts[first] <= values[i])


@helper
def _copy(source: Any, count: int, target: Any) -> None:
    for i in range(count):
        target[i] = source[i]


def take_column(taking: Taking, column_id: int, thread: int) -> None:
    """Copy the codes of the chosen rows, in one column."""
    source = taking.whole.codes + taking.whole.columns[column_id].offset
    target = taking.taken.codes + taking.taken.columns[column_id].offset
    if taking.whole.columns[column_id].is_wide:
        wide_source = pointer_to(source, np.uint16)
        _gather(wide_source, taking.rows, taking.taken.n_rows, pointer_to(target, np.uint16))
    else:
        _gather(source, taking.rows, taking.taken.n_rows, target)


@helper
def _gather(source: Any, rows: Any, count: int, target: Any) -> None:
    for i in range(count):
        target[i] = source[rows[i]]


def correlate_column(twins: Twins, column: int, thread: int) -> None:
    """Write a column's greatest absolute correlation with one of its neighbours."""
    values = twins.standardized + column * PILOT_ROWS
    closest = np.float32(0)
    for other in range(max(column - NEIGHBOURS, 0), min(column + NEIGHBOURS, twins.n_columns)):
        products = splat(np.float32(0))
        for row in range(0, PILOT_ROWS, LANES):
            products += load(values, row) * load(twins.standardized, other * PILOT_ROWS + row)
        if other != column:
            closest = max(closest, abs(total(products)))
    twins.closest[column] = closest


def densify_tile(work: Densifying, tile: int, thread: int) -> None:
    """Write a tile of a CSR matrix's rows into the dense array, with NaN for what is not stored."""
    for row in range(tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, work.n_rows)):
        dense = work.dense + row * work.n_columns
        for column in range(work.n_columns):
            dense[column] = np.nan
        for at in range(work.row_starts[row], work.row_starts[row + 1]):
            dense[work.indices[at]] = work.stored[at]
