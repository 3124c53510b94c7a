"""Sending rows down a finished tree."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, cast_like, clear, int64, local_array, pointer_to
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
    """Return a split that is not scattered as a test of a range, in the type of the codes.

    The results are `first_right`, `span`, `missing_code` and `flips_missing`. A code goes right if
    it is at most `span` above `first_right`. With `flips_missing`, `missing_code` does the reverse.
    """
    span = cast_like(codes, node.last_right - node.first_right)
    flips_missing = node.default_left != node.is_categorical
    return cast_like(codes, node.first_right), span, cast_like(codes, missing), flips_missing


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
    for node_id in range(min(n_nodes, _MAX_SWEPT_NODE)):
        node = nodes[node_id]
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
            _sweep(node, node_id, column.n_bins, code_set, wide_codes, padded_count, at_node)
        else:
            _sweep(node, node_id, column.n_bins, code_set, codes + start, padded_count, at_node)
    for i in range(count):
        leaves[i] = at_node[i]
    if n_nodes > _MAX_SWEPT_NODE:
        _walk(matrix, nodes, code_sets, forest.set_words, start, count, leaves)


@helper
def _sweep(
    node: Node, node_id: int, missing: int, code_set: Any, codes: Any, count: int, at_node: Any
) -> None:
    """Move the rows that are at a node to its children."""
    this_node = np.uint8(node_id)
    left = np.uint8(node.left)
    if node.is_scattered:
        for first in range(0, count, 64):
            lanes_at_node = 0
            for lane in range(0, 64, LANES):
                lanes_at_node |= (load(at_node, first + lane) == splat(this_node)) << lane
            while lanes_at_node:
                i = first + lowest_bit(lanes_at_node)
                lanes_at_node &= lanes_at_node - 1
                at_node[i] = left + goes_right(code_set, codes[i])
        return
    first_right, span, missing_code, flips_missing = range_test(node, missing, codes)
    for i in range(count):
        is_in_range = cast_like(codes, codes[i] - first_right) <= span
        is_right = is_in_range ^ ((codes[i] == missing_code) & flips_missing)
        at_node[i] = np.uint8(left + is_right) if at_node[i] == this_node else at_node[i]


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
        for index in range(n_walking):
            i = walking[index]
            node = nodes[leaves[i]]
            column = matrix.columns[node.column]
            if column.is_sparse:
                code = stored_code(matrix, column, start + i)
            else:
                at = matrix.codes + column.offset + ((start + i) << column.is_wide)
                high_byte = at[1] * column.is_wide  # multiplying spares a branch
                code = int64(at[0] | high_byte << 8)
            child = node.left + goes_right(code_sets + node.code_set * set_words, code)
            leaves[i] = child
            walking[n_remaining] = i
            n_remaining += nodes[child].left != NO_CHILD
        n_walking = n_remaining
