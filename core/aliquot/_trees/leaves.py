"""A searched tree's values, covers and gains, which come from the exact sums of all the rows."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import clear, local_array, pointer_to
from aliquot._jit.vectors import LANES, add_complex, convert, load, store_complex
from aliquot._trees.addressing import bounds_of, first_row_of, list_offset, range_of, segments_of
from aliquot._trees.constraints import direction_of, inherit_bounds
from aliquot._trees.exchange import allreduce
from aliquot._trees.jobs import run_blocks
from aliquot._trees.params import MIN_GAIN
from aliquot._trees.predict import find_leaves, goes_right
from aliquot._trees.sparse import codes_of_rows
from aliquot._trees.state import LEAF_COPIES, NO_NODE, Grower
from aliquot._trees.targets import TASK_ROWS
from aliquot._trees.tree import NO_CHILD, NO_COLUMN, Node
from aliquot._trees.weights import bounded_weight, leaf_score, min_child_cover

_SLACK = 0.999  # a child that is just heavy enough in fixed point is not lost to rounding


def fit_leaves(grower: Grower, task: int, thread: int) -> None:
    """Fit the tree to all the rows, and take out any split that only the sample allowed."""
    outcome = grower.forest.outcomes[grower.tree]
    while True:
        run_blocks(grower, grower.steps.sum_leaves, True)
        _sum_nodes(grower)
        if _fit_nodes(grower):
            break
        _prune(grower)
        outcome.n_nodes = grower.n_nodes
        grower.has_all_rows = False  # the lists no longer say which leaf a row is in
    outcome.best_column = _best_column(grower)


@helper
def _best_column(grower: Grower) -> int:
    """Return the column of the split that gains most, or `NO_COLUMN` if there is no split."""
    best = grower.nodes[0]
    for node_id in range(grower.n_nodes):
        if grower.nodes[node_id].gain > best.gain:
            best = grower.nodes[node_id]
    return NO_COLUMN if best.left == NO_CHILD else best.column


def sum_leaves(grower: Grower, block: int, thread: int) -> None:
    """Find the leaf of each of a block's rows, and each segment's sums for every leaf."""
    if grower.has_all_rows:
        _label_listed_rows(grower, block, thread)
    copies = grower.leaf_copies + thread * grower.forest.capacity * LEAF_COPIES
    first, last = segments_of(grower, block)
    for segment in range(first, last):
        start = first_row_of(grower, segment)
        stop = first_row_of(grower, segment + 1)
        if not grower.has_all_rows:
            for row in range(start, stop, TASK_ROWS):
                count = min(TASK_ROWS, stop - row)
                leaves = grower.leaf_of_row + row
                find_leaves(grower.matrix, grower.forest, grower.tree, row, count, leaves)
        for output in range(grower.n_outputs):
            clear(copies, grower.n_nodes * LEAF_COPIES)
            _add_to_leaves(grower, output, start, stop, copies)
            sums = _sums_of(grower, segment, output)
            for node_id in range(grower.n_nodes):
                node_copies = copies + node_id * LEAF_COPIES
                first_two = node_copies[0] + node_copies[1]
                last_two = node_copies[2] + node_copies[3]
                sums[node_id] = first_two + last_two


@helper
def _add_to_leaves(grower: Grower, output: int, start: int, stop: int, sums: Any) -> None:
    """Add some rows' gradients and hessians to `sums`, which is `[node, LEAF_COPIES]`.

    The padding after the last row is added too, to the root, but it is 0.
    """
    pairs = local_array(LANES, np.complex128)
    grad = grower.grad + output * grower.stride
    hess = grower.hess + output * grower.stride
    for row in range(start, stop, LANES):
        wide_grad = convert(load(grad, row), np.float64)
        wide_hess = convert(load(hess, row), np.float64)
        store_complex(pairs, wide_grad, wide_hess)
        leaves = grower.leaf_of_row + row
        for lane in range(LANES):
            add_complex(sums + lane % LEAF_COPIES + leaves[lane] * LEAF_COPIES, pairs + lane)


@helper
def _sums_of(grower: Grower, segment: int, output: int) -> Any:
    """Return a segment's sums by node: the gradient is the real part, the hessian the imaginary."""
    return grower.leaf_sums + (segment * grower.n_outputs + output) * grower.n_nodes


