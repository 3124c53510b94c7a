"""Listing a node's rows among its two children."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import pointer_to
from aliquot._jit.vectors import LANES, count_bits, gather, permute_eight, splat
from aliquot._trees.addressing import list_offset, range_of
from aliquot._trees.predict import goes_right, range_test
from aliquot._trees.sparse import codes_of_rows
from aliquot._trees.state import Range


class Lists(NamedTuple):
    """One half of a grower's lists. Partitioning reads one half, and writes the other."""

    rows: Any
    pairs: Any
    """The pairs of the first output. Those of each next output are `output_stride` further on."""
    n_outputs: int
    output_stride: int


def partition_block(grower: Any, block: int, thread: int) -> None:
    """Partition one block's rows, for every node of the batch.

    A node's range is copied to the same range in the other half of the lists: the left child's
    rows from its start upwards, and the right child's from its end downwards.
    """
    for index in range(grower.batch_size):
        node_id = grower.batch[index]
        node = grower.nodes[node_id]
        column = grower.matrix.columns[node.column]
        listed = range_of(grower, node_id, block)
        rows = grower.rows + (list_offset(grower, node_id) + listed.start)
        codes = codes_of_rows(grower, column, block, rows, listed.stop - listed.start, thread)
        if column.is_wide:
            middle = _move_rows(grower, node_id, listed, pointer_to(codes, np.uint16))
        else:
            middle = _move_rows(grower, node_id, listed, codes)
        left = range_of(grower, node.left, block)
        left.start = listed.start
        left.stop = middle
        right = range_of(grower, node.left + 1, block)
        right.start = middle
        right.stop = listed.stop


@helper
def _lists_at(grower: Any, offset: int) -> Lists:
    return Lists(grower.rows + offset, grower.pairs + offset, grower.n_outputs, 2 * grower.stride)


@helper
def _move_rows(grower: Any, node_id: int, listed: Range, codes: Any) -> int:
    """Move a node's rows, and return where those of the right child start.

    The rows that remain fill the gap between the two children exactly. Vectors are written to both
    ends of that gap, so the odd rows go first, to leave it a whole number of vectors wide.
    """
    node = grower.nodes[node_id]
    code_set = grower.code_sets + node_id * grower.forest.set_words
    offset = list_offset(grower, node_id)
    source = _lists_at(grower, offset)
    target = _lists_at(grower, grower.stride - offset)
    start = int(listed.start)
    stop = int(listed.stop)
    first_vector = stop if grower.is_floating_point else start + (stop - start) % LANES
    gap_start = np.int64(start)
    for i in range(start, first_vector):
        is_right = goes_right(code_set, codes[source.rows[i]])
        index = gap_start + is_right * (stop - 1 - i)
        target.rows[index] = source.rows[i]
        target.pairs[index] = source.pairs[i]
        for output in range(1, source.n_outputs):
            at = output * source.output_stride
            target.pairs[at + index] = source.pairs[at + i]
        gap_start += 1 - is_right

    missing = grower.matrix.columns[node.column].n_bins
    first_right, span, missing_code, flips_missing = range_test(node, missing, codes)
    is_scattered = node.is_scattered
    lane_orders = grower.lane_orders
    for i in range(first_vector, stop, LANES):
        if is_scattered:
            right_mask = 0
            for lane in range(LANES):
                right_mask |= goes_right(code_set, codes[source.rows[i + lane]]) << lane
        else:
            row_codes = gather(codes, source.rows, i)
            right_mask = row_codes - splat(first_right) <= splat(span)
            right_mask ^= (row_codes == splat(missing_code)) & -np.int64(flips_missing)
        for first in range(i, i + LANES, 8):
            mask = (right_mask >> (first - i)) & 255
            _move_eight(source, first, mask, lane_orders, target, gap_start, stop - first)
            gap_start += 8 - count_bits(mask)
    return int(gap_start)


@helper
def _move_eight(
    source: Lists, first: int, mask: int, lane_orders: Any, target: Lists, gap_start: Any, gap: int
) -> None:
    """Move eight rows to the ends of the gap. `mask` has a bit for each that goes right."""
    order = lane_orders + 8 * mask
    rows = target.rows + gap_start
    permute_eight(source.rows + first, order, rows, rows + (gap - 8))
    _move_pairs(source.pairs + first, mask, lane_orders, target.pairs + gap_start, gap)
    for output in range(1, source.n_outputs):
        at = output * source.output_stride
        source_pairs = source.pairs + (at + first)
        target_pairs = target.pairs + (at + gap_start)
        _move_pairs(source_pairs, mask, lane_orders, target_pairs, gap)


@helper
def _move_pairs(source: Any, mask: int, lane_orders: Any, gap_start: Any, gap: int) -> None:
    """Move eight pairs to the ends of the gap. A pair is two words, so they go four at a time."""
    for done in range(0, 8, 4):
        mask_of_four = mask >> done & 15
        order = lane_orders + 8 * (256 + mask_of_four)  # these follow the 256 orders of eight rows
        permute_eight(source + done, order, gap_start, gap_start + (gap - done - 4))
        gap_start = gap_start + (4 - count_bits(mask_of_four))
