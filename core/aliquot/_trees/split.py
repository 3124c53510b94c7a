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
from aliquot._trees.constraints import direction_of
from aliquot._trees.gain import (
    NO_MISSING,
    Parent,
    Splits,
    first_place,
    improves,
    is_side_heavier,
    parent_of,
    score_splits,
    set_middles,
    sums_in,
    weigh_parent,
)
from aliquot._trees.histogram import accumulate, add_column, hand_in
from aliquot._trees.places import room_of_job
from aliquot._trees.state import MAX_FINALISTS, Grower
from aliquot._trees.tree import NO_COLUMN
from aliquot._trees.weights import least_cover

_LAST_CODE = 0xFFFF
_MISSING_RIGHT, _MISSING_LEFT, _ONLY_MISSING_LEFT = range(3)
# A finalist's coarse gain must reach these parts of the node's best fine and best coarse gains.
_NEAR_FINE_GAIN = 0.5
_NEAR_COARSE_GAIN = 0.9


def find_split(grower: Any, number: int, thread: int) -> None:
    """Set a node's best split among the columns that need no fine search, and its finalists."""
    parent = parent_of(grower, number, thread)
    open_node = grower.open_nodes[number]
    has_one_row = open_node.n_rows < 2 and grower.matrix.shard.n_workers == 1
    if has_one_row or weigh_parent(grower, parent) < 2 * least_cover(grower):
        return

    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    coarse_gains = local_array(MAX_FINALISTS, np.float32)
    columns, n_columns = _columns_of(grower, number, thread)
    layout = grower.layout
    flag_gains = _score_flags(grower, parent, thread)
    node = grower.nodes[number]
    for place in range(n_columns):
        column = columns[place]
        field = layout.fields[column]
        sums = parent.totals + field.start
        flag = field.start - layout.first_listed_entry
        is_flag = 0 <= flag < layout.n_flag_entries
        if field.n_digits == 0 or (is_flag and not improves(node, flag_gains[flag], column)):
            continue
        if grower.matrix.columns[column].is_categorical:
            task = number << 32 | column
            call(grower.steps.split_categories, address_of(grower), task, thread)
        elif _may_split(grower, parent, sums, field.n_digits, field.is_coarse):
            gain = _search_numbers(
                grower, number, parent, column, sums, field.n_digits, layout.size
            )
            if field.is_coarse:
                count = open_node.n_finalists
                open_node.n_finalists = _nominate(finalists, coarse_gains, count, column, gain)
    _settle_finalists(grower, number, coarse_gains, columns, n_columns)


@helper
def _score_flags(grower: Grower, parent: Parent, thread: int) -> Any:
    """Return the gain that each flag would have with no constraint of its own.

    One-hot columns come in thousands, so they are scored together, and most need no more.
    """
    layout = grower.layout
    gains = grower.flag_gains + thread * (layout.n_flag_entries + LANES)
    if layout.n_flag_entries:
        sides = parent.totals + layout.first_listed_entry
        splits = Splits(sides, layout.n_flag_entries, layout.size, int64(NO_MISSING), int64(0))
        score_splits(grower, Parent(parent.totals, parent.bounds, parent.is_plain, gains), splits)
    return gains


@helper
def _columns_of(grower: Grower, number: int, thread: int) -> tuple[Any, int]:
    """Return a list of the columns that a node may split on, and its length."""
    if not grower.steps.choose_node_columns:
        return grower.tree_columns, grower.n_tree_columns
    call(grower.steps.choose_node_columns, address_of(grower), number, thread)
    return grower.node_columns + thread * grower.matrix.n_columns, grower.n_node_columns[thread]


@helper
def _may_split(grower: Grower, parent: Parent, sums: Any, count: int, is_coarse: bool) -> bool:
    """Where a column is mostly missing or mostly its least value, a node often has no other."""
    present = above_least = 0.0
    for output in range(grower.n_outputs):
        at = output * grower.layout.size
        present += sums_in(grower, sums[at + count - 1])[1]
        above_least += sums_in(grower, parent.totals[at] - sums[at])[1]
    lighter = np.float32(present if is_coarse else min(present, above_least))
    return lighter > 0 and lighter >= np.float32(least_cover(grower))  # type: ignore[return-value]


