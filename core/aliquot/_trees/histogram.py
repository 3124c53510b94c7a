"""Building a node's histogram from its rows, and its sibling's by subtraction."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import (
    address_of,
    atomic_add,
    clear,
    int64,
    pointer_like,
    pointer_to,
    zero_of,
)
from aliquot._jit.tasks import call
from aliquot._trees.addressing import (
    histogram_of,
    job_range_in_block,
    pairs_of,
    partial_sums,
    sums_of_job,
)
from aliquot._trees.lists import complete_lists
from aliquot._trees.sparse import codes_of_rows
from aliquot._trees.state import NO_NODE, Job


def build_histogram(grower: Any, job_number: int, thread: int) -> None:
    """Add up the pairs of a job's rows, as `[output, entry]`."""
    job = grower.jobs[job_number]
    layout = grower.layout
    sums = sums_of_job(grower, job, thread)
    for output in range(grower.n_outputs):
        output_sums = sums + output * layout.size
        output_sums[0] = _sum_all_pairs(grower, job, output)
        for index in range(layout.n_unbundled):
            _add_unbundled(grower, job, layout.unbundled[index], output, output_sums, thread)
    if layout.n_bundles:
        call(grower.steps.add_bundles, address_of(grower), job_number, thread)
    if layout.n_listed:
        call(grower.steps.add_lists, address_of(grower), job_number, thread)
    finish_job(grower, job, sums, grower.histogram_size, grower.steps.complete_histogram, thread)


@routine
def finish_job(grower: Any, job: Job, sums: Any, size: int, next_step: int, thread: int) -> None:
    """End a job, whose `sums` have `size` entries.

    The last of a node's jobs to end adds up the sums of them all. It then stages those, or else
    calls the kernel `next_step` for the node.
    """
    if job.n_parts > 1:
        if atomic_add(grower.unfinished_parts + job.first_partial, -1) > 1:
            return
        sums = partial_sums(grower, job.first_partial)
        for part in range(1, job.n_parts):
            _add_entries(sums, partial_sums(grower, job.first_partial + part), size)
    open_node = grower.open_nodes[job.node]
    if grower.is_staged:
        _add_entries(pointer_like(sums, open_node.sums_address), sums, size)
    else:
        open_node.sums_address = address_of(sums)
        call(next_step, address_of(grower), int64(job.node), thread)


@helper
def _add_entries(target: Any, source: Any, count: int) -> None:
    for entry in range(count):
        target[entry] += source[entry]


def complete_histogram(grower: Any, node_id: int, thread: int) -> None:
    """Put a node's sums in its slot, derive its sibling's, and look for the splits of both."""
    open_node = grower.open_nodes[node_id]
    histogram = histogram_of(grower, node_id)
    if open_node.sums_address != address_of(histogram):
        sums = pointer_like(histogram, open_node.sums_address)
        for entry in range(grower.histogram_size):
            histogram[entry] = sums[entry]
    for output in range(grower.n_outputs):
        output_sums = histogram + output * grower.layout.size
        complete_lists(grower.layout, grower.matrix.columns, output_sums)
    sibling = open_node.derived_sibling
    if sibling != NO_NODE:
        parent_sums = histogram_of(grower, sibling)  # the sibling has taken over the parent's slot
        for entry in range(grower.histogram_size):
            parent_sums[entry] -= histogram[entry]
        call(grower.steps.find_split, address_of(grower), int64(sibling), thread)
    call(grower.steps.find_split, address_of(grower), node_id, thread)


@helper
def _sum_all_pairs(grower: Any, job: Job, output: int) -> Any:
    pairs = pairs_of(grower, output)
    total = zero_of(pairs)
    n_before = 0
    for block in range(grower.first_block, grower.stop_block):
        start, length, n_before = job_range_in_block(grower, job, block, n_before)
        for i in range(start, start + length):
            total += pairs[i]
    return total


@helper
def _add_unbundled(grower: Any, job: Job, column: int, output: int, sums: Any, thread: int) -> None:
    """Write a job's sums for one column that is neither bundled nor listed."""
    field = grower.layout.fields[column]
    by_code = partial_sums(grower, thread)
    add_column(grower, job, column, output, by_code, thread)
    column_sums = sums + field.start
    for code in range(field.n_digits):
        column_sums[code] = by_code[code]
    if not grower.matrix.columns[column].is_categorical:
        accumulate(column_sums, field.n_digits)


@routine
def add_column(
    grower: Any, job: Job, column_id: int, output: int, by_code: Any, thread: int
) -> None:
    """Write the sum of a job's pairs for each code of one column, which is read from the matrix."""
    column = grower.matrix.columns[column_id]
    clear(by_code, column.n_bins + 1)
    n_before = 0
    for block in range(grower.first_block, grower.stop_block):
        start, length, n_before = job_range_in_block(grower, job, block, n_before)
        rows = grower.rows + start
        pairs = pairs_of(grower, output) + start
        codes = codes_of_rows(grower, column, block, rows, length, thread)
        if column.is_wide:
            _add_rows(pointer_to(codes, np.uint16), rows, pairs, length, by_code)
        else:
            _add_rows(codes, rows, pairs, length, by_code)


@helper
def _add_rows(codes: Any, rows: Any, pairs: Any, count: int, by_code: Any) -> None:
    for i in range(count):
        by_code[codes[rows[i]]] += pairs[i]


@helper
def accumulate(sums: Any, count: int) -> None:
    """Replace sums by their running totals."""
    so_far = zero_of(sums)
    for i in range(count):
        so_far += sums[i]
        sums[i] = so_far
