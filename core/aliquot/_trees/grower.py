"""Growing one tree. This runs on one thread, and hands each step's tasks to the team."""

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, clear
from aliquot._jit.tasks import run_tasks
from aliquot._trees.draws import TREE_COLUMNS, random_bits, sample_columns
from aliquot._trees.node_queue import pop_node, push_node
from aliquot._trees.params import MIN_GAIN
from aliquot._trees.places import range_of
from aliquot._trees.state import NO_NODE, NO_SLOT, Grower
from aliquot._trees.tree import NO_CHILD, Status

_MIN_JOB_ROWS = 768  # with fewer, folding and merging a job's sums costs more than sharing saves


def grow_tree(grower: Grower, output: int, thread: int) -> None:
    """Grow one output's tree and add it to the margins, or say in its status what is needed."""
    outcome = grower.forest.outcomes[output]
    if outcome.status != Status.PENDING.value:
        return
    steps = grower.steps
    _start_tree(grower, output)
    _run(grower, steps.measure, grower.n_blocks)
    _run(grower, steps.plan_sample, 1)
    if outcome.status != Status.PENDING.value:
        return
    _run(grower, steps.quantize, grower.n_blocks)
    _run(grower, steps.search, 1)
    if outcome.status != Status.PENDING.value:
        return
    _run(grower, steps.fit_leaves, 1)
    _run(grower, steps.add_leaves, grower.n_blocks)
    outcome.status = Status.GROWN.value


@helper
def _run(grower: Grower, step: int, n_tasks: int) -> None:
    run_tasks(grower.team, step, address_of(grower), n_tasks)


@helper
def _start_tree(grower: Grower, output: int) -> None:
    gradients = grower.gradients
    forest = grower.forest
    grower.output = output
    grower.seed = random_bits(gradients.seed, output)
    grower.grad = gradients.grad + output * gradients.stride
    grower.hess = gradients.hess + output * gradients.stride
    grower.nodes = forest.nodes[output * forest.capacity]
    grower.code_sets = forest.code_sets + output * forest.capacity * forest.set_words
    n_columns = grower.matrix.n_columns
    for column in range(n_columns):
        grower.tree_columns[column] = column
    seed = random_bits(grower.seed, TREE_COLUMNS)
    share = grower.params.colsample_bytree
    grower.n_tree_columns = sample_columns(grower.tree_columns, n_columns, share, seed)


def search_splits(grower: Grower, task: int, thread: int) -> None:
    """Split nodes, a batch at a time, until none is worth it or a limit is reached."""
    outcome = grower.forest.outcomes[grower.output]
    grower.n_nodes = 0
    grower.queue_size = 0
    grower.n_free_slots = grower.n_slots
    for slot in range(grower.n_slots):
        grower.free_slots[slot] = grower.n_slots - 1 - slot
    _add_node(grower, NO_NODE)
    _count_rows(grower, 0)
    outcome.n_searched_rows = grower.open_nodes[0].n_rows
    grower.open_nodes[0].slot = _take_slot(grower)
    grower.listed_nodes[0] = 0
    _search_new_nodes(grower, 0, 1)

    while grower.queue_size and not _has_all_leaves(grower):
        first_child = grower.n_nodes
        if not _split_batch(grower):
            outcome.status = Status.NEEDS_MORE_NODES.value
            return
        if grower.batch_size:
            _run(grower, grower.steps.partition, grower.n_blocks)
            _search_new_nodes(grower, first_child, _plan_histograms(grower))
    outcome.n_nodes = grower.n_nodes


@helper
def _has_all_leaves(grower: Grower) -> bool:
    return (grower.n_nodes + 1) // 2 == grower.params.max_leaves


@helper
def _split_batch(grower: Grower) -> bool:
    """Give children to the first nodes of the queue, and return whether there was room.

    The batch gets those whose children will be searched.
    """
    most = 1 if grower.params.is_lossguide else grower.max_batch_size
    grower.batch_size = 0
    while grower.queue_size and grower.batch_size < most and not _has_all_leaves(grower):
        if grower.n_nodes + 2 > grower.forest.capacity:
            return False
        number = pop_node(grower)
        grower.nodes[number].left = grower.n_nodes
        _add_node(grower, number)
        _add_node(grower, number)
        if not grower.nodes[number].is_categorical:
            _finish_numeric_split(grower, number)
        if _may_have_grandchildren(grower, number):
            grower.open_nodes[number].is_partitioned = True
            grower.batch[grower.batch_size] = number
            grower.batch_size += 1
    return True


