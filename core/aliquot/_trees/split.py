"""The search for a node's best split.

A column whose bins are all in the histogram is searched at once. One that has only coarse bins
there is scored on those. The best few of these are *finalists*, and are then searched at all their
bins, which are added up from the node's rows.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, local_array, zero_of
from aliquot._jit.tasks import call
from aliquot._trees.draws import columns_of_node
from aliquot._trees.gain import Parent, first_place, improves, parent_of, score_splits
from aliquot._trees.histogram import accumulate, add_column, finish_part
from aliquot._trees.pairs import unpack
from aliquot._trees.places import histogram_of, partial_sums
from aliquot._trees.state import MAX_FINALISTS, Grower

_LAST_CODE = 0xFFFF
# A finalist's coarse gain must reach these parts of the node's best fine and best coarse gains.
_NEAR_FINE_GAIN = 0.5
_NEAR_COARSE_GAIN = 0.9


def find_split(grower: Any, number: int, thread: int) -> None:
    """Set a node's best split among the columns that need no fine search, and its finalists."""
    histogram = histogram_of(grower, number)
    parent = parent_of(grower, number, thread)
    open_node = grower.open_nodes[number]
    _, hess = unpack(parent.total)
    if open_node.n_rows < 2 or hess * grower.hess_unit < 2 * grower.params.min_child_weight:
        return

    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    coarse_gains = local_array(MAX_FINALISTS, np.float32)
    columns, n_columns = columns_of_node(grower, number, thread)
    for place in range(n_columns):
        column = columns[place]
        field = grower.layout.fields[column]
        sums = histogram + field.start
        # In a column that is mostly one value, a node often has no other.
        if field.n_digits == 0 or (sums[0] == parent.total and not field.is_coarse):
            continue
        if grower.matrix.columns[column].is_categorical:
            task = number << 32 | column
            call(grower.steps.split_categories, address_of(grower), task, thread)
            continue
        gain = _search_numbers(grower, number, parent, column, sums, field.n_digits)
        if field.is_coarse:
            count = open_node.n_finalists
            open_node.n_finalists = _nominate(finalists, coarse_gains, count, column, gain)
    _settle_finalists(grower, number, coarse_gains, columns, n_columns)


@helper
def _search_numbers(
    grower: Any, number: int, parent: Parent, column: int, sums: Any, count: int
) -> Any:
    """Return a column's best gain, given its cumulative sums. Unless they are coarse, record it.

    Ties fall as in XGBoost, which first sends missing values right and tries thresholds upwards,
    and then sends them left and tries thresholds downwards.
    """
    node = grower.nodes[number]
    gains = parent.gains
    is_fine = count == grower.matrix.columns[column].n_bins
    nothing = zero_of(sums)
    has_missing = grower.matrix.columns[column].has_missing
    missing = parent.total - sums[count - 1] if has_missing else nothing
    best_gain = np.float32(0)
    for missing_left in range(1 + (missing != nothing)):
        n_splits = count - 1 + (missing != nothing and not missing_left)
        extra = missing if missing_left else nothing
        gain = score_splits(extra, sums, n_splits, parent, grower)
        best_gain = max(best_gain, gain)
        if is_fine and gain > 0 and improves(node, gain, column):
            last_left = first_place(gains, gain)
            while missing_left and last_left < n_splits - 1 and gains[last_left + 1] == gain:
                last_left += 1
            node.gain = gain
            node.column = column
            node.first_right = last_left + 1
            node.last_right = _LAST_CODE
            node.default_left = missing_left
            node.is_categorical = node.is_scattered = False
    return best_gain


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

    That split may have left a rare signal at the node's edge, inside one coarse bin.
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
    if number > 0:
        column = grower.nodes[node.parent].column
        is_new = grower.layout.fields[column].is_coarse and not _has(finalists, count, column)
        if is_new and _has(columns, n_columns, column):
            finalists[count] = column
            count += 1
    open_node.n_finalists = count


@helper
def _has(columns: Any, count: int, column: int) -> bool:
    found = False
    for place in range(count):
        found |= columns[place] == column
    return found


def refine_split(grower: Any, job_number: int, thread: int) -> None:
    """Add up a job's fine histograms. The last job of a node to finish searches them."""
    job = grower.jobs[job_number]
    open_node = grower.open_nodes[job.node]
    finalists = grower.finalists + open_node.slot * MAX_FINALISTS
    fine = partial_sums(grower, thread if job.n_parts == 1 else job.first_partial + job.part)
    for place in range(open_node.n_finalists):
        add_column(grower, job, finalists[place], fine + place * grower.fine_size)
    if job.n_parts > 1:
        if not finish_part(grower, job, open_node.n_finalists * grower.fine_size):
            return
        fine = partial_sums(grower, job.first_partial)
    # With several workers, this is where the fine histograms are allreduced.
    parent = parent_of(grower, job.node, thread)
    for place in range(open_node.n_finalists):
        sums = fine + place * grower.fine_size
        n_bins = grower.matrix.columns[finalists[place]].n_bins
        accumulate(sums, n_bins)
        _search_numbers(grower, job.node, parent, finalists[place], sums, n_bins)