@helper
def _search_numbers(
    grower: Any, number: int, parent: Parent, column: int, sums: Any, count: int, stride: int
) -> Any:
    """Return a column's best gain, given its cumulative sums. Unless they are coarse, record it.

    Ties fall as in XGBoost, which first sends missing values right and tries thresholds upwards,
    and then sends them left and tries thresholds downwards. Sending them left by themselves is a
    third case only under a constraint, which may forbid sending them right by themselves.
    """
    is_fine = count == grower.matrix.columns[column].n_bins
    direction = direction_of(grower, column)
    has_missing = grower.matrix.columns[column].has_missing and _has_missing(
        grower, parent, sums + (count - 1), stride
    )
    last_case = _ONLY_MISSING_LEFT if direction else _MISSING_LEFT
    best_gain = np.float32(0)
    for case in range(last_case + 1 if has_missing else 1):
        if case == _MISSING_RIGHT:
            splits = Splits(sums, count - 1 + has_missing, stride, int64(NO_MISSING), direction)
        elif case == _MISSING_LEFT:
            splits = Splits(sums, count - 1, stride, count - 1, direction)
        else:
            splits = Splits(sums + (count - 1), int64(1), stride, int64(NO_MISSING), -direction)
        gain = score_splits(grower, parent, splits)
        best_gain = max(best_gain, gain)
        if is_fine and improves(grower.nodes[number], gain, column):
            _record_split(grower, number, parent, column, splits, case, gain)
    return best_gain


@helper
def _has_missing(grower: Grower, parent: Parent, present: Any, stride: int) -> bool:
    """Return whether a node has more than the rows that `present` has the sums of."""
    has_more = False
    for output in range(grower.n_outputs):
        has_more |= present[output * stride] != parent.totals[output * grower.layout.size]
    return has_more


@helper
def _record_split(
    grower: Grower, number: int, parent: Parent, column: int, splits: Splits, case: int, gain: Any
) -> None:
    """Make the best of the splits that have just been scored the node's own."""
    place = first_place(parent.gains, gain)
    while case == _MISSING_LEFT and place < splits.size - 1 and parent.gains[place + 1] == gain:
        place += 1
    is_right_side = case == _ONLY_MISSING_LEFT
    node = grower.nodes[number]
    node.gain = gain
    node.column = column
    node.first_right = 0 if is_right_side else place + 1
    node.last_right = _LAST_CODE
    node.default_left = case != _MISSING_RIGHT
    node.is_categorical = node.is_scattered = False
    is_heavier = is_side_heavier(parent, splits, place)
    grower.open_nodes[number].is_left_heavier = is_heavier != is_right_side
    if splits.direction:
        set_middles(grower, parent, splits, place)


@helper
def _nominate(finalists: Any, gains: Any, count: int, column: int, gain: Any) -> int:
    """Put a column among the best so far, which are in falling order, and return their count."""
    place = count
    while place > 0 and gain > gains[place - 1]:
        finalists[place] = finalists[place - 1]
        gains[place] = gains[place - 1]
        place -= 1
    finalists[place] = column
    gains[place] = gain
    return min(count + 1, MAX_FINALISTS - 1)  # one place is kept for the parent's column


@helper
def _settle_finalists(
    grower: Grower, number: int, coarse_gains: Any, columns: Any, n_columns: int
) -> None:
    """Drop the finalists that are far behind, and add the column that the parent was split on.

    That split may have left a rare signal at the node's edge, inside one coarse bin. The root
    takes the best column of the last round's tree, whose effect may rise and fall inside such bins.
    """
    node = grower.nodes[number]
    open_node = grower.open_nodes[number]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    count = open_node.n_finalists
    if count == 0:
        return
    bar = max(_NEAR_FINE_GAIN * node.gain, _NEAR_COARSE_GAIN * coarse_gains[0])
    while count > 0 and coarse_gains[count - 1] < bar:
        count -= 1
    last_best = grower.forest.outcomes[grower.tree].best_column
    column = grower.nodes[node.parent].column if number > 0 else last_best
    if column != NO_COLUMN and grower.layout.fields[column].is_coarse:
        finalists[count] = column
        count += not _has(finalists, count, column) and _has(columns, n_columns, column)
    open_node.n_finalists = count


@helper
def _has(columns: Any, count: int, column: int) -> bool:
    found = False
    for place in range(count):
        found |= columns[place] == column
    return found


def build_fine(grower: Any, job_number: int, thread: int) -> None:
    """Add up a job's fine histograms, as `[finalist, output, code]`."""
    job = grower.jobs[job_number]
    open_node = grower.open_nodes[job.node]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    fine = room_of_job(grower, job, thread)
    size = 0
    for place in range(open_node.n_finalists):
        for output in range(grower.n_outputs):
            add_column(grower, job, finalists[place], output, fine + size, thread)
            size += grower.finalist_size
    hand_in(grower, job, fine, size, grower.steps.find_fine_split, thread)


def find_fine_split(grower: Any, number: int, thread: int) -> None:
    """Search a node's finalists at all their bins."""
    open_node = grower.open_nodes[number]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    parent = parent_of(grower, number, thread)
    stride = grower.finalist_size
    sums = pointer_like(parent.totals, open_node.sums_address)
    for place in range(open_node.n_finalists):
        n_bins = grower.matrix.columns[finalists[place]].n_bins
        for output in range(grower.n_outputs):
            accumulate(sums + output * stride, n_bins)
        _search_numbers(grower, number, parent, finalists[place], sums, n_bins, stride)
        sums = sums + grower.n_outputs * stride
