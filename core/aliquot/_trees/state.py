"""The memory that one tree after another is grown in.

A *pair* is a gradient and a hessian in one number, so that one addition serves both. As a rule it
is two fixed-point halves of an int64 (Shi and others, 2022), whose sums are the same in any order.
Where magnitudes lie too far apart for that, it is a complex number.

The rows are divided into *blocks*. Each block lists its rows and their pairs, sorted by node, and
one thread partitions it. A node's histogram is added up by one or more *jobs*, and kept in a *slot*.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import (
    Complexes,
    Float32,
    Float32s,
    Float64s,
    Int32,
    Int32s,
    Int64s,
    Struct,
    aligned,
    records,
    struct,
)
from aliquot._jit.team import Team
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import BinnedMatrix, padded_rows
from aliquot._trees.params import TreeParams
from aliquot._trees.tree import Forest, Node

NO_SLOT = NO_NODE = -1
MAX_FINALISTS = 3
TABLE_STRIDE = 256 + 24
"""The entries from one bundle's table to the next. The gap spreads them over the cache's sets."""
LEAF_COPIES = 4
"""Neighbouring rows add to different copies of a leaf's sum, so that none waits for the last."""

_HISTOGRAM_BYTES = 96 << 20  # nodes beyond this give up their slots, and their children cost more
_MAX_BATCH = 256
_BLOCK_ROWS = 32_768  # a block's columns and lists then stay in the cache during a level
_SEGMENT_ROWS = 4096
_MAX_SEGMENTS = 256
_MAX_SEGMENT_NODES = 1 << 19  # trees with very many nodes have fewer segments, to bound memory
_JOBS_PER_THREAD = 2
_FLOATING_POINT_JOBS = 16  # floating-point sums must be parted alike on any number of threads


@struct
class Gradients(Struct):
    """One round's input: the gradients, and how their rows are to be sampled."""

    stride: int
    grad: Float32s
    """`[output, row]`, with `stride` rows, of which the padding is 0."""
    hess: Float32s
    margins: Float32s
    seed: int
    """It differs from round to round."""
    factors: Float32s
    """The caller's own sample: each row's weight in the search for splits. It may be `None`."""
    rate: float
    """If it is above 0, the fraction of the rows to draw."""
    noise_budget: float
    """Otherwise, the variance that a sample may add, as a multiple of the gradients' own."""
    spares_small_leaves: bool
    """Whether even a leaf that barely outweighs its penalties must keep hundreds of rows."""
    has_zeros: bool
    """Whether many rows have no gradient and no hessian, and are worth leaving out."""


@struct
class Steps(Struct):
    """The addresses of the kernels that a tree is grown by."""

    measure: int
    plan_sample: int
    quantize: int
    search: int
    partition: int
    build_histogram: int
    add_bundles: int
    find_split: int
    refine: int
    split_categories: int
    fit_leaves: int
    sum_leaves: int
    add_leaves: int


@struct
class OpenNode(Struct):
    """What the search knows of a node, beyond what the tree keeps."""

    depth: Int32
    n_rows: Int32
    slot: Int32
    derived_sibling: Int32
    """The node whose histogram is the parent's less this one's, or `NO_NODE`."""
    n_finalists: Int32
    is_partitioned: bool
    """Whether its rows are listed among its children."""


@struct
class Range(Struct):
    """Where a block lists the rows of a node."""

    start: Int32
    stop: Int32


@struct
class Job(Struct):
    """One of the equal parts of a node's rows."""

    node: Int32
    part: Int32
    n_parts: Int32
    first_partial: Int32
    """Where a node with several parts keeps their sums, until the last of them adds those up."""


