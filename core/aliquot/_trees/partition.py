"""Listing a node's rows among its two children."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import pointer_to
from aliquot._jit.vectors import LANES, count_bits, gather, permute_eight, splat
from aliquot._trees.predict import goes_right, range_test
from aliquot._trees.rows import list_offset, range_of
from aliquot._trees.state import Range


def partition_block(grower: Any, block: int, thread: int) -> None:
    """Partition one block's rows, for every node of the batch.

    A node's range is copied to the same range in the other half of the lists: the left child's
    rows from its start upwards, and the right child's from its end downwards.
    """
    for place in range(grower.batch_size):
        number = grower.batch[place]
        node = grower.nodes[number]
        column = grower.matrix.columns[node.column]
        codes = grower.matrix.codes + column.offset
        listed = range_of(grower, number, block)
        if column.is_wide:
            middle = _move_rows(grower, number, listed, pointer_to(codes, np.uint16))
        else:
            middle = _move_rows(grower, number, listed, codes)
        left = range_of(grower, node.left, block)
        left.start = listed.start
        left.stop = middle
        right = range_of(grower, node.left + 1, block)
        right.start = middle
        right.stop = listed.stop


@helper
def _move_rows(grower: Any, number: int, listed: Range, codes: Any) -> int:
    """Move a node's rows, and return where those of the right child start.

    The rows that remain fill the gap between the two children exactly. Vectors are written to both
    ends of that gap, so the odd rows go first, to leave it a whole number of vectors wide.
    """
    node = grower.nodes[number]
    code_set = grower.code_sets + number * grower.forest.set_words
    source = list_offset(grower, number)
    rows = grower.rows + source
    pairs = grower.pairs + source
    moved_rows = grower.rows + (grower.stride - source)
    moved_pairs = grower.pairs + (grower.stride - source)
    start = np.int64(listed.start)
    stop = np.int64(listed.stop)
    first_vector = stop if grower.is_floating_point else start + (stop - start) % LANES
    gap_start = start
    for i in range(start, first_vector):
        is_right = goes_right(code_set, codes[rows[i]])
        place = gap_start + is_right * (stop - 1 - i)
        moved_rows[place] = rows[i]
        moved_pairs[place] = pairs[i]
        gap_start += 1 - is_right

    gap_stop = gap_start + stop - first_vector
    missing = grower.matrix.columns[node.column].n_bins
    first_right, span, exception, has_exception = range_test(node, missing, codes)
    is_scattered = node.is_scattered
    row_orders = grower.lane_orders
    pair_orders = row_orders + 256 * 8
    for i in range(first_vector, stop, LANES):
        if is_scattered:
            rights = 0
            for lane in range(LANES):
                rights |= goes_right(code_set, codes[rows[i + lane]]) << lane
        else:
            some = gather(codes, rows, i)
            rights = some - splat(first_right) <= splat(span)
            rights ^= (some == splat(exception)) & -np.int64(has_exception)
        for lane in range(0, LANES, 4):
            if lane % 8 == 0:
                order = row_orders + 8 * (rights >> lane & 255)
                permute_eight(rows + i + lane, order, moved_rows + gap_start, moved_rows + gap_stop + -8)
            four = rights >> lane & 15
            order = pair_orders + 8 * four
            permute_eight(pairs + i + lane, order, moved_pairs + gap_start, moved_pairs + gap_stop + -4)
            gap_start += 4 - count_bits(four)
            gap_stop -= count_bits(four)
    return gap_start  # type: ignore[return-value]
