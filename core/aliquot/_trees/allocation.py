"""Making a `Grower`: how its rows and its work are divided, its memory, and its kernels."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import aligned, records, round_up
from aliquot._jit.team import Team
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import padded_rows
from aliquot._trees.params import TreeParams
from aliquot._trees.state import (
    LEAF_COPIES,
    MAX_FINALISTS,
    TABLE_STRIDE,
    Bounds,
    FixedPointGrower,
    FloatingPointGrower,
    Grower,
    Job,
    OpenNode,
    Range,
    Steps,
)
from aliquot._trees.tree import Node

_VECTOR_LANES = 16
_SORTING_WORDS = 5  # the int64 that `categorical.SortingScratch` takes for each code
_MAX_BATCH = 256  # nodes that are split at once
_BLOCK_ROWS = 32_768  # a block's columns and lists then stay in the cache during a level
_SEGMENT_ROWS = 4096
_MAX_SEGMENTS = 256
_MAX_SEGMENT_SUMS = 1 << 19  # trees with very many nodes have fewer segments, to bound memory
_JOBS_PER_THREAD = 2
_MIN_JOB_ROWS = 768  # with fewer, folding and merging a job's sums costs more than sharing saves
_FLOATING_POINT_JOBS = 16  # floating-point sums must be divided alike on any number of threads


def new_grower(team: Team, layout: Layout, histogram_bytes: int, **shared: Any) -> Grower:
    """Allocate a grower, whose histograms take about `histogram_bytes` at most.

    `shared` gives its fields `matrix`, `params`, `gradients`, `forest` and `is_floating_point`.
    """
    kind: type[Grower] = FloatingPointGrower if shared["is_floating_point"] else FixedPointGrower
    pair_type = np.complex128 if shared["is_floating_point"] else np.int64
    grower = kind(team=team, layout=layout, n_outputs=shared["forest"].leaf_size, **shared)
    _divide_rows(grower)
    _allocate_rows(grower, pair_type)
    _allocate_nodes(grower)
    _allocate_histograms(grower, pair_type, histogram_bytes)
    _allocate_jobs(grower, pair_type)
    adapt_grower(grower, grower.params)
    return grower


def adapt_grower(grower: Grower, params: TreeParams) -> None:
    """Give a grower new parameters, and the kernels that they and its gradients need."""
    grower.params = params
    n_columns = grower.matrix.n_columns
    grower.column_scratch_size = max(2 * n_columns, params.interaction_words)
    grower.column_scratch = np.empty((grower.team.size, grower.column_scratch_size), np.int64)
    grower.steps = _load_steps(grower, params)


def _load_steps(grower: Grower, params: TreeParams) -> Steps:
    """Load the kernels that a grower needs, and return their addresses."""

    def address(name: str, takes: type[Grower] | None = None, *, when: object = True) -> int:
        """Return a kernel's address, or 0 without loading it if `when` is false.

        A kernel that touches no pair takes a `Grower`, and so serves both of its subclasses.
        """
        if not when:
            return 0
        return load_kernel(f"_trees.{name}", takes or type(grower)).address

    quantize = "list_floating_point" if grower.is_floating_point else "quantize_block"
    has_finalists = np.asarray(grower.layout.fields)["is_coarse"].any()
    has_categories = grower.matrix.column_records["is_categorical"].any()
    least_colsample = min(params.colsample_bylevel, params.colsample_bynode)
    varies_by_node = least_colsample < 1 or params.interaction_words
    refits = grower.gradients.quantiles is not None
    return Steps(
        plan_subsample=address("subsample.plan_subsample", Grower, when=params.is_gradient_based),
        subsample_and_measure=address("sampling.subsample_and_measure", Grower),
        plan_sample=address("sampling.plan_sample", Grower),
        quantize=address(f"quantize.{quantize}"),
        search=address("grower.search_splits", Grower),
        partition=address("partition.partition_block"),
        build_histogram=address("histogram.build_histogram"),
        add_bundles=address("bundles.add_bundles", when=grower.layout.n_bundles),
        add_lists=address("lists.add_lists", when=grower.layout.n_listed),
        complete_histogram=address("histogram.complete_histogram"),
        find_split=address("split.find_split"),
        build_fine=address("split.build_fine", when=has_finalists),
        find_fine_split=address("split.find_fine_split", when=has_finalists),
        search_staged=address("jobs.search_staged", Grower, when=grower.is_staged),
        choose_tree_columns=address("columns.choose_tree_columns", Grower),
        choose_node_columns=address("columns.choose_node_columns", Grower, when=varies_by_node),
        split_categories=address("categorical.split_categories", when=has_categories),
        fit_leaves=address("leaves.fit_leaves", Grower),
        sum_leaves=address("leaves.sum_leaves", Grower),
        fit_quantiles=address("quantile_leaves.fit_quantiles", Grower, when=refits),
        count_residuals=address("quantile_leaves.count_residuals", Grower, when=refits),
        list_residuals=address("quantile_leaves.list_residuals", Grower, when=refits),
        find_quantile=address("quantile_leaves.find_quantile", Grower, when=refits),
        add_leaves=address("leaves.add_leaf_values", Grower),
    )


def _divide_rows(grower: Grower) -> None:
    """Choose the segments, the blocks and the pages."""
    n_rows = max(grower.matrix.n_rows, 1)
    n_pages = grower.matrix.storage.n_pages
    sums_per_segment = grower.forest.capacity * grower.n_outputs
    most_segments = min(max(_MAX_SEGMENT_SUMS // sums_per_segment, 8), _MAX_SEGMENTS)
    n_segments = min(max(n_rows // _SEGMENT_ROWS, 1), most_segments)
    if n_segments > 1:
        n_segments -= n_segments % 2
    # A segment is a multiple of 64 rows, which `quantize_block` and `find_leaves` rely on.
    grower.segment_rows = -(-n_rows // (64 * max(n_segments, n_pages))) * 64
    grower.n_segments = -(-n_rows // grower.segment_rows)
    n_threads = _FLOATING_POINT_JOBS if grower.is_floating_point else grower.team.size
    blocks_per_thread = max(-(-n_rows // (_BLOCK_ROWS * n_threads)), n_pages)
    grower.n_blocks = min(blocks_per_thread * n_threads, grower.n_segments)
    segments_per_block = -(-grower.n_segments // grower.n_blocks)
    grower.longest_block = segments_per_block * grower.segment_rows
    # Pages have whole blocks, and none may have more than its share.
    blocks_per_page = max(grower.n_blocks // n_pages, 1)
    grower.n_pages = -(-grower.n_blocks // blocks_per_page)
    grower.is_staged = grower.n_pages > 1 or grower.matrix.shard.n_workers > 1


def _allocate_rows(grower: Any, pair_type: Any) -> None:
    capacity = grower.forest.capacity
    n_outputs = grower.n_outputs
    n_threads = grower.team.size
    grower.stride = padded_rows(grower.matrix.n_rows)
    grower.subsampled = aligned((2, n_outputs, grower.stride), np.float32)
    grower.rows = aligned((2, grower.stride), np.int32, zeroed=False)
    grower.pairs = aligned((n_outputs, 2, grower.stride), pair_type, zeroed=False)
    grower.residuals = grower.pairs.view(np.int64)
    grower.expanded = aligned((n_threads, grower.longest_block), np.uint16, zeroed=False)
    grower.ranges = records(Range, grower.n_blocks * capacity)
    grower.lane_orders = _lane_orders()
    grower.magnitudes = np.zeros((grower.n_segments, n_outputs, 2))
    grower.leaf_of_row = aligned(grower.stride, np.int32)
    grower.leaf_sums = np.empty(grower.n_segments * n_outputs * capacity + 1, np.complex128)
    grower.leaf_copies = aligned((n_threads, capacity, LEAF_COPIES), np.complex128, zeroed=False)


@functools.cache
def _lane_orders() -> NDArray[np.int32]:
    """Return the permutations of eight words that list the left rows, then the right reversed.

    There is one for each mask of eight rows, and then one for each mask of four two-word pairs.
    """
    row_goes_right = (np.arange(256)[:, None] >> np.arange(8)) & 1
    pair_goes_right = row_goes_right[:16, :4].repeat(2, axis=1)
    word_goes_right = np.concatenate([row_goes_right, pair_goes_right])
    row_of_word = np.repeat([np.arange(8), np.arange(8) // 2], [256, 16], axis=0)
    sort_keys = np.where(word_goes_right, 16 - row_of_word, row_of_word)
    orders = aligned(sort_keys.shape, np.int32)
    orders[:] = np.argsort(sort_keys, axis=1, kind="stable")
    return orders


def _allocate_nodes(grower: Grower) -> None:
    capacity = grower.forest.capacity
    grower.open_nodes = records(OpenNode, capacity)
    grower.spare_nodes = records(Node, capacity)
    grower.queue = np.empty(capacity, np.int32)
    grower.tree_columns = np.empty(grower.matrix.n_columns, np.int32)
    grower.node_columns = np.empty((grower.team.size, grower.matrix.n_columns), np.int32)
    grower.n_node_columns = np.empty(grower.team.size, np.int64)
    grower.bounds = records(Bounds, capacity * grower.n_outputs)


def _allocate_histograms(grower: Any, pair_type: Any, budget_bytes: int) -> None:
    n_bins = grower.matrix.column_records["n_bins"]
    grower.histogram_size = grower.n_outputs * grower.layout.size
    grower.entry_words = np.dtype(pair_type).itemsize // 8
    affordable_slots = budget_bytes // (8 * grower.entry_words * grower.histogram_size)
    grower.n_slots = max(min(affordable_slots, 2 * grower.forest.capacity), 4)
    grower.max_batch_size = min(grower.n_slots // 4, _MAX_BATCH)
    grower.free_slots = np.empty(grower.n_slots, np.int32)
    grower.finalists = np.empty((grower.n_slots, MAX_FINALISTS), np.int32)
    grower.histograms = aligned((grower.n_slots, grower.histogram_size), pair_type, zeroed=False)
    grower.fine_size = round_up(int(n_bins.max()) + 1 + _VECTOR_LANES, 8)
    most_bins = int(n_bins.max(where=grower.layout.fields["is_coarse"], initial=0))
    grower.finalist_size = round_up(most_bins + 1, 8)
    grower.scratch_size = _SORTING_WORDS * grower.fine_size
    flag_gains_size = grower.layout.n_flag_entries + _VECTOR_LANES
    grower.flag_gains = np.empty((grower.team.size, flag_gains_size), np.float32)
    grower.scratch = aligned((grower.team.size, grower.scratch_size), np.int64)


def _allocate_jobs(grower: Any, pair_type: Any) -> None:
    n_threads = grower.team.size
    layout = grower.layout
    grower.parallelism = _JOBS_PER_THREAD * n_threads if n_threads > 1 else 1
    if grower.is_floating_point:
        grower.parallelism = _FLOATING_POINT_JOBS
    grower.min_job_rows = _MIN_JOB_ROWS
    if layout.n_listed:  # a job's rows should have more entries than its histogram
        entries_per_row = len(layout.row_entries) / max(grower.matrix.n_rows, 1) + layout.n_bundles
        grower.min_job_rows += int(layout.size / (entries_per_row + 1))
    most_listed = 2 * grower.max_batch_size
    grower.batch = np.empty(grower.max_batch_size, np.int32)
    grower.listed_nodes = np.empty(most_listed, np.int32)
    grower.row_counts = np.empty(most_listed, np.int64)
    grower.jobs = records(Job, most_listed + 2 * grower.parallelism)
    n_partials = 2 * n_threads + 2 * grower.parallelism
    grower.partial_size = grower.n_outputs * max(layout.size, MAX_FINALISTS * grower.fine_size)
    grower.partials = aligned((n_partials, grower.partial_size), pair_type)
    grower.unfinished_parts = np.zeros(n_partials, np.int64)
    if grower.is_staged:
        largest = grower.n_outputs * max(layout.size, MAX_FINALISTS * grower.finalist_size)
        stage = aligned((most_listed, largest), pair_type, zeroed=False)
        vars(grower)["stage"] = stage  # the array must outlive its address
        grower.staged_address = stage.ctypes.data
    if not grower.is_floating_point:
        grower.tables = aligned((n_threads, layout.n_bundles, TABLE_STRIDE), np.int64)
