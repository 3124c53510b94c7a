"""The search for a node's best split.

A column whose bins are all in the histogram is searched at once. One that has only coarse bins
there is scored on those. The best few of these are *finalists*, and are then searched at all their
bins, which are added up from the node's rows.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, int64, local_array, pointer_like
from aliquot._jit.tasks import call
from aliquot._jit.vectors import LANES
from aliquot._trees.addressing import scratch_of_job
from aliquot._trees.constraints import direction_of
from aliquot._trees.gain import (
    NO_MISSING,
    Parent,
    Splits,
    beats_best_split,
    index_of_best,
    is_side_heavier,
    parent_of,
    score_splits,
    set_middles,
    set_parent_weights,
    unpack_sums,
)
from aliquot._trees.histogram import accumulate, add_column, finish_job
from aliquot._trees.state import MAX_FINALISTS, Grower
from aliquot._trees.tree import NO_COLUMN
from aliquot._trees.weights import min_child_cover

_LAST_CODE = 0xFFFF
# A numeric column's splits fall into these cases, by where they send missing values.
_MISSING_RIGHT, _MISSING_LEFT, _ONLY_MISSING_LEFT = range(3)
# A finalist's coarse gain must reach these shares of the node's best fine and best coarse gains.
_NEAR_FINE_GAIN = 0.5
_NEAR_COARSE_GAIN = 0.9


def find_split(grower: Any, node_id: int, thread: int) -> None:
    """Set a node's best split among the columns that need no fine search, and its finalists."""
    parent = parent_of(grower, node_id, thread)
    open_node = grower.open_nodes[node_id]
    has_one_row = open_node.n_rows < 2 and grower.matrix.shard.n_workers == 1
    if has_one_row or set_parent_weights(grower, parent) < 2 * min_child_cover(grower):
        return

    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    coarse_gains = local_array(MAX_FINALISTS, np.float32)
    columns, n_columns = _columns_of(grower, node_id, thread)
    layout = grower.layout
    flag_gains = _score_flags(grower, parent, thread)
    node = grower.nodes[node_id]
    for index in range(n_columns):
        column = columns[index]
        field = layout.fields[column]
        sums = parent.totals + field.start
        flag = field.start - layout.first_listed_entry
        is_flag = 0 <= flag < layout.n_flag_entries
        if field.n_digits == 0:
            continue
        if is_flag and not beats_best_split(node, flag_gains[flag], column):
            continue
        if grower.matrix.columns[column].is_categorical:
            task = node_id << 32 | column
            call(grower.steps.split_categories, address_of(grower), task, thread)
        elif _may_split(grower, parent, sums, field.n_digits, field.is_coarse):
            gain = _search_numeric(
                grower, node_id, parent, column, sums, field.n_digits, layout.size
            )
            if field.is_coarse:
                count = open_node.n_finalists
                open_node.n_finalists = _nominate(finalists, coarse_gains, count, column, gain)
    _settle_finalists(grower, node_id, coarse_gains, columns, n_columns)


@helper
def _score_flags(grower: Grower, parent: Parent, thread: int) -> Any:
    """Return the gain that each flag would have with no constraint of its own.

    One-hot columns come in thousands, so they are scored together. Most need no further search.
    """
    layout = grower.layout
    gains = grower.flag_gains + thread * (layout.n_flag_entries + LANES)
    if layout.n_flag_entries:
        sides = parent.totals + layout.first_listed_entry
        splits = Splits(sides, layout.n_flag_entries, layout.size, int64(NO_MISSING), int64(0))
        score_splits(grower, Parent(parent.totals, parent.bounds, parent.is_plain, gains), splits)
    return gains


@helper
def _columns_of(grower: Grower, node_id: int, thread: int) -> tuple[Any, int]:
    """Return a list of the columns that a node may split on, and its length."""
    if not grower.steps.choose_node_columns:
        return grower.tree_columns, grower.n_tree_columns
    call(grower.steps.choose_node_columns, address_of(grower), node_id, thread)
    return grower.node_columns + thread * grower.matrix.n_columns, grower.n_node_columns[thread]


@helper
def _may_split(grower: Grower, parent: Parent, sums: Any, count: int, is_coarse: bool) -> bool:
    """Return whether a node has enough cover in a column's other values for any split on it.

    Where a column is mostly missing or mostly its least value, a node often has no other values.
    """
    present = above_least = 0.0
    for output in range(grower.n_outputs):
        at = output * grower.layout.size
        _, present_hess = unpack_sums(grower, sums[at + count - 1])
        _, above_least_hess = unpack_sums(grower, parent.totals[at] - sums[at])
        present += present_hess
        above_least += above_least_hess
    lighter_cover = np.float32(present if is_coarse else min(present, above_least))
    return lighter_cover > 0 and lighter_cover >= np.float32(min_child_cover(grower))  # type: ignore[return-value]


