"""Handing a tree's steps to the team: by blocks of rows, or by jobs that add up nodes."""

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, clear, int64, pointer_to
from aliquot._jit.tasks import call, run_task_range, run_tasks
from aliquot._trees.addressing import count_rows
from aliquot._trees.exchange import allreduce, release
from aliquot._trees.state import Grower


@helper
def run_blocks(grower: Grower, step: int, reads_bins: bool) -> None:
    """Run the kernel `step` for each block. If it reads the bins, go a page at a time."""
    if grower.n_pages == 1 or not reads_bins:
        run_tasks(grower.team, step, address_of(grower), grower.n_blocks)
        return
    for page in range(grower.n_pages):
        _open_page(grower, page)
        run_task_range(grower.team, step, address_of(grower), grower.first_block, grower.stop_block)
        release(grower.matrix.storage)


@helper
def _open_page(grower: Grower, page: int) -> None:
    grower.first_block = grower.n_blocks * page // grower.n_pages
    grower.stop_block = grower.n_blocks * (page + 1) // grower.n_pages


@routine
def build_and_search(grower: Grower, n_listed: int, build: int) -> None:
    """Build and search the listed nodes' histograms, by `build_histogram` or by `build_fine`."""
    steps = grower.steps
    is_fine = build == steps.build_fine
    n_staged_words = _clear_stage(grower, n_listed, is_fine) if grower.is_staged else 0
    for page in range(grower.n_pages):
        _open_page(grower, page)
        n_jobs = _plan_jobs(grower, n_listed)
        run_tasks(grower.team, build, address_of(grower), n_jobs)
        release(grower.matrix.storage)
    if grower.is_staged:
        staged = pointer_to(grower.staged_address, np.int64)
        allreduce(grower.matrix.shard, staged, n_staged_words, grower.is_floating_point)
        grower.staged_step = steps.find_fine_split if is_fine else steps.complete_histogram
        run_tasks(grower.team, steps.search_staged, address_of(grower), n_listed)


def search_staged(grower: Grower, index: int, thread: int) -> None:
    """Take the step that a listed node's staged sums have waited for."""
    call(grower.staged_step, address_of(grower), int64(grower.listed_nodes[index]), thread)


@helper
def _clear_stage(grower: Grower, n_listed: int, is_fine: bool) -> int:
    """Give each listed node zeroed room for its staged sums, and return the number of int64."""
    n_words = 0
    for index in range(n_listed):
        open_node = grower.open_nodes[grower.listed_nodes[index]]
        open_node.sums_address = grower.staged_address + 8 * n_words
        fine_size = open_node.n_finalists * grower.n_outputs * grower.finalist_size
        n_words += grower.entry_words * (fine_size if is_fine else grower.histogram_size)
    clear(pointer_to(grower.staged_address, np.int64), n_words)
    return n_words


@routine
def _plan_jobs(grower: Grower, n_listed: int) -> int:
    """Divide the listed nodes' rows on the open page into equal jobs, and return their count."""
    n_rows = 0
    for index in range(n_listed):
        node_id = grower.listed_nodes[index]
        grower.row_counts[index] = count_rows(
            grower, node_id, grower.first_block, grower.stop_block
        )
        n_rows += grower.row_counts[index]
    job_rows = max(-(-n_rows // grower.parallelism), grower.min_job_rows)
    n_jobs = 0
    next_partial = 2 * grower.team.size  # each thread has two partial sums of its own
    for index in range(n_listed):
        n_parts = max((grower.row_counts[index] + job_rows // 2) // job_rows, 1)
        if grower.is_staged and grower.row_counts[index] == 0:
            continue
        for part in range(n_parts):
            job = grower.jobs[n_jobs]
            job.node = grower.listed_nodes[index]
            job.n_rows = grower.row_counts[index]
            job.part = part
            job.n_parts = n_parts
            job.first_partial = next_partial
            n_jobs += 1
        if n_parts > 1:
            grower.unfinished_parts[next_partial] = n_parts
            next_partial += n_parts
    return n_jobs