@struct
class Grower(Struct):
    """Everything but the pairs, whose type the two subclasses give."""

    team: Team
    steps: Steps
    params: TreeParams
    matrix: BinnedMatrix
    layout: Layout
    gradients: Gradients
    forest: Forest
    is_floating_point: bool

    # The tree that is being grown.
    output: int
    seed: int
    grad: Float32s
    hess: Float32s
    nodes: Node
    code_sets: Int64s
    n_nodes: int
    open_nodes: OpenNode
    spare_nodes: Node
    n_tree_columns: int
    tree_columns: Int32s
    """The columns that `colsample_bytree` has left."""

    # Its sample. A row's probability is its score times `inverse_threshold`, within limits.
    magnitudes: Float64s
    """For each segment, the sums of the absolute gradients and hessians."""
    has_all_rows: bool
    hess_score: Float32
    """A row's score is its absolute gradient, and this times its absolute hessian."""
    inverse_threshold: Float32
    min_probability: Float32
    grad_unit: Float32
    """What 1 stands for in a pair."""
    hess_unit: Float32

    # Its rows. Sums in floating point are taken by segments, whatever the number of threads.
    segment_rows: int
    n_segments: int
    n_blocks: int
    """A block is a run of whole segments."""
    stride: int
    rows: Int32s
    """`[2, stride]`. Nodes of even depth are listed in the first half, and the rest in the other."""
    ranges: Range
    """`[block, node]`"""
    lane_orders: Int32s
    """The table of `_lane_orders`."""
    leaf_of_row: Int32s
    leaf_sums: Complexes
    """`[segment, node, copy]`"""

    # The nodes that wait to be split, and those that are being split.
    queue: Int32s
    queue_size: int
    batch: Int32s
    batch_size: int
    max_batch_size: int
    listed_nodes: Int32s
    """The nodes that jobs are planned for."""
    jobs: Job
    parallelism: int
    """The number of equal jobs that would keep the threads busy."""
    unfinished_parts: Int64s
    """It is indexed by `Job.first_partial`."""

    # Histograms, and each thread's scratch space.
    n_slots: int
    free_slots: Int32s
    n_free_slots: int
    finalists: Int32s
    """`[slot, MAX_FINALISTS]`: the columns that are nominated for a fine search."""
    fine_size: int
    """The entries of one column's fine histogram, with room for a vector after them."""
    partial_size: int
    scratch_size: int
    scratch: Int64s
    """`[thread, scratch_size]`"""
    node_columns: Int32s
    """`[thread, column]`"""


@struct
class FixedPointGrower(Grower):
    pairs: Int64s
    """It is parallel to `rows`."""
    histograms: Int64s
    """`[slot, entry]`"""
    partials: Int64s
    """`[partial, partial_size]`. The first are the threads' own."""
    tables: Int64s
    """`[thread, bundle, TABLE_STRIDE]`, which is 0 between jobs."""


@struct
class FloatingPointGrower(Grower):
    pairs: Complexes
    histograms: Complexes
    partials: Complexes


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
    def address(name: str, takes: type[Grower] = type(grower)) -> int:
        return load_kernel(f"_trees.{name}", takes).address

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
    grower.rows = aligned((2, grower.stride), np.int32)
    grower.pairs = aligned((2, grower.stride), pair)
    grower.ranges = records(Range, grower.n_blocks * capacity)
    grower.lane_orders = _lane_orders()
    grower.magnitudes = np.zeros((grower.n_segments, 2))
    grower.leaf_of_row = aligned(grower.stride, np.int32)
    grower.leaf_sums = aligned((grower.n_segments, capacity, LEAF_COPIES), np.complex128)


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
    grower.histograms = aligned((grower.n_slots, layout.size), pair)

    grower.parallelism = _JOBS_PER_THREAD * n_threads if n_threads > 1 else 1
    if grower.is_floating_point:
        grower.parallelism = _FLOATING_POINT_JOBS
    grower.batch = np.empty(grower.max_batch_size, np.int32)
    grower.listed_nodes = np.empty(2 * grower.max_batch_size, np.int32)
    grower.jobs = records(Job, 2 * grower.max_batch_size + 2 * grower.parallelism)
    n_partials = n_threads + 2 * grower.parallelism
    grower.fine_size = -(-(int(grower.matrix.column_records["n_bins"].max()) + 17) // 8) * 8
    grower.partial_size = max(layout.size, MAX_FINALISTS * grower.fine_size)
    grower.partials = aligned((n_partials, grower.partial_size), pair)
    grower.unfinished_parts = np.zeros(n_partials, np.int64)
    grower.scratch_size = 5 * grower.fine_size
    grower.scratch = aligned((n_threads, grower.scratch_size), np.int64)
    if not grower.is_floating_point:
        grower.tables = aligned((n_threads, layout.n_bundles, TABLE_STRIDE), np.int64)
