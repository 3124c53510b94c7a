"""Sending rows down a finished tree."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, clear, int64, like, local_array, pointer_to
from aliquot._jit.vectors import LANES, load, lowest_bit, splat
from aliquot._trees.boosting import ScoredRows
from aliquot._trees.exchange import run_in_pages
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.sparse import expand, stored_code
from aliquot._trees.targets import TASK_ROWS
from aliquot._trees.tree import NO_CHILD, Forest, Node

_MAX_SWEPT_NODE = 255  # a row's node must fit a byte


@helper
def goes_right(code_set: Any, code: Any) -> Any:
    """Return 1 if a code is in a node's set, and else 0."""
    return code_set[int64(code) >> 6] >> (int64(code) & 63) & 1


@helper
def range_test(node: Node, missing: int, codes: Any) -> tuple[Any, Any, Any, bool]:
    """Return a split that is not scattered, in the type of the codes, for vectors to test.

    A code goes right if it is at most a span above the first. That is reversed for the code of
    missing values if the last result is true.
    """
    span = like(codes, node.last_right - node.first_right)
    has_exception = node.default_left != node.is_categorical
    return like(codes, node.first_right), span, like(codes, missing), has_exception


def predict_set(scored: ScoredRows, task: int, thread: int) -> None:
    """Add the round's trees to the margins of all of an evaluation set's rows."""
    n_tasks = -(-scored.matrix.n_rows // TASK_ROWS)
    run_in_pages(scored.team, scored.matrix.storage, scored.predict, address_of(scored), n_tasks)


def predict_rows(scored: ScoredRows, task: int, thread: int) -> None:
    """Add the round's trees to the margins of some rows."""
    forest = scored.forest
    start = task * TASK_ROWS
    count = min(TASK_ROWS, scored.matrix.n_rows - start)
    leaves = local_array(TASK_ROWS, np.int32)
    for tree in range(forest.n_trees):
        find_leaves(scored.matrix, forest, tree, start, count, leaves)
        leaf_size = forest.leaf_size
        for output in range(leaf_size):
            values = forest.values + (tree * forest.capacity * leaf_size + output)
            margins = scored.margins + (tree // forest.group_size + output) * scored.stride + start
            for i in range(count):
                margins[i] += values[leaves[i] * leaf_size]


@routine
def find_leaves(
    matrix: BinnedMatrix, forest: Forest, tree: int, start: int, count: int, leaves: Any
) -> None:
    """Write the leaves of up to `TASK_ROWS` rows. `start` is a multiple of 64.

    Each of the first nodes sweeps over all the rows, and moves on those that are at it. That is
    many rows to an instruction, with no gather. Below those nodes, each row walks by itself.
    """
    nodes = forest.nodes[tree * forest.capacity]
    code_sets = forest.code_sets + tree * forest.capacity * forest.set_words
    n_nodes = forest.outcomes[tree].n_nodes
    padded_count = -(-count // 64) * 64
    at_node = local_array(TASK_ROWS, np.uint8)
    expanded = local_array(TASK_ROWS, np.uint16)
    clear(at_node, padded_count)
    for number in range(min(n_nodes, _MAX_SWEPT_NODE)):
        node = nodes[number]
        if node.left == NO_CHILD or node.left >= _MAX_SWEPT_NODE:
            continue
        column = matrix.columns[node.column]
        codes = matrix.codes + column.offset
        code_set = code_sets + node.code_set * forest.set_words
        if column.is_wide:
            wide_codes = pointer_to(codes, np.uint16) + start
            if column.is_sparse:
                expand(matrix, column, start, padded_count, expanded)
                wide_codes = expanded
            _sweep(node, number, column.n_bins, code_set, wide_codes, padded_count, at_node)
        else:
            _sweep(node, number, column.n_bins, code_set, codes + start, padded_count, at_node)
    for i in range(count):
        leaves[i] = at_node[i]
    if n_nodes > _MAX_SWEPT_NODE:
        _walk(matrix, nodes, code_sets, forest.set_words, start, count, leaves)


@helper
def _sweep(
    node: Node, number: int, missing: int, code_set: Any, codes: Any, count: int, at_node: Any
) -> None:
    """Move the rows that are at a node to its children."""
    own = np.uint8(number)
    left = np.uint8(node.left)
    if node.is_scattered:
        for first in range(0, count, 64):
            here = 0
            for lane in range(0, 64, LANES):
                here |= (load(at_node, first + lane) == splat(own)) << lane
            while here:
                i = first + lowest_bit(here)
                here &= here - 1
                at_node[i] = left + goes_right(code_set, codes[i])
        return
    first_right, span, exception, has_exception = range_test(node, missing, codes)
    for i in range(count):
        is_in_range = like(codes, codes[i] - first_right) <= span
        is_right = is_in_range ^ (codes[i] == exception) & has_exception
        at_node[i] = np.uint8(left + is_right) if at_node[i] == own else at_node[i]


@helper
def _walk(
    matrix: BinnedMatrix,
    nodes: Node,
    code_sets: Any,
    set_words: int,
    start: int,
    count: int,
    leaves: Any,
) -> None:
    """Take the unfinished rows one level down at a time, so that their loads overlap."""
    walking = local_array(TASK_ROWS, np.int32)
    n_walking = 0
    for i in range(count):
        walking[n_walking] = i
        n_walking += nodes[leaves[i]].left != NO_CHILD
    while n_walking:
        n_remaining = 0
        for place in range(n_walking):
            i = walking[place]
            node = nodes[leaves[i]]
            column = matrix.columns[node.column]
            if column.is_sparse:
                code = stored_code(matrix, column, start + i)
            else:
                at = matrix.codes + column.offset + ((start + i) << column.is_wide)
                code = int64(at[0] | at[1] * column.is_wide << 8)
            child = node.left + goes_right(code_sets + node.code_set * set_words, code)
            leaves[i] = child
            walking[n_remaining] = i
            n_remaining += nodes[child].left != NO_CHILD
        n_walking = n_remaining
