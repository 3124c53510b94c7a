"""The memory that one tree after another is grown in.

A *pair* is a gradient and a hessian in one number, so that one addition serves both. As a rule it
is two fixed-point halves of an int64 (Shi and others, 2022), whose sums are the same in any order.
Where magnitudes lie too far apart for that, it is a complex number.

The rows are divided into *blocks*. Each block lists its rows and their pairs, sorted by node, and
one thread partitions it. A node's histogram is added up by one or more *jobs*, and is kept in a
*slot*. `allocation` makes all this.
"""

from aliquot._jit.structs import (
    Complexes,
    Float32,
    Float32s,
    Float64s,
    Int32,
    Int32s,
    Int64s,
    Struct,
    struct,
)
from aliquot._jit.team import Team
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.params import TreeParams
from aliquot._trees.tree import Forest, Node

NO_SLOT = NO_NODE = -1
MAX_FINALISTS = 3
TABLE_STRIDE = 256 + 24
"""The entries from one bundle's table to the next. The gap spreads them over the cache's sets."""
LEAF_COPIES = 4
"""Neighbouring rows add to different copies of a leaf's sum, so that none waits for the last."""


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
    """`[2, stride]`. The first half lists the nodes of even depth, and the second the rest."""
    ranges: Range
    """`[block, node]`"""
    lane_orders: Int32s
    """The permutations that partition eight rows at once."""
    leaf_of_row: Int32s
    leaf_sums: Complexes
    """For each segment, `LEAF_COPIES` sums for each of `n_nodes`, and then one for each node."""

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
    """`[thread, scratch_size]`. It starts with a column's gains; `categorical` uses all of it."""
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