@helper
def _may_have_grandchildren(grower: Grower, number: int) -> bool:
    return grower.open_nodes[number].depth + 1 != grower.params.max_depth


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
    grower.n_nodes += 1


@helper
def _finish_numeric_split(grower: Grower, number: int) -> None:
    """Set the threshold of a split, and the set of the codes that it sends right."""
    node = grower.nodes[number]
    matrix = grower.matrix
    column = matrix.columns[node.column]
    first_right = node.first_right
    if first_right == column.n_bins:
        node.threshold = column.last_cut
    else:
        node.threshold = matrix.inner_cuts[node.column * matrix.cuts_width + first_right - 1]
    code_set = grower.code_sets + number * grower.forest.set_words
    clear(code_set, first_right >> 6)
    for word in range(first_right >> 6, grower.forest.set_words):
        code_set[word] = -1
    code_set[first_right >> 6] <<= first_right & 63
    if node.default_left:
        code_set[column.n_bins >> 6] ^= 1 << (column.n_bins & 63)


@helper
def _count_rows(grower: Grower, number: int) -> None:
    count = 0
    for block in range(grower.n_blocks):
        count += range_of(grower, number, block).stop - range_of(grower, number, block).start
    grower.open_nodes[number].n_rows = count


@helper
def _plan_histograms(grower: Grower) -> int:
    """List the batch's children that are added up from their rows, and return their count.

    If the parent has kept its histogram, the larger child takes that over, less its sibling's.
    """
    open_nodes = grower.open_nodes
    count = 0
    for place in range(grower.batch_size):
        parent = grower.batch[place]
        left = grower.nodes[parent].left
        _count_rows(grower, left)
        open_nodes[left + 1].n_rows = open_nodes[parent].n_rows - open_nodes[left].n_rows
        is_left_larger = open_nodes[left].n_rows > open_nodes[left + 1].n_rows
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
    """Find the best split of each node from `first` on, and queue those that are worth making."""
    _run(grower, grower.steps.build_histogram, _plan_jobs(grower, n_listed))
    n_listed = 0
    for number in range(first, grower.n_nodes):
        if grower.open_nodes[number].n_finalists:
            grower.listed_nodes[n_listed] = number
            n_listed += 1
    if n_listed:
        _run(grower, grower.steps.refine, _plan_jobs(grower, n_listed))

    for number in range(first, grower.n_nodes):
        gain = grower.nodes[number].gain
        is_worthy = gain > MIN_GAIN and gain >= grower.params.min_split_loss
        if is_worthy:
            push_node(grower, number)
        # Subtraction would lose small floating-point sums beside large ones.
        child_reuses_it = _may_have_grandchildren(grower, number) and not grower.is_floating_point
        # Each batch must find two free slots for each of its nodes.
        has_room = grower.n_free_slots >= 2 * grower.max_batch_size
        open_node = grower.open_nodes[number]
        if open_node.slot != NO_SLOT and not (is_worthy and child_reuses_it and has_room):
            grower.free_slots[grower.n_free_slots] = open_node.slot
            grower.n_free_slots += 1
            open_node.slot = NO_SLOT


@helper
def _take_slot(grower: Grower) -> int:
    grower.n_free_slots -= 1
    return grower.free_slots[grower.n_free_slots]  # type: ignore[no-any-return]


@routine
def _plan_jobs(grower: Grower, n_listed: int) -> int:
    """Divide the listed nodes' rows into jobs of about equal size, and return their count."""
    n_rows = 0
    for place in range(n_listed):
        n_rows += grower.open_nodes[grower.listed_nodes[place]].n_rows
    job_rows = max(-(-n_rows // grower.parallelism), _MIN_JOB_ROWS)
    n_jobs = 0
    next_partial = grower.team.size
    for place in range(n_listed):
        number = grower.listed_nodes[place]
        n_parts = max((grower.open_nodes[number].n_rows + job_rows // 2) // job_rows, 1)
        for part in range(n_parts):
            job = grower.jobs[n_jobs]
            job.node = number
            job.part = part
            job.n_parts = n_parts
            job.first_partial = next_partial
            n_jobs += 1
        if n_parts > 1:
            grower.unfinished_parts[next_partial] = n_parts
            next_partial += n_parts
    return n_jobs