@helper
def _label_listed_rows(grower: Grower, block: int, thread: int) -> None:
    """Set `leaf_of_row` for a block, from its lists of rows by node.

    The last level of splits was not partitioned, so its rows are sent to their leaves here.
    """
    for node_id in range(grower.n_nodes):
        node = grower.nodes[node_id]
        is_listed = node_id == 0 or grower.open_nodes[node.parent].is_partitioned
        if not is_listed or grower.open_nodes[node_id].is_partitioned:
            continue
        listed = range_of(grower, node_id, block)
        rows = grower.rows + list_offset(grower, node_id) + listed.start
        count = listed.stop - listed.start
        leaves = grower.leaf_of_row
        if node.left == NO_CHILD:
            for i in range(count):
                leaves[rows[i]] = node_id
            continue
        column = grower.matrix.columns[node.column]
        codes = codes_of_rows(grower, column, block, rows, count, thread)
        code_set = grower.code_sets + node_id * grower.forest.set_words
        if column.is_wide:
            _label_children(pointer_to(codes, np.uint16), code_set, node.left, rows, count, leaves)
        else:
            _label_children(codes, code_set, node.left, rows, count, leaves)


@helper
def _label_children(
    codes: Any, code_set: Any, left: int, rows: Any, count: int, leaves: Any
) -> None:
    for i in range(count):
        leaves[rows[i]] = left + goes_right(code_set, codes[rows[i]])


@helper
def _sum_nodes(grower: Grower) -> None:
    """Overwrite the first segment's sums by those of all the rows, and set each node's cover."""
    size = grower.n_outputs * grower.n_nodes
    for segment in range(1, grower.n_segments):
        segment_sums = _sums_of(grower, segment, 0)
        for at in range(size):
            grower.leaf_sums[at] += segment_sums[at]
    # The count of searched rows goes along with the sums, which saves an allreduce of its own.
    grower.leaf_sums[size] = grower.open_nodes[0].n_rows
    allreduce(grower.matrix.shard, grower.leaf_sums, 2 * size + 1, True)
    grower.forest.outcomes[grower.tree].n_searched_rows = int(grower.leaf_sums[size].real)
    for node_id in range(grower.n_nodes - 1, -1, -1):
        node = grower.nodes[node_id]
        cover = 0.0
        for output in range(grower.n_outputs):
            sums = _sums_of(grower, 0, output)
            if node.left != NO_CHILD:
                sums[node_id] = sums[node.left] + sums[node.left + 1]
            cover += sums[node_id].imag
        node.cover = cover


@helper
def _fit_nodes(grower: Grower) -> bool:
    """Set every node's weights and gain, and return whether all the splits are allowed."""
    params = grower.params
    are_allowed = True
    for node_id in range(grower.n_nodes):
        node = grower.nodes[node_id]
        inherit_bounds(grower, node_id)
        gain = 0.0
        for output in range(grower.n_outputs):
            sums = _sums_of(grower, 0, output)[node_id]
            bounds = bounds_of(grower, node_id)[output]
            weight = bounded_weight(params, bounds, sums.real, sums.imag)
            if node.left != NO_CHILD:
                gain += _fit_children(grower, node_id, output)
                gain -= leaf_score(params, weight, sums.real, sums.imag)
            if node_id == 0 and node.cover < params.min_root_or_category_hessian:
                weight = 0.0
            at = node_id * grower.n_outputs + output
            grower.weights[at] = weight
            grower.values[at] = grower.weights[at] * params.learning_rate
        node.gain = gain
        if node.left == NO_CHILD:
            _make_leaf(node)
        else:
            are_allowed &= _is_allowed(grower, node)
    return are_allowed


