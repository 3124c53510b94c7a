"""The memory that one tree after another is grown in.

A *pair* is a gradient and a hessian in one number, so that one addition serves both. As a rule it
is two fixed-point halves of an int64 (Shi and others, 2022), whose sums are the same in any order.
Where magnitudes lie too far apart for that, it is a complex number.

The rows are divided into *blocks*. Each block lists its rows and their pairs, sorted by node, and
one thread partitions it. A node's histogram is added up by one or more *jobs*, and is kept in a
*slot*. `allocation` makes all this.

As a rule, the last job of a node to finish goes straight on to search it. With pages or several
workers the sums are *staged* instead: each page's are added to them, then the other workers', and
only then are they searched.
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
    UInt16s,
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
"""The distance from one bundle's table to the next. The gap spreads them over the cache's sets."""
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
    """The seed of the round's random draws."""
    factors: Float32s
    """The caller's own sample: each row's weight in the search for splits. It may be `None`."""
    rate: float
    """The fraction of the rows to draw, or 0 to let `noise_budget` decide."""
    noise_budget: float
    """The variance that a sample may add, as a multiple of the gradients' own."""
    spares_small_leaves: bool
    """Whether even a leaf that barely outweighs its penalties must keep hundreds of rows."""
    searches_whole_root: bool
    """Whether a small table's root is searched at all the bins of all its dense columns."""
    has_zeros: bool
    """Whether many rows have no gradient and no hessian, and are worth leaving out."""
    quantiles: Float32s
    """For each output, the quantile of their residuals that leaves are set to. It may be `None`."""
    labels: Float32s
    """`[target, row]`. This field and the later ones are set only with `quantiles`."""
    n_targets: int
    first_margins: Float32s
    """The margins as they were before the round's first tree."""
    row_weights: Float32s


@struct
class Steps(Struct):
    """The addresses of the kernels that a tree is grown by. Those that it does not need are 0."""

    plan_subsample: int
    subsample_and_measure: int
    plan_sample: int
    quantize: int
    search: int
    partition: int
    build_histogram: int
    add_bundles: int
    add_lists: int
    complete_histogram: int
    find_split: int
    build_fine: int
    find_fine_split: int
    search_staged: int
    choose_tree_columns: int
    choose_node_columns: int
    split_categories: int
    fit_leaves: int
    sum_leaves: int
    fit_quantiles: int
    count_residuals: int
    list_residuals: int
    find_quantile: int
    add_leaves: int


@struct
class OpenNode(Struct):
    """What the search knows of a node, beyond what the tree keeps."""

    sums_address: int
    """The address at which the node's jobs have left their sums."""
    depth: Int32
    n_rows: Int32
    """The number of the node's rows on this worker."""
    slot: Int32
    derived_sibling: Int32
    """The node whose histogram is the parent's less this one's, or `NO_NODE`."""
    n_finalists: Int32
    is_left_heavier: bool
    """Whether the left child of the node's best split has the greater sum of hessians."""
    is_partitioned: bool
    """Whether the node's rows have been divided between its children's lists."""


@struct
class Bounds(Struct):
    """The weights that monotone constraints allow one output of a node."""

    lower: Float32
    upper: Float32
    weight: Float32
    """The node's own weight, between `lower` and `upper`."""
    pooled: Float32
    """What both children would get if their own weights were in the wrong order."""
    middle: Float32
    """The bound between the children of the best split so far."""


@struct
class Range(Struct):
    """The part of a block's list that has the rows of one node."""

    start: Int32
    stop: Int32


@struct
class Job(Struct):
    """One of the equal parts of a node's rows on the open page."""

    node: Int32
    n_rows: Int32
    """The number of rows in all the node's parts together."""
    part: Int32
    n_parts: Int32
    first_partial: Int32
    """The index in `partials` of part 0's sums. A node with several parts keeps them there."""


