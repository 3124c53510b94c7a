"""A tree's random draws. Each is a hash of the tree's seed and of a position."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear
from aliquot._jit.vectors import convert, counting, splat
from aliquot._trees.exchange import allreduce
from aliquot._trees.state import Grower

# Each purpose of a draw has a number, so that draws for different purposes are independent.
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
def uniform(grower: Grower, seed: int, first_row: int) -> Any:
    """Return a float32 from 0 up to 1 for each of sixteen rows, by Wellons's hash `lowbias32`."""
    bits = counting(np.int32(grower.matrix.shard.first_row + first_row)) ^ splat(np.int32(seed))
    bits = (bits ^ bits >> splat(np.int32(16))) * splat(np.int32(0x7FEB352D))
    bits = (bits ^ bits >> splat(np.int32(15))) * splat(np.int32(0x846CA68B - 2**32))
    return convert(bits >> splat(np.int32(8)), np.float32) * splat(np.float32(2**-24))


@helper
def pilot_row(grower: Grower, index: int, n_pilot: int) -> int:
    """Return a random row from one of `n_pilot` equal stretches, or -1 if another worker has it.

    The stretches of the pilot's two halves interleave, so each half covers the whole table.
    """
    shard = grower.matrix.shard
    stretch = index % (n_pilot // 2) * 2 + index // (n_pilot // 2)
    fraction = random_bits(random_bits(grower.seed, PILOT), stretch) >> 47
    position = (stretch << 16) + fraction  # in stretches, with 16 bits after the point
    row = (position * shard.n_all_rows >> 16) // n_pilot - shard.first_row
    return row if 0 <= row < shard.n_rows else -1


@helper
def read_pilot(grower: Grower, n_pilot: int, pilot: Any) -> None:
    """Write the absolute gradients of some rows, and then their hessians, summed over outputs."""
    clear(pilot, 2 * n_pilot)
    for index in range(n_pilot):
        row = pilot_row(grower, index, n_pilot)
        if row < 0:
            continue
        for output in range(grower.n_outputs):
            pilot[index] += abs(grower.grad[output * grower.stride + row])
            pilot[n_pilot + index] += abs(grower.hess[output * grower.stride + row])
    # Each float32 is 0 on all workers but one, so two of them can be added as an int64.
    allreduce(grower.matrix.shard, pilot, n_pilot, False)
