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
from aliquot._trees.lists import complete_lists
from aliquot._trees.places import histogram_of, pairs_of, partial_sums, run_of, sums_of_job
from aliquot._trees.sparse import codes_of_rows
from aliquot._trees.state import NO_NODE, Job


def build_histogram(grower: Any, job_number: int, thread: int) -> None:
    """Add up a job's rows."""
    job = grower.jobs[job_number]
    layout = grower.layout
    sums = sums_of_job(grower, job, thread)
    for output in range(grower.n_outputs):
        own = sums + output * layout.size
        own[0] = _total(grower, job, output)
        for place in range(layout.n_unbundled):
            _add_unbundled(grower, job, layout.unbundled[place], output, own, thread)
    if layout.n_bundles:
        call(grower.steps.add_bundles, address_of(grower), job_number, thread)
    if layout.n_listed:
        call(grower.steps.add_lists, address_of(grower), job_number, thread)
    hand_in(grower, job, sums, grower.histogram_size, grower.steps.complete_histogram, thread)


@routine
def hand_in(grower: Any, job: Job, sums: Any, size: int, next_step: int, thread: int) -> None:
    """End a job. A node's last one adds up their sums, and stages them or takes the next step."""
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


def complete_histogram(grower: Any, number: int, thread: int) -> None:
    """Put a node's sums in its slot, derive its sibling's, and look for the splits of both."""
    open_node = grower.open_nodes[number]
    histogram = histogram_of(grower, number)
    if open_node.sums_address != address_of(histogram):
        sums = pointer_like(histogram, open_node.sums_address)
        for entry in range(grower.histogram_size):
            histogram[entry] = sums[entry]
    for output in range(grower.n_outputs):
        complete_lists(
            grower.layout, grower.matrix.columns, histogram + output * grower.layout.size
        )
    sibling = open_node.derived_sibling
    if sibling != NO_NODE:
        parents = histogram_of(grower, sibling)
        for entry in range(grower.histogram_size):
            parents[entry] -= histogram[entry]
        call(grower.steps.find_split, address_of(grower), int64(sibling), thread)
    call(grower.steps.find_split, address_of(grower), number, thread)


@helper
def _total(grower: Any, job: Job, output: int) -> Any:
    pairs = pairs_of(grower, output)
    total = zero_of(pairs)
    n_before = 0
    for block in range(grower.first_block, grower.stop_block):
        start, length, n_before = run_of(grower, job, block, n_before)
        for i in range(start, start + length):
            total += pairs[i]
    return total


@helper
def _add_unbundled(grower: Any, job: Job, column: int, output: int, sums: Any, thread: int) -> None:
    field = grower.layout.fields[column]
    by_code = partial_sums(grower, thread)
    add_column(grower, job, column, output, by_code, thread)
    own = sums + field.start
    for code in range(field.n_digits):
        own[code] = by_code[code]
    if not grower.matrix.columns[column].is_categorical:
        accumulate(own, field.n_digits)


@routine
def add_column(grower: Any, job: Job, number: int, output: int, by_code: Any, thread: int) -> None:
    """Write the sum of a job's pairs for each code of one column, which is read from the matrix."""
    column = grower.matrix.columns[number]
    clear(by_code, column.n_bins + 1)
    n_before = 0
    for block in range(grower.first_block, grower.stop_block):
        start, length, n_before = run_of(grower, job, block, n_before)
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
