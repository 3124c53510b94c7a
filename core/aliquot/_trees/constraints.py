"""Monotone constraints, which bound each node's weight, and interaction constraints."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of
from aliquot._trees.addressing import bounds_of
from aliquot._trees.state import NO_NODE, Grower


@helper
def direction_of(grower: Grower, column: int) -> int:
    """Return a column's monotone constraint: 1 for increasing, -1 for decreasing, and else 0."""
    directions = grower.params.directions
    return int(directions[column]) if address_of(directions) else 0


@helper
def inherit_bounds(grower: Grower, node_id: int) -> None:
    """Give a node its parent's bounds. A constrained split moves one of them to its middle."""
    bounds = bounds_of(grower, node_id)
    parent = grower.nodes[node_id].parent
    if parent == NO_NODE:
        for output in range(grower.n_outputs):
            bounds[output].lower = -np.inf
            bounds[output].upper = np.inf
        return
    direction = direction_of(grower, grower.nodes[parent].column)
    side = -direction if grower.nodes[parent].left == node_id else direction
    for output in range(grower.n_outputs):
        inherited = bounds_of(grower, parent)[output]
        bounds[output].lower = inherited.middle if side > 0 else inherited.lower
        bounds[output].upper = inherited.middle if side < 0 else inherited.upper


@helper
def keep_interacting(grower: Grower, node_id: int, columns: Any, count: int, thread: int) -> int:
    """Keep those of the listed columns that a node may split on, and return their count.

    They are the columns of any set that has all the columns of the node's ancestors.
    """
    n_words = grower.params.interaction_words
    sets_of_column = grower.params.interactions
    allowed_sets = grower.column_scratch + thread * grower.column_scratch_size
    for word in range(n_words):
        allowed_sets[word] = -1
    ancestor = grower.nodes[node_id].parent
    parents_column = grower.nodes[ancestor].column
    while ancestor != NO_NODE:
        for word in range(n_words):
            allowed_sets[word] &= sets_of_column[grower.nodes[ancestor].column * n_words + word]
        ancestor = grower.nodes[ancestor].parent
    n_kept = 0
    for index in range(count):
        column = columns[index]
        shared = 0
        for word in range(n_words):
            shared |= allowed_sets[word] & sets_of_column[column * n_words + word]
        columns[n_kept] = column
        n_kept += shared != 0 or column == parents_column
    return n_kept
