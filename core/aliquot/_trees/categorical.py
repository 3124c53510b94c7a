"""The search for a split on a categorical column, with XGBoost's candidates in XGBoost's order."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear, int64, pointer_to, zero_of
from aliquot._trees.constraints import direction_of
from aliquot._trees.gain import (
    NO_MISSING,
    Parent,
    Splits,
    first_place,
    improves,
    is_side_heavier,
    parent_of,
    score_splits,
    set_middles,
    sums_in,
)
from aliquot._trees.places import partial_sums
from aliquot._trees.sorting import argsort
from aliquot._trees.state import Grower
from aliquot._trees.weights import leaf_weight


class SortingRoom(NamedTuple):
    """A thread's scratch space, with an entry for each code. Gains later overwrite its start."""

    weights: Any
    """The weights that are not 0."""
    weighty_codes: Any
    ranks: Any
    """The places of `weights`, from the least up."""
    weightless_codes: Any
    keys: Any
    """Two entries for each code, for `argsort`."""
    order: Any
    """The result: all the codes, by weight."""


@helper
def _sorting_room(grower: Grower, thread: int) -> SortingRoom:
    size = grower.fine_size
    words = grower.scratch + thread * grower.scratch_size
    halves = pointer_to(words, np.int32)
    return SortingRoom(
        pointer_to(words, np.float32),
        halves + size,
        halves + 2 * size,
        halves + 3 * size,
        words + 2 * size,
        halves + 8 * size,
    )


def split_categories(grower: Any, node_and_column: int, thread: int) -> None:
    """Record a column's best split, if it is the node's best so far."""
    number = node_and_column >> 32
    column = node_and_column & 0xFFFFFFFF
    node = grower.nodes[number]
    parent = parent_of(grower, number, thread)
    start = grower.layout.fields[column].start
    n_categories = grower.matrix.columns[column].n_bins
    room = _sorting_room(grower, thread)
    order = room.order
    direction = direction_of(grower, column)
    is_one_hot = n_categories < grower.params.max_cat_to_onehot
    if is_one_hot:
        n_splits = n_categories * (1 + grower.matrix.columns[column].has_missing)
    else:
        _sort_categories(grower, parent, start, n_categories, room)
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
                for place in range(n_splits // 2, n_splits):
                    sides[place] = histogram[0] - sides[place]
    splits = Splits(all_sides, n_splits, n_splits, int64(NO_MISSING), -direction)
    gain = score_splits(grower, parent, splits)
    if not improves(node, gain, column):
        return

    place = first_place(parent.gains, gain)
    is_left_side = not (is_one_hot or direction) and place >= n_splits // 2
    is_heavier = is_side_heavier(parent, splits, place)
    grower.open_nodes[number].is_left_heavier = is_heavier == is_left_side
    if direction:
        set_middles(grower, parent, splits, place)
    node.gain = gain
    node.column = column
    node.is_categorical = True
    node.is_scattered = not is_one_hot
    goes_right = grower.code_sets + number * grower.forest.set_words
    clear(goes_right, grower.forest.set_words)
    if is_one_hot:
        splits_per_category = n_splits // n_categories
        node.default_left = place % splits_per_category == 0
        node.first_right = node.last_right = place // splits_per_category
        _include(goes_right, node.first_right)
    else:
        node.default_left = place < n_splits // 2
        n_right = place + 1 if node.default_left else n_categories - 1 - (place - n_splits // 2)
        for rank in range(n_right):
            _include(goes_right, order[rank])
    if not node.default_left:
        _include(goes_right, n_categories)


@helper
def _list_one_hot_sides(total: Any, sums: Any, count: int, n_splits: int, sides: Any) -> None:
    """List each category alone, and if there are twice as many splits, then with missing values."""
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
    grower: Grower, parent: Parent, start: int, count: int, room: SortingRoom
) -> None:
    """List the codes by their weights, stably. Most are absent from a deep node, and weigh 0.

    The weights of several outputs are projected on their parent's.
    """
    for output in range(grower.n_outputs):
        histogram = parent.totals + output * grower.layout.size
        factor = _sorting_weight(grower, histogram[0]) if grower.n_outputs > 1 else np.float32(1)
        for code in range(count):
            weight = factor * _sorting_weight(grower, histogram[start + code])
            room.weights[code] = room.weights[code] + weight if output else weight
    n_weighty = n_weightless = n_negative = 0
    for code in range(count):
        weight = room.weights[code]
        room.weights[n_weighty] = weight
        room.weighty_codes[n_weighty] = code
        room.weightless_codes[n_weightless] = code
        n_weighty += weight != 0
        n_weightless += weight == 0
        n_negative += weight < 0
    argsort(room.weights, n_weighty, room.ranks, room.keys)
    for rank in range(n_weighty):
        place = rank + n_weightless * (rank >= n_negative)
        room.order[place] = room.weighty_codes[room.ranks[rank]]
    for place in range(n_weightless):
        room.order[n_negative + place] = room.weightless_codes[place]


@helper
def _sorting_weight(grower: Grower, pair: Any) -> Any:
    grad, hess = sums_in(grower, pair)
    if grower.params.sorts_by_leaf_weight:
        weight = leaf_weight(grower.params, grad, hess)
    else:
        weight = -grad / hess
    counts = (hess > 0) & (hess >= grower.params.min_root_or_category_hessian)
    return np.float32(weight if counts else 0.0)


@helper
def _include(code_set: Any, code: int) -> None:
    code_set[code >> 6] |= 1 << (code & 63)