@helper
def _fit_children(grower: Grower, node_id: int, output: int) -> float:
    """Set the bound between a node's children, and return the sum of their scores."""
    params = grower.params
    node = grower.nodes[node_id]
    bounds = bounds_of(grower, node_id)[output]
    left = _sums_of(grower, 0, output)[node.left]
    right = _sums_of(grower, 0, output)[node.left + 1]
    left_weight = bounded_weight(params, bounds, left.real, left.imag)
    right_weight = bounded_weight(params, bounds, right.real, right.imag)
    if (left_weight - right_weight) * direction_of(grower, node.column) > 0:
        half = (left + right) * 0.5
        left_weight = right_weight = bounded_weight(params, bounds, half.real, half.imag)
    bounds.middle = (left_weight + right_weight) / 2
    score = leaf_score(params, left_weight, left.real, left.imag)
    return score + leaf_score(params, right_weight, right.real, right.imag)


@helper
def _make_leaf(node: Node) -> None:
    node.column = 0
    node.threshold = 0
    node.default_left = False
    node.is_categorical = False


@helper
def _is_allowed(grower: Grower, node: Node) -> bool:
    """Return whether a fitted split meets `min_child_weight` and `min_split_loss`."""
    lighter_cover = min(grower.nodes[node.left].cover, grower.nodes[node.left + 1].cover)
    is_heavy = lighter_cover > 0 and lighter_cover >= _SLACK * min_child_cover(grower)
    return is_heavy and node.gain > MIN_GAIN and node.gain >= grower.params.min_split_loss  # type: ignore[no-any-return]


@helper
def _prune(grower: Grower) -> None:
    """Put the heavier child in the place of each split that is not allowed, and renumber."""
    nodes = grower.nodes
    kept = grower.spare_nodes
    _copy_node(_survivor(grower, 0), kept[0], NO_NODE)
    n_kept = 1
    node_id = 0
    while node_id < n_kept:
        left = kept[node_id].left
        if left != NO_CHILD:
            _copy_node(_survivor(grower, left), kept[n_kept], node_id)
            _copy_node(_survivor(grower, left + 1), kept[n_kept + 1], node_id)
            kept[node_id].left = n_kept
            n_kept += 2
        node_id += 1
    for node_id in range(n_kept):
        _copy_node(kept[node_id], nodes[node_id], kept[node_id].parent)
    grower.n_nodes = n_kept


@routine
def _survivor(grower: Grower, node_id: int) -> Node:
    """Return the first leaf or allowed split on the way down a node's heavier children."""
    nodes = grower.nodes
    node = nodes[node_id]
    while node.left != NO_CHILD and not _is_allowed(grower, node):
        node = nodes[node.left + (nodes[node.left + 1].cover > nodes[node.left].cover)]
    return node


@helper
def _copy_node(source: Node, target: Node, parent: int) -> None:
    """Copy a node's split. Its statistics are fitted anew."""
    target.left = source.left
    target.parent = parent
    target.column = source.column
    target.first_right = source.first_right
    target.last_right = source.last_right
    target.code_set = source.code_set
    target.threshold = source.threshold
    target.default_left = source.default_left
    target.is_categorical = source.is_categorical
    target.is_scattered = source.is_scattered


def add_leaf_values(grower: Grower, block: int, thread: int) -> None:
    """Add the value of each row's leaf to the row's margins, in one block."""
    first, last = segments_of(grower, block)
    leaves = grower.leaf_of_row
    n_outputs = grower.n_outputs
    for output in range(n_outputs):
        margins = grower.gradients.margins + (grower.first_output + output) * grower.stride
        values = grower.values + output
        for row in range(first_row_of(grower, first), first_row_of(grower, last)):
            margins[row] += values[leaves[row] * n_outputs]
