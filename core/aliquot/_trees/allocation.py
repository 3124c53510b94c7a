"""Making a `Grower`: how its rows and its work are divided, its memory, and its kernels."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import aligned, records
from aliquot._jit.team import Team
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import padded_rows
from aliquot._trees.state import (
    LEAF_COPIES,
    MAX_FINALISTS,
    TABLE_STRIDE,
    FixedPointGrower,
    FloatingPointGrower,
    Grower,
    Job,
    OpenNode,
    Range,
    Steps,
)
from aliquot._trees.tree import Node

_HISTOGRAM_BYTES = 96 << 20  # nodes beyond this give up their slots, and their children cost more
_VECTOR_LANES = 16
_SORTING_WORDS = 5  # the int64 that `categorical.SortingRoom` takes for each code
_MAX_BATCH = 256
_BLOCK_ROWS = 32_768  # a block's columns and lists then stay in the cache during a level
_SEGMENT_ROWS = 4096
_MAX_SEGMENTS = 256
_MAX_SEGMENT_NODES = 1 << 19  # trees with very many nodes have fewer segments, to bound memory
_JOBS_PER_THREAD = 2
_FLOATING_POINT_JOBS = 16  # floating-point sums must be parted alike on any number of threads


def new_grower(team: Team, layout: Layout, n_growers: int = 1, **shared: Any) -> Grower:
    """Allocate a grower. `shared` has its `matrix`, `params`, `gradients` and `forest`."""
    kind: type[Grower] = FloatingPointGrower if shared["is_floating_point"] else FixedPointGrower
    pair = np.complex128 if shared["is_floating_point"] else np.int64
    grower = kind(team=team, layout=layout, **shared)
    grower.steps = _load_steps(grower)
    _allocate_rows(grower, pair)
    _allocate_nodes(grower)
    _allocate_histograms(grower, pair, _HISTOGRAM_BYTES // n_growers)
    return grower


def _load_steps(grower: Grower) -> Steps:
    """A kernel that touches no pair is compiled for `Grower`, and serves both of its subclasses."""

    def address(name: str, takes: type[Grower] | None = None) -> int:
        return load_kernel(f"_trees.{name}", takes or type(grower)).address

    quantize = "list_block" if grower.is_floating_point else "quantize_block"
    steps = Steps(
        measure=address("sampling.measure_block", Grower),
        plan_sample=address("sampling.plan_sample", Grower),
        quantize=address(f"quantize.{quantize}"),
        search=address("grower.search_splits", Grower),
        partition=address("partition.partition_block"),
        build_histogram=address("histogram.build_histogram"),
        find_split=address("split.find_split"),
        refine=address("split.refine_split"),
        fit_leaves=address("leaves.fit_leaves", Grower),
        sum_leaves=address("leaves.sum_block", Grower),
        add_leaves=address("leaves.add_block", Grower),
    )
    if not grower.is_floating_point:
        steps.add_bundles = address("bundles.add_bundles")
    if grower.matrix.column_records["is_categorical"].any():
        steps.split_categories = address("categorical.split_categories")
    return steps


def _allocate_rows(grower: Any, pair: Any) -> None:
    n_rows = grower.matrix.n_rows
    capacity = grower.forest.capacity
    most_segments = min(max(_MAX_SEGMENT_NODES // capacity, 8), _MAX_SEGMENTS)
    n_segments = min(max(n_rows // _SEGMENT_ROWS, 1), most_segments)
    n_segments -= n_segments % 2 if n_segments > 1 else 0
    grower.segment_rows = -(-n_rows // (64 * n_segments)) * 64
    grower.n_segments = -(-n_rows // grower.segment_rows)
    n_threads = _FLOATING_POINT_JOBS if grower.is_floating_point else grower.team.size
    grower.n_blocks = min(-(-n_rows // (_BLOCK_ROWS * n_threads)) * n_threads, grower.n_segments)
    grower.stride = padded_rows(n_rows)
    grower.rows = aligned((2, grower.stride), np.int32, zeroed=False)
    grower.pairs = aligned((2, grower.stride), pair, zeroed=False)
    grower.ranges = records(Range, grower.n_blocks * capacity)
    grower.lane_orders = _lane_orders()
    grower.magnitudes = np.zeros((grower.n_segments, 2))
    grower.leaf_of_row = aligned(grower.stride, np.int32)
    grower.leaf_sums = aligned(
        (grower.n_segments, capacity, LEAF_COPIES), np.complex128, zeroed=False
    )


@functools.cache
def _lane_orders() -> NDArray[np.int32]:
    """Return the permutations of eight words that list the left rows, then the right reversed.

    There is one for each mask of eight rows, and then one for each mask of four two-word pairs.
    """
    goes_right = np.arange(256)[:, None] >> np.arange(8) & 1
    masks = np.concatenate([goes_right, goes_right[:16, :4].repeat(2, axis=1)])
    orders = aligned(masks.shape, np.int32)
    rows = np.repeat([np.arange(8), np.arange(8) // 2], [256, 16], axis=0)
    orders[:] = np.argsort(np.where(masks, 16 - rows, rows), axis=1, kind="stable")
    return orders


def _allocate_nodes(grower: Grower) -> None:
    capacity = grower.forest.capacity
    grower.open_nodes = records(OpenNode, capacity)
    grower.spare_nodes = records(Node, capacity)
    grower.queue = np.empty(capacity, np.int32)
    grower.tree_columns = np.empty(grower.matrix.n_columns, np.int32)
    grower.node_columns = np.empty((grower.team.size, grower.matrix.n_columns), np.int32)


def _allocate_histograms(grower: Any, pair: Any, budget: int) -> None:
    n_threads = grower.team.size
    layout = grower.layout
    affordable = budget // (layout.size * np.dtype(pair).itemsize)
    grower.n_slots = max(min(affordable, 2 * grower.forest.capacity), 4)
    grower.max_batch_size = min(grower.n_slots // 4, _MAX_BATCH)
    grower.free_slots = np.empty(grower.n_slots, np.int32)
    grower.finalists = np.empty((grower.n_slots, MAX_FINALISTS), np.int32)
    grower.histograms = aligned((grower.n_slots, layout.size), pair, zeroed=False)

    grower.parallelism = _JOBS_PER_THREAD * n_threads if n_threads > 1 else 1
    if grower.is_floating_point:
        grower.parallelism = _FLOATING_POINT_JOBS
    grower.batch = np.empty(grower.max_batch_size, np.int32)
    grower.listed_nodes = np.empty(2 * grower.max_batch_size, np.int32)
    grower.jobs = records(Job, 2 * grower.max_batch_size + 2 * grower.parallelism)
    n_partials = n_threads + 2 * grower.parallelism
    most_codes = int(grower.matrix.column_records["n_bins"].max()) + 1
    grower.fine_size = -(-(most_codes + _VECTOR_LANES) // 8) * 8
    grower.partial_size = max(layout.size, MAX_FINALISTS * grower.fine_size)
    grower.partials = aligned((n_partials, grower.partial_size), pair)
    grower.unfinished_parts = np.zeros(n_partials, np.int64)
    grower.scratch_size = _SORTING_WORDS * grower.fine_size
    grower.scratch = aligned((n_threads, grower.scratch_size), np.int64)
    if not grower.is_floating_point:
        grower.tables = aligned((n_threads, layout.n_bundles, TABLE_STRIDE), np.int64)
