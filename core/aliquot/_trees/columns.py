"""Choosing the columns that a tree may split on, and those that each of its nodes may."""

import math
from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of
from aliquot._trees.constraints import keep_interacting
from aliquot._trees.draws import LEVEL_COLUMNS, NODE_COLUMNS, TREE_COLUMNS, random_bits
from aliquot._trees.sorting import radix_sort, sort_key
from aliquot._trees.state import Grower

_LEAST_WEIGHT = 1e-6  # as in XGBoost, a column of weight 0 is drawn if there are too few others


def choose_tree_columns(grower: Grower, task: int, thread: int) -> None:
    """List the columns that the tree may split on."""
    count = grower.matrix.n_columns
    for column in range(count):
        grower.tree_columns[column] = column
    seed = random_bits(grower.seed, TREE_COLUMNS)
    share = grower.params.colsample_bytree
    grower.n_tree_columns = _sample_columns(grower, grower.tree_columns, count, share, seed, thread)


def choose_node_columns(grower: Grower, node_id: int, thread: int) -> None:
    """List the columns that a node may split on, in the thread's own list."""
    params = grower.params
    count = grower.n_tree_columns
    columns = grower.node_columns + thread * grower.matrix.n_columns
    for index in range(count):
        columns[index] = grower.tree_columns[index]
    seed = random_bits(random_bits(grower.seed, LEVEL_COLUMNS), grower.open_nodes[node_id].depth)
    count = _sample_columns(grower, columns, count, params.colsample_bylevel, seed, thread)
    seed = random_bits(random_bits(grower.seed, NODE_COLUMNS), node_id)
    count = _sample_columns(grower, columns, count, params.colsample_bynode, seed, thread)
    if params.interaction_words and node_id > 0:
        count = keep_interacting(grower, node_id, columns, count, thread)
    grower.n_node_columns[thread] = count


@routine
def _sample_columns(
    grower: Grower, columns: Any, count: int, share: Any, seed: int, thread: int
) -> int:
    """Move a random share of the listed columns to the front, and return their count."""
    if share >= 1:
        return count
    n_chosen = max(int(share * np.float32(count)), 1)
    if address_of(grower.params.feature_weights):
        _order_by_weight(grower, columns, count, seed, thread)
        return n_chosen
    for index in range(n_chosen):  # these are the first steps of a Fisher-Yates shuffle
        other = index + ((random_bits(seed, index) >> 32) * (count - index) >> 31)
        columns[index], columns[other] = columns[other], columns[index]
    return n_chosen


@helper
def _order_by_weight(grower: Grower, columns: Any, count: int, seed: int, thread: int) -> None:
    """Sort the columns by exponential waiting times, whose rates are the columns' weights.

    The first columns are then a sample without replacement (Efraimidis and Spirakis, 2006).
    """
    keys = grower.column_scratch + thread * grower.column_scratch_size
    for index in range(count):
        weight = max(grower.params.feature_weights[columns[index]], _LEAST_WEIGHT)
        wait = -math.log((random_bits(seed, index) + 1.0) * 2.0**-63) / weight
        keys[index] = sort_key(np.float32(wait), columns[index])
    keys = radix_sort(keys, keys + count, count)
    for index in range(count):
        columns[index] = np.int32(keys[index])
