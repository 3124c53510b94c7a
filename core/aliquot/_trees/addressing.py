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
def range_of(grower: Grower, node_id: int, block: int) -> Range:
    """Return the range in which a block lists a node's rows, counted from `list_offset`."""
    return grower.ranges[block * grower.forest.capacity + node_id]


@helper
def count_rows(grower: Grower, node_id: int, first_block: int, stop_block: int) -> int:
    """Return how many of a node's rows are in the blocks `[first_block, stop_block)`."""
    count = 0
    for block in range(first_block, stop_block):
        count += range_of(grower, node_id, block).stop - range_of(grower, node_id, block).start
    return count


@helper
def list_offset(grower: Grower, node_id: int) -> int:
    """Return the start of the half of `rows` and `pairs` that lists a node's rows."""
    return (grower.open_nodes[node_id].depth & 1) * grower.stride


@helper
def job_range_in_block(grower: Grower, job: Job, block: int, n_before: int) -> tuple[int, int, int]:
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
def bounds_of(grower: Grower, node_id: int) -> Bounds:
    """Return the bounds of a node's first output. Those of the others follow."""
    return grower.bounds[node_id * grower.n_outputs]


@helper
def histogram_of(grower: Any, node_id: int) -> Any:
    return grower.histograms + grower.open_nodes[node_id].slot * grower.histogram_size


@helper
def partial_sums(grower: Any, partial: int) -> Any:
    return grower.partials + partial * grower.partial_size


@helper
def scratch_of_job(grower: Any, job: Job, thread: int) -> Any:
    """Return room for a job's sums.

    A node's only job uses its thread's room. One of several has room that outlasts the job.
    """
    is_only_job = job.n_parts == 1
    partial = grower.team.size + thread if is_only_job else job.first_partial + job.part
    return partial_sums(grower, partial)


@helper
def sums_of_job(grower: Any, job: Job, thread: int) -> Any:
    """Return where a job adds up its histogram: in the node's slot, if no other sums will join."""
    if job.n_parts == 1 and not grower.is_staged:
        return histogram_of(grower, job.node)
    return scratch_of_job(grower, job, thread)
