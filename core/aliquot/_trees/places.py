"""Where a grower's kernels find the rows and the sums of a block, of a node, and of a job."""

from typing import Any

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import int64
from aliquot._trees.state import Bounds, Grower, Job, Range


@helper
def segments_of(grower: Grower, block: int) -> tuple[int, int]:
    """Return a block's first segment, and the one after its last."""
    first = grower.n_segments * block // grower.n_blocks
    return first, grower.n_segments * (block + 1) // grower.n_blocks


@helper
def first_row_of(grower: Grower, segment: int) -> int:
    return min(segment * grower.segment_rows, grower.matrix.n_rows)


@helper
def range_of(grower: Grower, node: int, block: int) -> Range:
    return grower.ranges[block * grower.forest.capacity + node]


@helper
def count_rows(grower: Grower, node: int, first_block: int, stop_block: int) -> int:
    """Return how many of a node's rows some blocks list."""
    count = 0
    for block in range(first_block, stop_block):
        count += range_of(grower, node, block).stop - range_of(grower, node, block).start
    return count


@helper
def list_offset(grower: Grower, node: int) -> int:
    """Return where the half of `rows` and `pairs` starts in which a node is listed."""
    return (grower.open_nodes[node].depth & 1) * grower.stride


@helper
def run_of(grower: Grower, job: Job, block: int, n_before: int) -> tuple[int, int, int]:
    """Return where a block's share of a job starts in `rows` and `pairs`, and its length.

    `n_before` counts the node's rows in earlier blocks. The third result adds this block's.
    """
    n_rows: int = int64(job.n_rows)
    listed = range_of(grower, job.node, block)
    length = listed.stop - listed.start
    first = max(n_rows * job.part // job.n_parts - n_before, 0)
    last = min(n_rows * (job.part + 1) // job.n_parts - n_before, length)
    start = list_offset(grower, job.node) + listed.start + first
    return start, max(last - first, 0), n_before + length


@helper
def pairs_of(grower: Any, output: int) -> Any:
    return grower.pairs + output * 2 * grower.stride


@helper
def bounds_of(grower: Grower, node: int) -> Bounds:
    """Return the bounds of a node's first output. Those of the others follow."""
    return grower.bounds[node * grower.n_outputs]


@helper
def histogram_of(grower: Any, node: int) -> Any:
    return grower.histograms + grower.open_nodes[node].slot * grower.histogram_size


@helper
def partial_sums(grower: Any, partial: int) -> Any:
    return grower.partials + partial * grower.partial_size


@helper
def room_of_job(grower: Any, job: Job, thread: int) -> Any:
    """Return room for a job's sums. That of one of several parts outlasts the job."""
    is_whole = job.n_parts == 1
    return partial_sums(
        grower, grower.team.size + thread if is_whole else job.first_partial + job.part
    )


@helper
def sums_of_job(grower: Any, job: Job, thread: int) -> Any:
    """Return where a job adds up its histogram, which is in the node's own if nothing joins it."""
    if job.n_parts == 1 and not grower.is_staged:
        return histogram_of(grower, job.node)
    return room_of_job(grower, job, thread)
