"""Growing one tree. This runs on one thread, and hands each step's tasks to the team."""

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, clear, int64
from aliquot._jit.tasks import call
from aliquot._trees.addressing import count_rows
from aliquot._trees.constraints import inherit_bounds
from aliquot._trees.draws import random_bits
from aliquot._trees.jobs import build_and_search, run_blocks
from aliquot._trees.node_queue import pop_node, push_node
from aliquot._trees.params import MIN_GAIN
from aliquot._trees.state import MAX_FINALISTS, NO_NODE, NO_SLOT, Grower
from aliquot._trees.tree import NO_CHILD, Status

_SMALL_TABLE_ROWS = 32_768


def grow_tree(grower: Grower, tree: int, thread: int) -> None:
    """Grow a tree and add it to the margins, or say in its status what it needs."""
    outcome = grower.forest.outcomes[tree]
    if outcome.status != Status.PENDING.value:
        return
    steps = grower.steps
    _start_tree(grower, tree)
    if grower.params.is_gradient_based:
        _take_step(grower, steps.plan_subsample)
    run_blocks(grower, steps.subsample_and_measure, False)
    _take_step(grower, steps.plan_sample)
    if outcome.status != Status.PENDING.value:
        return
    run_blocks(grower, steps.quantize, False)
    _take_step(grower, steps.search)
    if outcome.status != Status.PENDING.value:
        return
    _take_step(grower, steps.fit_leaves)
    if address_of(grower.gradients.quantiles):
        _take_step(grower, steps.fit_quantiles)
    run_blocks(grower, steps.add_leaves, False)
    outcome.status = Status.GROWN.value


@helper
def _take_step(grower: Grower, step: int) -> None:
    """Call one of the grower's `Steps`, on this thread."""
    call(step, address_of(grower), 0, 0)


@helper
def _start_tree(grower: Grower, tree: int) -> None:
    """Point the grower at a tree's gradients and nodes, and choose the tree's columns."""
    gradients = grower.gradients
    forest = grower.forest
    grower.tree = tree
    grower.first_output = tree // forest.group_size
    grower.seed = random_bits(gradients.seed, tree)
    grower.grad = gradients.grad + grower.first_output * grower.stride
    grower.hess = gradients.hess + grower.first_output * grower.stride
    if grower.params.subsample < 1:
        grower.grad = grower.subsampled
        grower.hess = grower.subsampled + grower.n_outputs * grower.stride
    first_node = tree * forest.capacity
    grower.nodes = forest.nodes[first_node]
    grower.weights = forest.weights + first_node * grower.n_outputs
    grower.values = forest.values + first_node * grower.n_outputs
    grower.code_sets = forest.code_sets + first_node * forest.set_words
    _take_step(grower, grower.steps.choose_tree_columns)


def search_splits(grower: Grower, task: int, thread: int) -> None:
    """Split nodes, a batch at a time, until none is worth it or a limit is reached."""
    outcome = grower.forest.outcomes[grower.tree]
    _clear_search(grower)
    _add_node(grower, int64(NO_NODE))
    _list_root(grower)
    _search_new_nodes(grower, int64(0), int64(1))
    while grower.queue_size and not _has_all_leaves(grower):
        first_child = grower.n_nodes
        if not _split_batch(grower):
            outcome.status = Status.NEEDS_MORE_NODES.value
            return
        if grower.batch_size:
            run_blocks(grower, grower.steps.partition, True)
            n_listed = _plan_histograms(grower)
            _search_new_nodes(grower, first_child, n_listed)
    outcome.n_nodes = grower.n_nodes


@helper
def _clear_search(grower: Grower) -> None:
    """Empty the tree and the queue, and free all the slots."""
    grower.n_nodes = 0
    grower.queue_size = 0
    grower.n_free_slots = grower.n_slots
    for slot in range(grower.n_slots):
        grower.free_slots[slot] = grower.n_slots - 1 - slot


@helper
def _list_root(grower: Grower) -> None:
    """List the root as the one node whose histogram is to be built."""
    grower.open_nodes[0].n_rows = count_rows(grower, 0, 0, grower.n_blocks)
    grower.open_nodes[0].slot = _take_slot(grower)
    grower.listed_nodes[0] = 0


@helper
def _has_all_leaves(grower: Grower) -> bool:
    return (grower.n_nodes + 1) // 2 == grower.params.max_leaves


@helper
def _split_batch(grower: Grower) -> bool:
    """Give children to the first nodes of the queue, and return whether there was room.

    The nodes whose children will be searched are put in `grower.batch`.
    """
    max_batch_size = 1 if grower.params.is_lossguide else grower.max_batch_size
    grower.batch_size = 0
    while grower.queue_size and grower.batch_size < max_batch_size and not _has_all_leaves(grower):
        if grower.n_nodes + 2 > grower.forest.capacity:
            return False
        node_id = int64(pop_node(grower))
        grower.nodes[node_id].left = grower.n_nodes
        _add_node(grower, node_id)
        _add_node(grower, node_id)
        if not grower.nodes[node_id].is_categorical:
            _finish_numeric_split(grower, node_id)
        if _may_have_grandchildren(grower, node_id):
            grower.open_nodes[node_id].is_partitioned = True
            grower.batch[grower.batch_size] = node_id
            grower.batch_size += 1
    return True


@helper
def _may_have_grandchildren(grower: Grower, node_id: int) -> bool:
    return grower.open_nodes[node_id].depth + 1 != grower.params.max_depth