@struct
class Grower(Struct):
    """All the state of growing a tree, except the arrays of pairs, which the two subclasses add."""

    team: Team
    steps: Steps
    params: TreeParams
    matrix: BinnedMatrix
    layout: Layout
    gradients: Gradients
    forest: Forest
    is_floating_point: bool
    n_outputs: int
    """The number of outputs of one tree. Each has its own pairs and its own histograms."""

    # The tree that is being grown.
    tree: int
    first_output: int
    seed: int
    grad: Float32s
    """`[output, row]`, after `subsample`."""
    hess: Float32s
    subsampled: Float32s
    """Room for `grad` and `hess`, since other trees need the round's own gradients as they are."""
    subsample_scale: Float32
    """For `gradient_based` sampling, a row's probability over the size of its gradients."""
    nodes: Node
    weights: Float32s
    values: Float32s
    bounds: Bounds
    """`[node, output]`: the bounds of the weights."""
    code_sets: Int64s
    n_nodes: int
    open_nodes: OpenNode
    spare_nodes: Node
    """Room for a copy of the tree, while it is pruned."""
    n_tree_columns: int
    tree_columns: Int32s
    """The columns that `colsample_bytree` has left."""

    # The tree's sample. A row's probability is its score times `inverse_threshold`, within limits.
    magnitudes: Float64s
    """`[segment, output, 2]`: the sums of the absolute gradients and hessians."""
    has_all_rows: bool
    """Whether the lists have every row, so that they tell each row's leaf."""
    hess_score: Float32
    """A row's score is its absolute gradient, plus this times its absolute hessian."""
    inverse_threshold: Float32
    min_probability: Float32
    grad_unit: Float32
    """The gradient that 1 stands for in a pair."""
    hess_unit: Float32

    # The rows. Floating-point sums are taken by *segments*, which no number of threads changes.
    segment_rows: int
    n_segments: int
    n_blocks: int
    """A block is a run of whole segments."""
    longest_block: int
    """The number of rows in the longest block."""
    n_pages: int
    """A page is a run of whole blocks."""
    first_block: int
    stop_block: int
    """The open page is the blocks from `first_block` up to this one."""
    stride: int
    """The number of rows, with padding."""
    rows: Int32s
    """`[2, stride]`. The first half lists the nodes of even depth, and the second the rest."""
    ranges: Range
    """`[block, node]`: the part of `rows` and `pairs` that has a node's rows of one block."""
    lane_orders: Int32s
    """The permutations that partition eight rows at once."""
    leaf_of_row: Int32s
    leaf_sums: Complexes
    """`[segment, output, node]` for `n_nodes`, and room for one more."""
    leaf_copies: Complexes
    """`[thread, node, LEAF_COPIES]`: the sums of the segment that each thread is adding up."""
    residuals: Int64s
    """`[2, stride]`: keys for sorting. They overwrite the pairs, after the search."""
    residual_output: int

    # The nodes that wait to be split, and those that are being split.
    queue: Int32s
    queue_size: int
    batch: Int32s
    batch_size: int
    max_batch_size: int
    row_counts: Int64s
    """The number of rows that each of `listed_nodes` has on the open page."""
    listed_nodes: Int32s
    """The nodes that jobs are planned for."""
    jobs: Job
    min_job_rows: int
    parallelism: int
    """The number of equal jobs that would keep the threads busy."""
    unfinished_parts: Int64s
    """At each `Job.first_partial`, the number of that node's jobs that have not ended."""

    # Histograms, and each thread's scratch space.
    histogram_size: int
    """The number of entries in a node's histogram, for all its outputs."""
    is_staged: bool
    staged_address: int
    staged_step: int
    """The step that the staged sums wait for."""
    entry_words: int
    """The size of an entry, in int64."""
    n_slots: int
    free_slots: Int32s
    n_free_slots: int
    finalists: Int32s
    """`[slot, MAX_FINALISTS]`: the columns that are nominated for a fine search."""
    fine_size: int
    """The size of one column's fine histogram, with room for a vector after it."""
    finalist_size: int
    """The size of a finalist's fine histogram, with no room after it."""
    partial_size: int
    scratch_size: int
    scratch: Int64s
    """`[thread, scratch_size]`. It starts with a column's gains; `categorical` uses all of it."""
    flag_gains: Float32s
    """`[thread, flag entry]`, with room for a vector after each thread's."""
    node_columns: Int32s
    """`[thread, column]`: the columns that the thread's node may split on."""
    n_node_columns: Int64s
    column_scratch_size: int
    column_scratch: Int64s
    """`[thread, column_scratch_size]`: scratch space for choosing columns."""
    expanded: UInt16s
    """`[thread, longest_block]`: a sparse column's codes in one block."""


@struct
class FixedPointGrower(Grower):
    """The usual grower, whose pairs are int64."""

    pairs: Int64s
    """`[output, 2, stride]`, in the order of `rows`."""
    histograms: Int64s
    """`[slot, output, entry]`, where `layout` gives the entries."""
    partials: Int64s
    """`[partial, partial_size]`: room for jobs' sums. Each thread owns two of the first rows."""
    tables: Int64s
    """`[thread, bundle, TABLE_STRIDE]`, which is 0 between jobs."""


@struct
class FloatingPointGrower(Grower):
    """The grower for trees that fixed point is too coarse for. Its arrays are laid out alike."""

    pairs: Complexes
    histograms: Complexes
    partials: Complexes
