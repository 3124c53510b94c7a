"""A searched tree's values, covers and gains, which come from the exact sums of all the rows."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, clear, local_array, pointer_to
from aliquot._jit.tasks import run_tasks
from aliquot._jit.vectors import LANES, add_complex, convert, load, store_complex
from aliquot._trees.gain import leaf_score, leaf_weight
from aliquot._trees.params import MIN_GAIN
from aliquot._trees.places import first_row_of, list_offset, range_of, segments_of
from aliquot._trees.predict import find_leaves, goes_right
from aliquot._trees.state import LEAF_COPIES, NO_NODE, Grower
from aliquot._trees.targets import TASK_ROWS
from aliquot._trees.tree import NO_CHILD, Node

_SLACK = 0.999  # a child that is just heavy enough in fixed point is not lost to rounding


def fit_leaves(grower: Grower, task: int, thread: int) -> None:
    """Fit the tree to all the rows, and take out any split that only the sample allowed."""
    while True:
        run_tasks(grower.team, grower.steps.sum_leaves, address_of(grower), grower.n_blocks)
        if _fit_nodes(grower):
            return
        _prune(grower)
        grower.forest.outcomes[grower.output].n_nodes = grower.n_nodes
        grower.has_all_rows = False  # the lists no longer say which leaf a row is in


def sum_block(grower: Grower, block: int, thread: int) -> None:
    """Find the leaf of each of a block's rows, and each segment's sums for every leaf."""
    if grower.has_all_rows:
        _label_listed_rows(grower, block)
    leaves = grower.leaf_of_row
    first, last = segments_of(grower, block)
    for segment in range(first, last):
        sums = _sums_of(grower, segment)
        clear(sums, grower.n_nodes * LEAF_COPIES)
        stop = first_row_of(grower, segment + 1)
        for start in range(first_row_of(grower, segment), stop, TASK_ROWS):
            count = min(TASK_ROWS, stop - start)
            if not grower.has_all_rows:
                find_leaves(
                    grower.matrix, grower.forest, grower.output, start, count, leaves + start
                )
            _add_to_leaves(grower, start, count, sums)
        for number in range(grower.n_nodes):
            copies = sums + number * LEAF_COPIES
            sums[number] = (copies[0] + copies[1]) + (copies[2] + copies[3])


@helper
def _add_to_leaves(grower: Grower, start: int, count: int, sums: Any) -> None:
    """The padding after the last row is added too, to the root, but it is 0."""
    pairs = local_array(LANES, np.complex128)
    for row in range(start, start + count, LANES):
        grad = convert(load(grower.grad, row), np.float64)
        store_complex(pairs, grad, convert(load(grower.hess, row), np.float64))
        leaves = grower.leaf_of_row + row
        for lane in range(LANES):
            add_complex(sums + lane % LEAF_COPIES + leaves[lane] * LEAF_COPIES, pairs + lane)


@helper
def _sums_of(grower: Grower, segment: int) -> Any:
    return grower.leaf_sums + segment * grower.n_nodes * LEAF_COPIES


@helper
def _label_listed_rows(grower: Grower, block: int) -> None:
    """Read the leaves off the lists. The last level was not partitioned, so it is decided here."""
    for number in range(grower.n_nodes):
        node = grower.nodes[number]
        is_listed = number == 0 or grower.open_nodes[node.parent].is_partitioned
        if not is_listed or grower.open_nodes[number].is_partitioned:
            continue
        listed = range_of(grower, number, block)
        rows = grower.rows + list_offset(grower, number) + listed.start
        count = listed.stop - listed.start
        leaves = grower.leaf_of_row
        if node.left == NO_CHILD:
            for i in range(count):
                leaves[rows[i]] = number
            continue
        column = grower.matrix.columns[node.column]
        codes = grower.matrix.codes + column.offset
        code_set = grower.code_sets + number * grower.forest.set_words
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
def _fit_nodes(grower: Grower) -> bool:
    """Set every node's statistics, and return whether all the splits are allowed."""
    params = grower.params
    sums = _sums_of(grower, 0)
    for segment in range(1, grower.n_segments):
        more = _sums_of(grower, segment)
        for number in range(grower.n_nodes):
            sums[number] += more[number]
    # With several workers, this is where the leaves' sums are allreduced.
    are_allowed = True
    for number in range(grower.n_nodes - 1, -1, -1):
        node = grower.nodes[number]
        if node.left == NO_CHILD:
            _make_leaf(node)
        else:
            left = sums[node.left]
            right = sums[node.left + 1]
            sums[number] = left + right
            children = leaf_score(params, left.real, left.imag)
            children += leaf_score(params, right.real, right.imag)
            node.gain = children - leaf_score(params, sums[number].real, sums[number].imag)
            are_allowed &= _is_allowed(grower, node)
        node.cover = sums[number].imag
        node.weight = leaf_weight(params, sums[number].real, sums[number].imag)
        if number == 0 and node.cover < params.min_weighed_hessian:
            node.weight = 0
        node.value = node.weight * params.learning_rate
    return are_allowed


@helper
def _make_leaf(node: Node) -> None:
    node.column = 0
    node.threshold = 0
    node.gain = 0
    node.default_left = False
    node.is_categorical = False


@helper
def _is_allowed(grower: Grower, node: Node) -> bool:
    lighter = min(grower.nodes[node.left].cover, grower.nodes[node.left + 1].cover)
    is_heavy = lighter > 0 and lighter >= _SLACK * grower.params.min_child_weight
    return is_heavy and node.gain > MIN_GAIN and node.gain >= grower.params.min_split_loss  # type: ignore[no-any-return]


@helper
def _prune(grower: Grower) -> None:
    """Put the heavier child in the place of each split that is not allowed, and renumber."""
    nodes = grower.nodes
    kept = grower.spare_nodes
    _copy_node(_survivor(grower, 0), kept[0], NO_NODE)
    n_kept = 1
    number = 0
    while number < n_kept:
        left = kept[number].left
        if left != NO_CHILD:
            _copy_node(_survivor(grower, left), kept[n_kept], number)
            _copy_node(_survivor(grower, left + 1), kept[n_kept + 1], number)
            kept[number].left = n_kept
            n_kept += 2
        number += 1
    for number in range(n_kept):
        _copy_node(kept[number], nodes[number], kept[number].parent)
    grower.n_nodes = n_kept


@routine
def _survivor(grower: Grower, number: int) -> Node:
    nodes = grower.nodes
    node = nodes[number]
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


def add_block(grower: Grower, block: int, thread: int) -> None:
    """Add each row's leaf to its margin."""
    first, last = segments_of(grower, block)
    margins = grower.gradients.margins + grower.output * grower.gradients.stride
    nodes = grower.nodes
    leaves = grower.leaf_of_row
    for row in range(first_row_of(grower, first), first_row_of(grower, last)):
        margins[row] += nodes[leaves[row]].value
