"""XGBoost's `subsample`: the rows that a tree is grown on, its leaves included."""

import math
from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import clear, local_array
from aliquot._jit.vectors import LANES, fma, load, minimum, splat, sqrt, store, total, where
from aliquot._trees.draws import SUBSAMPLE, pilot_row, random_bits, uniform
from aliquot._trees.exchange import allreduce
from aliquot._trees.state import Grower

_PILOT_ROWS = 4096
_HESSIAN_WEIGHT = np.float32(0.1)  # XGBoost's lambda for minimal variance sampling
_BISECTIONS = 16


def plan_subsample(grower: Grower, task: int, thread: int) -> None:
    """For `gradient_based`, find the scale at which the mean probability is `subsample`."""
    sizes = local_array(_PILOT_ROWS, np.float32)
    clear(sizes, _PILOT_ROWS)
    for index in range(_PILOT_ROWS):
        row = pilot_row(grower, index, _PILOT_ROWS)
        if row >= 0:
            sizes[index] = _first_lane(_gradient_sizes(grower, row))
    # Each float32 is 0 on all workers but one, so two of them can be added as an int64.
    allreduce(grower.matrix.shard, sizes, _PILOT_ROWS // 2, False)
    size_sum = 1e-30
    for index in range(_PILOT_ROWS):
        size_sum += sizes[index]
    wanted_rows = grower.params.subsample * _PILOT_ROWS
    low = math.log2(wanted_rows / size_sum)  # this is the answer if no probability reaches 1
    high = min(low + 32, 126.0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        drawn = splat(np.float32(0))
        for index in range(0, _PILOT_ROWS, LANES):
            relative = load(sizes, index) * splat(np.float32(math.exp2(middle)))
            drawn += minimum(relative, splat(np.float32(1)))
        if total(drawn) <= wanted_rows:
            low = middle
        else:
            high = middle
    grower.subsample_scale = math.exp2(low)


@helper
def _first_lane(vector: Any) -> Any:
    return total(where(1, vector, splat(np.float32(0))))


@helper
def _gradient_sizes(grower: Grower, row: int) -> Any:
    """Return the size of the gradients of sixteen rows, over the tree's outputs."""
    squares = splat(np.float32(0))
    for output in range(grower.first_output, grower.first_output + grower.n_outputs):
        grad = load(grower.gradients.grad, output * grower.stride + row)
        hess = load(grower.gradients.hess, output * grower.stride + row)
        squares += fma(hess * hess, splat(_HESSIAN_WEIGHT), grad * grad)
    return sqrt(squares)


@helper
def draw_subsample(grower: Grower, start: int, stop: int) -> None:
    """Copy some rows' gradients for the tree, with 0 for the rows that are left out."""
    seed = random_bits(grower.seed, SUBSAMPLE)
    zero = splat(np.float32(0))
    one = splat(np.float32(1))
    grad = grower.gradients.grad + grower.first_output * grower.stride
    hess = grower.gradients.hess + grower.first_output * grower.stride
    for row in range(start, stop, LANES):
        probability = splat(grower.params.subsample)
        factor = one
        if grower.params.is_gradient_based:
            probability = minimum(_gradient_sizes(grower, row) * splat(grower.subsample_scale), one)
            factor = one / probability
        factor = where(probability <= uniform(grower, seed, row), zero, factor)
        for output in range(grower.n_outputs):
            at = output * grower.stride + row
            store(grower.grad, at, load(grad, at) * factor)
            store(grower.hess, at, load(hess, at) * factor)
