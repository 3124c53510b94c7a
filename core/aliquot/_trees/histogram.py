"""Building a node's histogram from its rows, and its sibling's by subtraction."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, atomic_add, clear, pointer_to, zero_of
from aliquot._jit.tasks import call
from aliquot._trees.places import histogram_of, partial_sums, run_of, sums_of_job
from aliquot._trees.state import NO_NODE, Job


def build_histogram(grower: Any, job_number: int, thread: int) -> None:
    """Add up a job's rows. The last job of a node to finish goes on to look for splits."""
    job = grower.jobs[job_number]
    layout = grower.layout
    sums = sums_of_job(grower, job)
    sums[0] = _total(grower, job)
    if layout.n_bundles:
        call(grower.steps.add_bundles, address_of(grower), job_number, thread)
    for place in range(layout.n_unbundled):
        _add_unbundled(grower, job, layout.unbundled[place], sums, thread)

    histogram = histogram_of(grower, job.node)
    if job.n_parts > 1:
        if not finish_part(grower, job, layout.size):
            return
        merged = partial_sums(grower, job.first_partial)
        for entry in range(layout.size):
            histogram[entry] = merged[entry]
    # With several workers, this is where the histogram is allreduced.
    sibling = grower.open_nodes[job.node].derived_sibling
    if sibling != NO_NODE:
        parents = histogram_of(grower, sibling)
        for entry in range(layout.size):
            parents[entry] -= histogram[entry]
        call(grower.steps.find_split, address_of(grower), np.int64(sibling), thread)
    call(grower.steps.find_split, address_of(grower), np.int64(job.node), thread)


@routine
def finish_part(grower: Any, job: Job, size: int) -> bool:
    """Return whether this job is its node's last. If so, add all their sums to the first's."""
    if atomic_add(grower.unfinished_parts + job.first_partial, -1) > 1:
        return False
    merged = partial_sums(grower, job.first_partial)
    for part in range(1, job.n_parts):
        sums = partial_sums(grower, job.first_partial + part)
        for entry in range(size):
            merged[entry] += sums[entry]
    return True


@helper
def _total(grower: Any, job: Job) -> Any:
    pairs = grower.pairs
    total = zero_of(pairs)
    n_before = 0
    for block in range(grower.n_blocks):
        start, length, n_before = run_of(grower, job, block, n_before)
        for i in range(start, start + length):
            total += pairs[i]
    return total


@helper
def _add_unbundled(grower: Any, job: Job, column: int, sums: Any, thread: int) -> None:
    field = grower.layout.fields[column]
    by_code = partial_sums(grower, thread)
    add_column(grower, job, column, by_code)
    own = sums + field.start
    for code in range(field.n_digits):
        own[code] = by_code[code]
    if not grower.matrix.columns[column].is_categorical:
        accumulate(own, field.n_digits)


@routine
def add_column(grower: Any, job: Job, number: int, by_code: Any) -> None:
    """Write the sum of a job's pairs for each code of one column, which is read from the matrix."""
    column = grower.matrix.columns[number]
    codes = grower.matrix.codes + column.offset
    clear(by_code, column.n_bins + 1)
    n_before = 0
    for block in range(grower.n_blocks):
        start, length, n_before = run_of(grower, job, block, n_before)
        rows = grower.rows + start
        pairs = grower.pairs + start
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