@helper
def _search_numeric(
    grower: Any, node_id: int, parent: Parent, column: int, sums: Any, count: int, stride: int
) -> Any:
    """Return a column's best gain, given its cumulative sums. Unless they are coarse, record it.

    Ties fall as in XGBoost, which first sends missing values right and tries thresholds upwards,
    and then sends them left and tries thresholds downwards. Sending them left by themselves is a
    third case only under a constraint, which may forbid sending them right by themselves.
    """
    is_fine = count == grower.matrix.columns[column].n_bins
    direction = direction_of(grower, column)
    all_present = sums + (count - 1)
    may_be_missing = grower.matrix.columns[column].has_missing
    has_missing = may_be_missing and _has_missing(grower, parent, all_present, stride)
    last_case = _ONLY_MISSING_LEFT if direction else _MISSING_LEFT
    best_gain = np.float32(0)
    for case in range(last_case + 1 if has_missing else 1):
        if case == _MISSING_RIGHT:
            splits = Splits(sums, count - 1 + has_missing, stride, int64(NO_MISSING), direction)
        elif case == _MISSING_LEFT:
            splits = Splits(sums, count - 1, stride, count - 1, direction)
        else:
            splits = Splits(all_present, int64(1), stride, int64(NO_MISSING), -direction)
        gain = score_splits(grower, parent, splits)
        best_gain = max(best_gain, gain)
        if is_fine and beats_best_split(grower.nodes[node_id], gain, column):
            _record_split(grower, node_id, parent, column, splits, case, gain)
    return best_gain


@helper
def _has_missing(grower: Grower, parent: Parent, present: Any, stride: int) -> bool:
    """Return whether a node has missing values, given the sums of its `present` values."""
    has_more = False
    for output in range(grower.n_outputs):
        has_more |= present[output * stride] != parent.totals[output * grower.layout.size]
    return has_more


@helper
def _record_split(
    grower: Grower, node_id: int, parent: Parent, column: int, splits: Splits, case: int, gain: Any
) -> None:
    """Make the best of the splits that have just been scored the node's own."""
    index = index_of_best(parent.gains, gain)
    while case == _MISSING_LEFT and index < splits.size - 1 and parent.gains[index + 1] == gain:
        index += 1
    is_right_side = case == _ONLY_MISSING_LEFT
    node = grower.nodes[node_id]
    node.gain = gain
    node.column = column
    node.first_right = 0 if is_right_side else index + 1
    node.last_right = _LAST_CODE
    node.default_left = case != _MISSING_RIGHT
    node.is_categorical = node.is_scattered = False
    is_heavier = is_side_heavier(parent, splits, index)
    grower.open_nodes[node_id].is_left_heavier = is_heavier != is_right_side
    if splits.direction:
        set_middles(grower, parent, splits, index)


@helper
def _nominate(finalists: Any, gains: Any, count: int, column: int, gain: Any) -> int:
    """Put a column among the best so far, which are in falling order, and return their count."""
    index = count
    while index > 0 and gain > gains[index - 1]:
        finalists[index] = finalists[index - 1]
        gains[index] = gains[index - 1]
        index -= 1
    finalists[index] = column
    gains[index] = gain
    return min(count + 1, MAX_FINALISTS - 1)  # one place is kept for the parent's column


@helper
def _settle_finalists(
    grower: Grower, node_id: int, coarse_gains: Any, columns: Any, n_columns: int
) -> None:
    """Drop the finalists that are far behind, and add the column that the parent was split on.

    That split may have left a rare signal at the node's edge, inside one coarse bin. The root
    takes the best column of the last round's tree, whose effect may rise and fall inside such bins.
    """
    node = grower.nodes[node_id]
    open_node = grower.open_nodes[node_id]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    count = open_node.n_finalists
    if count == 0:
        return
    min_gain = max(_NEAR_FINE_GAIN * node.gain, _NEAR_COARSE_GAIN * coarse_gains[0])
    while count > 0 and coarse_gains[count - 1] < min_gain:
        count -= 1
    last_best = grower.forest.outcomes[grower.tree].best_column
    column = grower.nodes[node.parent].column if node_id > 0 else last_best
    if column != NO_COLUMN and grower.layout.fields[column].is_coarse:
        finalists[count] = column
        if not _contains(finalists, count, column) and _contains(columns, n_columns, column):
            count += 1
    open_node.n_finalists = count


@helper
def _contains(columns: Any, count: int, column: int) -> bool:
    found = False
    for index in range(count):
        found |= columns[index] == column
    return found


def build_fine(grower: Any, job_number: int, thread: int) -> None:
    """Add up a job's fine histograms, as `[finalist, output, code]`."""
    job = grower.jobs[job_number]
    open_node = grower.open_nodes[job.node]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    fine = scratch_of_job(grower, job, thread)
    size = 0
    for index in range(open_node.n_finalists):
        for output in range(grower.n_outputs):
            add_column(grower, job, finalists[index], output, fine + size, thread)
            size += grower.finalist_size
    finish_job(grower, job, fine, size, grower.steps.find_fine_split, thread)


def find_fine_split(grower: Any, node_id: int, thread: int) -> None:
    """Search a node's finalists at all their bins."""
    open_node = grower.open_nodes[node_id]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    parent = parent_of(grower, node_id, thread)
    stride = grower.finalist_size
    sums = pointer_like(parent.totals, open_node.sums_address)
    for index in range(open_node.n_finalists):
        n_bins = grower.matrix.columns[finalists[index]].n_bins
        for output in range(grower.n_outputs):
            accumulate(sums + output * stride, n_bins)
        _search_numeric(grower, node_id, parent, finalists[index], sums, n_bins, stride)
        sums = sums + grower.n_outputs * stride
