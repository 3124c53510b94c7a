"""The search for a split on a categorical column, with XGBoost's candidates in XGBoost's order."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear, int64, pointer_to, zero_of
from aliquot._trees.addressing import partial_sums
from aliquot._trees.constraints import direction_of
from aliquot._trees.gain import (
    NO_MISSING,
    Parent,
    Splits,
    beats_best_split,
    index_of_best,
    is_side_heavier,
    parent_of,
    score_splits,
    set_middles,
    unpack_sums,
)
from aliquot._trees.sorting import argsort
from aliquot._trees.state import Grower
from aliquot._trees.weights import leaf_weight


class SortingScratch(NamedTuple):
    """A thread's scratch space, with an entry for each code. Gains later overwrite its start."""

    weights: Any
    """The weights that are not 0."""
    nonzero_codes: Any
    """The code of each of `weights`."""
    ranks: Any
    """The indices of `weights`, from the least weight up."""
    zero_codes: Any
    """The codes whose weight is 0."""
    keys: Any
    """Two entries for each code, for `argsort`."""
    order: Any
    """The result: all the codes, by weight."""


@helper
def _sorting_scratch(grower: Grower, thread: int) -> SortingScratch:
    size = grower.fine_size
    words = grower.scratch + thread * grower.scratch_size
    halves = pointer_to(words, np.int32)
    return SortingScratch(
        weights=pointer_to(words, np.float32),
        nonzero_codes=halves + size,
        ranks=halves + 2 * size,
        zero_codes=halves + 3 * size,
        keys=words + 2 * size,
        order=halves + 8 * size,
    )


def split_categories(grower: Any, node_and_column: int, thread: int) -> None:
    """Record a column's best split, if it is the node's best so far.

    The task's high 32 bits are the node, and its low ones the column. With few categories, each is
    tried against all the rest. With more, they are sorted by weight, and a split takes some from
    either end of that order.
    """
    node_id = node_and_column >> 32
    column = node_and_column & 0xFFFFFFFF
    node = grower.nodes[node_id]
    parent = parent_of(grower, node_id, thread)
    start = grower.layout.fields[column].start
    n_categories = grower.matrix.columns[column].n_bins
    scratch = _sorting_scratch(grower, thread)
    order = scratch.order
    direction = direction_of(grower, column)
    is_one_hot = n_categories < grower.params.max_cat_to_onehot
    if is_one_hot:
        n_splits = n_categories * (1 + grower.matrix.columns[column].has_missing)
    else:
        _sort_categories(grower, parent, start, n_categories, scratch)
        n_splits = 2 * (min(grower.params.max_cat_threshold, n_categories) - 1)

    all_sides = partial_sums(grower, thread)
    for output in range(grower.n_outputs):
        histogram = parent.totals + output * grower.layout.size
        sides = all_sides + output * n_splits
        if is_one_hot:
            _list_one_hot_sides(histogram[0], histogram + start, n_categories, n_splits, sides)
        else:
            _list_sorted_sides(histogram + start, order, n_categories, n_splits // 2, sides)
            if direction:  # the left sides become right ones, so that all have one direction
                for index in range(n_splits // 2, n_splits):
                    sides[index] = histogram[0] - sides[index]
    splits = Splits(all_sides, n_splits, n_splits, int64(NO_MISSING), -direction)
    gain = score_splits(grower, parent, splits)
    if not beats_best_split(node, gain, column):
        return

    index = index_of_best(parent.gains, gain)
    is_left_side = not (is_one_hot or direction) and index >= n_splits // 2
    is_heavier = is_side_heavier(parent, splits, index)
    grower.open_nodes[node_id].is_left_heavier = is_heavier == is_left_side
    if direction:
        set_middles(grower, parent, splits, index)
    node.gain = gain
    node.column = column
    node.is_categorical = True
    node.is_scattered = not is_one_hot
    _set_right_categories(grower, node_id, order, n_categories, n_splits, index)


@helper
def _set_right_categories(
    grower: Grower, node_id: int, order: Any, n_categories: int, n_splits: int, index: int
) -> None:
    """Set the codes that a node sends right, given which of its listed splits was the best."""
    node = grower.nodes[node_id]
    goes_right = grower.code_sets + node_id * grower.forest.set_words
    clear(goes_right, grower.forest.set_words)
    if not node.is_scattered:
        splits_per_category = n_splits // n_categories
        node.default_left = index % splits_per_category == 0
        node.first_right = node.last_right = index // splits_per_category
        _include(goes_right, node.first_right)
    else:
        node.default_left = index < n_splits // 2
        n_right = index + 1 if node.default_left else n_categories - 1 - (index - n_splits // 2)
        for rank in range(n_right):
            _include(goes_right, order[rank])
    if not node.default_left:
        _include(goes_right, n_categories)


@helper
def _list_one_hot_sides(total: Any, sums: Any, count: int, n_splits: int, sides: Any) -> None:
    """List the sum of each category. With two splits for each, the second adds missing values."""
    missing = total
    for code in range(count):
        missing -= sums[code]
    step = n_splits // count
    for code in range(count):
        sides[step * code + step - 1] = sums[code] + missing
        sides[step * code] = sums[code]


@helper
def _list_sorted_sides(sums: Any, order: Any, count: int, most: int, sides: Any) -> None:
    """List the sums of the first 1 to `most` categories in `order`, and then those of the last."""
    first = last = zero_of(sums)
    for i in range(most):
        first += sums[order[i]]
        last += sums[order[count - 1 - i]]
        sides[i] = first
        sides[most + i] = last


@helper
def _sort_categories(
    grower: Grower, parent: Parent, start: int, count: int, scratch: SortingScratch
) -> None:
    """List the codes by their weights, stably. Most are absent from a deep node, and weigh 0.

    The weights of several outputs are projected on their parent's.
    """
    for output in range(grower.n_outputs):
        histogram = parent.totals + output * grower.layout.size
        factor = _sorting_weight(grower, histogram[0]) if grower.n_outputs > 1 else np.float32(1)
        for code in range(count):
            weight = factor * _sorting_weight(grower, histogram[start + code])
            scratch.weights[code] = scratch.weights[code] + weight if output else weight
    n_nonzero = n_zero = n_negative = 0
    for code in range(count):
        weight = scratch.weights[code]
        scratch.weights[n_nonzero] = weight
        scratch.nonzero_codes[n_nonzero] = code
        scratch.zero_codes[n_zero] = code
        n_nonzero += weight != 0
        n_zero += weight == 0
        n_negative += weight < 0
    argsort(scratch.weights, n_nonzero, scratch.ranks, scratch.keys)
    for rank in range(n_nonzero):
        index = rank + n_zero * (rank >= n_negative)
        scratch.order[index] = scratch.nonzero_codes[scratch.ranks[rank]]
    for index in range(n_zero):
        scratch.order[n_negative + index] = scratch.zero_codes[index]


@helper
def _sorting_weight(grower: Grower, pair: Any) -> Any:
    """Return the weight by which XGBoost sorts a category that has these sums."""
    grad, hess = unpack_sums(grower, pair)
    if grower.params.sorts_by_leaf_weight:
        weight = leaf_weight(grower.params, grad, hess)
    else:
        weight = -grad / hess
    is_counted = (hess > 0) & (hess >= grower.params.min_root_or_category_hessian)
    return np.float32(weight if is_counted else 0.0)


@helper
def _include(code_set: Any, code: int) -> None:
    """Set a code's bit in a set of codes."""
    code_set[code >> 6] |= 1 << (code & 63)
