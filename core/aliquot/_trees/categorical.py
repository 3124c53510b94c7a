"""The search for a split on a categorical column, with XGBoost's candidates in XGBoost's order."""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear, pointer_to, zero_of
from aliquot._trees.gain import first_place, improves, leaf_weight, parent_of, score_splits
from aliquot._trees.pairs import unpack
from aliquot._trees.places import histogram_of, partial_sums
from aliquot._trees.sorting import argsort
from aliquot._trees.state import Grower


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
    sums = histogram_of(grower, number) + grower.layout.fields[column].start
    n_categories = grower.matrix.columns[column].n_bins
    room = _sorting_room(grower, thread)
    order = room.order
    sides = partial_sums(grower, thread)

    is_one_hot = n_categories < grower.params.max_cat_to_onehot
    if is_one_hot:
        n_splits = n_categories
        if grower.matrix.columns[column].has_missing:
            n_splits = _list_one_hot_sides(parent.total, sums, n_categories, sides)
        else:
            sides = sums
    else:
        _sort_categories(grower, sums, n_categories, room)
        n_splits = 2 * (min(grower.params.max_cat_threshold, n_categories) - 1)
        _list_sorted_sides(sums, order, n_categories, n_splits // 2, sides)
    gain = score_splits(zero_of(sides), sides, n_splits, parent, grower)
    if gain <= 0 or not improves(node, gain, column):
        return

    place = first_place(parent.gains, gain)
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
def _list_one_hot_sides(total: Any, sums: Any, count: int, sides: Any) -> int:
    """List each category alone, and then with the missing values."""
    missing = total
    for code in range(count):
        missing -= sums[code]
    for code in range(count):
        sides[2 * code] = sums[code]
        sides[2 * code + 1] = sums[code] + missing
    return 2 * count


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
def _sort_categories(grower: Grower, sums: Any, count: int, room: SortingRoom) -> None:
    """List the codes by their weights, stably. Most are absent from a deep node, and weigh 0."""
    n_weighty = n_weightless = n_negative = 0
    for code in range(count):
        weight = _sorting_weight(grower, sums[code])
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
    grad, hess = unpack(pair)
    grad *= grower.grad_unit
    hess *= grower.hess_unit
    if grower.params.sorts_by_leaf_weight:
        weight = leaf_weight(grower.params, grad, hess)
    else:
        weight = -grad / hess
    counts = (hess > 0) & (hess >= grower.params.min_weighed_hessian)
    return np.float32(weight if counts else 0.0)


@helper
def _include(code_set: Any, code: int) -> None:
    code_set[code >> 6] |= 1 << (code & 63)
