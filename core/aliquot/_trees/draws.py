"""A tree's random draws. Each is a hash of the tree's seed and of a position."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.vectors import convert, counting, splat
from aliquot._trees.state import Grower

# What a draw is for. Draws for different purposes are independent.
SUBSAMPLE, SAMPLE, ROUNDING, PILOT, TREE_COLUMNS, LEVEL_COLUMNS, NODE_COLUMNS = range(7)

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MIXER_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIXER_2 = np.uint64(0x94D049BB133111EB)


@helper
def random_bits(seed: int, position: int) -> int:
    """Return 63 bits, by SplitMix64 (Steele, Lea and Flood, 2014). They may seed further draws."""
    bits = np.uint64(seed) + np.uint64(position + 1) * _GOLDEN_RATIO
    bits = (bits ^ bits >> np.uint64(30)) * _MIXER_1
    bits = (bits ^ bits >> np.uint64(27)) * _MIXER_2
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(1))  # type: ignore[return-value]


@helper
def uniform(seed: int, first_row: int) -> Any:
    """Return a float32 from 0 up to 1 for each of sixteen rows, by Wellons's hash `lowbias32`."""
    bits = counting(np.int32(first_row)) ^ splat(np.int32(seed))
    bits = (bits ^ bits >> splat(np.int32(16))) * splat(np.int32(0x7FEB352D))
    bits = (bits ^ bits >> splat(np.int32(15))) * splat(np.int32(0x846CA68B - 2**32))
    return convert(bits >> splat(np.int32(8)), np.float32) * splat(np.float32(2**-24))


@helper
def pilot_row(grower: Grower, place: int, n_pilot: int) -> int:
    """Return a random row from one of `n_pilot` equal stretches. The two halves interleave."""
    stretch = place % (n_pilot // 2) * 2 + place // (n_pilot // 2)
    fraction = random_bits(random_bits(grower.seed, PILOT), stretch) >> 47
    return (((stretch << 16) + fraction) * grower.matrix.n_rows >> 16) // n_pilot


@routine
def sample_columns(columns: Any, count: int, share: Any, seed: int) -> int:
    """Move a random share of the listed columns to the front, and return how many that is."""
    if share >= 1:
        return count
    n_chosen = max(int(share * np.float32(count)), 1)
    for place in range(n_chosen):
        other = place + ((random_bits(seed, place) >> 32) * (count - place) >> 31)
        columns[place], columns[other] = columns[other], columns[place]
    return n_chosen


@helper
def columns_of_node(grower: Grower, node: int, thread: int) -> tuple[Any, int]:
    """Return a list of the columns that a node may split on, and its length."""
    params = grower.params
    count = grower.n_tree_columns
    if params.colsample_bylevel >= 1 and params.colsample_bynode >= 1:
        return grower.tree_columns, count
    columns = grower.node_columns + thread * grower.matrix.n_columns
    for place in range(count):
        columns[place] = grower.tree_columns[place]
    level_seed = random_bits(random_bits(grower.seed, LEVEL_COLUMNS), grower.open_nodes[node].depth)
    count = sample_columns(columns, count, params.colsample_bylevel, level_seed)
    node_seed = random_bits(random_bits(grower.seed, NODE_COLUMNS), node)
    return columns, sample_columns(columns, count, params.colsample_bynode, node_seed)