@routine
def _add_node(grower: Grower, parent: int) -> None:
    node = grower.nodes[grower.n_nodes]
    node.left = NO_CHILD
    node.parent = parent
    node.code_set = grower.n_nodes
    node.gain = 0
    open_node = grower.open_nodes[grower.n_nodes]
    open_node.depth = 0 if parent == NO_NODE else grower.open_nodes[parent].depth + 1
    open_node.slot = NO_SLOT
    open_node.derived_sibling = NO_NODE
    open_node.n_finalists = 0
    open_node.is_partitioned = False
    inherit_bounds(grower, grower.n_nodes)
    grower.n_nodes += 1


@helper
def _finish_numeric_split(grower: Grower, node_id: int) -> None:
    """Set the threshold of a split, and the set of the codes that it sends right."""
    node = grower.nodes[node_id]
    matrix = grower.matrix
    column = matrix.columns[node.column]
    first_right = node.first_right
    if first_right == column.n_bins:
        node.threshold = column.last_cut
    elif first_right == 0:
        node.threshold = -np.inf
    else:
        node.threshold = matrix.inner_cuts[column.first_cut + first_right - 1]
    code_set = grower.code_sets + node_id * grower.forest.set_words
    clear(code_set, first_right >> 6)
    for word in range(first_right >> 6, grower.forest.set_words):
        code_set[word] = -1
    code_set[first_right >> 6] <<= first_right & 63
    if node.default_left:
        code_set[column.n_bins >> 6] ^= 1 << (column.n_bins & 63)


@helper
def _plan_histograms(grower: Grower) -> int:
    """List the batch's children that are added up from their rows, and return their count.

    If the parent has kept its histogram, the larger child takes that over, less its sibling's.
    """
    open_nodes = grower.open_nodes
    count = 0
    for index in range(grower.batch_size):
        parent = grower.batch[index]
        left = grower.nodes[parent].left
        open_nodes[left].n_rows = count_rows(grower, left, 0, grower.n_blocks)
        open_nodes[left + 1].n_rows = open_nodes[parent].n_rows - open_nodes[left].n_rows
        is_left_larger = open_nodes[left].n_rows > open_nodes[left + 1].n_rows
        # Workers must pick the same child, and counting its rows would take an allreduce.
        if grower.matrix.shard.n_workers > 1:
            is_left_larger = open_nodes[parent].is_left_heavier
        smaller = left + is_left_larger
        larger = left + 1 - is_left_larger
        open_nodes[smaller].slot = _take_slot(grower)
        grower.listed_nodes[count] = smaller
        count += 1
        if open_nodes[parent].slot == NO_SLOT:
            open_nodes[larger].slot = _take_slot(grower)
            grower.listed_nodes[count] = larger
            count += 1
        else:
            open_nodes[larger].slot = open_nodes[parent].slot
            open_nodes[smaller].derived_sibling = larger
    return count


@routine
def _search_new_nodes(grower: Grower, first: int, n_listed: int) -> None:
    """Find the best split of each node from `first` on, and queue those that are worth making.

    The first `n_listed` of `grower.listed_nodes` have their histograms built from their rows.
    """
    build_and_search(grower, n_listed, grower.steps.build_histogram)
    n_listed = int64(0)
    for node_id in range(first, grower.n_nodes):
        if grower.open_nodes[node_id].n_finalists:
            grower.listed_nodes[n_listed] = node_id
            n_listed += 1
    if n_listed:
        build_and_search(grower, n_listed, grower.steps.build_fine)
        if first == 0 and grower.gradients.searches_whole_root:
            _search_whole_root(grower)

    for node_id in range(first, grower.n_nodes):
        gain = grower.nodes[node_id].gain
        is_worth_splitting = gain > MIN_GAIN and gain >= grower.params.min_split_loss
        if is_worth_splitting:
            push_node(grower, node_id)
        _free_slot_unless_reused(grower, node_id, is_worth_splitting)


@helper
def _free_slot_unless_reused(grower: Grower, node_id: int, will_split: bool) -> None:
    """Free a searched node's histogram, unless a child's is to be derived from it."""
    # Subtraction would lose small floating-point sums beside large ones.
    child_reuses_it = _may_have_grandchildren(grower, node_id) and not grower.is_floating_point
    # Each batch must find two free slots for each of its nodes.
    has_room = grower.n_free_slots >= 2 * grower.max_batch_size
    open_node = grower.open_nodes[node_id]
    if open_node.slot != NO_SLOT and not (will_split and child_reuses_it and has_room):
        grower.free_slots[grower.n_free_slots] = open_node.slot
        grower.n_free_slots += 1
        open_node.slot = NO_SLOT


@helper
def _search_whole_root(grower: Grower) -> None:
    """Search a small table's root at all the bins of every dense column, a few columns at a time.

    Coarse bins average out an effect that rises and falls inside them, and among few rows what is
    left of it is lost in noise. Once it is found, later roots and its children keep it.
    """
    params = grower.params
    root = grower.open_nodes[0]
    is_small = grower.matrix.shard.n_all_rows <= _SMALL_TABLE_ROWS
    if not is_small or min(params.colsample_bylevel, params.colsample_bynode) < 1:
        return
    finalists = grower.finalists + root.slot * MAX_FINALISTS
    root.n_finalists = 0
    for index in range(grower.n_tree_columns):
        column = grower.tree_columns[index]
        finalists[root.n_finalists] = column
        is_dense = not grower.matrix.columns[column].is_sparse
        root.n_finalists += grower.layout.fields[column].is_coarse and is_dense
        is_last = index == grower.n_tree_columns - 1
        if root.n_finalists == MAX_FINALISTS or (root.n_finalists and is_last):
            build_and_search(grower, int64(1), grower.steps.build_fine)
            root.n_finalists = 0


@helper
def _take_slot(grower: Grower) -> int:
    grower.n_free_slots -= 1
    return grower.free_slots[grower.n_free_slots]  # type: ignore[no-any-return]
