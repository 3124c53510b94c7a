"""Leaves that are quantiles of their rows' residuals, as before XGBoost 3.4.

The residuals are dealt by leaf, in the order of the rows, and each leaf's are then sorted.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, int64
from aliquot._jit.tasks import run_tasks
from aliquot._jit.vectors import view_scalar
from aliquot._trees.jobs import run_blocks
from aliquot._trees.places import first_row_of, range_of, segments_of
from aliquot._trees.sorting import radix_sort, sort_key, value_of, weight_of
from aliquot._trees.state import Grower


def fit_quantiles(grower: Grower, task: int, thread: int) -> None:
    """Replace the values of the tree's leaves. The grower's ranges now list the residuals."""
    run_blocks(grower, grower.steps.count_residuals, False)
    place = 0
    for number in range(grower.n_nodes):
        for block in range(grower.n_blocks):
            listed = range_of(grower, number, block)
            place += listed.stop
            listed.start = place - listed.stop
    for output in range(grower.n_outputs):
        grower.residual_output = output
        run_blocks(grower, grower.steps.deal_residuals, False)
        run_tasks(grower.team, grower.steps.find_quantile, address_of(grower), grower.n_nodes)


def count_residuals(grower: Grower, block: int, thread: int) -> None:
    """Count a block's rows in each leaf. Those that `subsample` has left out have no hessian."""
    for number in range(grower.n_nodes):
        range_of(grower, number, block).stop = 0
    first, last = segments_of(grower, block)
    for row in range(first_row_of(grower, first), first_row_of(grower, last)):
        range_of(grower, grower.leaf_of_row[row], block).stop += grower.hess[row] != 0


def deal_residuals(grower: Grower, block: int, thread: int) -> None:
    """List a block's residuals by leaf, each with its weight."""
    gradients = grower.gradients
    for number in range(grower.n_nodes):
        listed = range_of(grower, number, block)
        listed.stop = listed.start
    output = grower.first_output + grower.residual_output
    labels = gradients.labels + output % gradients.n_targets * grower.matrix.n_rows
    margins = gradients.first_margins + output * grower.stride
    weights = gradients.row_weights
    first, last = segments_of(grower, block)
    for row in range(first_row_of(grower, first), first_row_of(grower, last)):
        if grower.hess[row] != 0:
            listed = range_of(grower, grower.leaf_of_row[row], block)
            weight = view_scalar(weights[row] if address_of(weights) else np.float32(1), np.int32)
            grower.residuals[listed.stop] = sort_key(labels[row] - margins[row], weight)
            listed.stop += 1


def find_quantile(grower: Grower, number: int, thread: int) -> None:
    """Set the value of one leaf, if it has rows."""
    start = range_of(grower, number, 0).start
    count = int64(range_of(grower, number, grower.n_blocks - 1).stop - start)
    if count == 0:
        return
    keys = radix_sort(grower.residuals + start, grower.residuals + (grower.stride + start), count)
    alpha = grower.gradients.quantiles[grower.first_output + grower.residual_output]
    if address_of(grower.gradients.row_weights):
        quantile = _weighted_quantile(keys, count, alpha)
    else:
        quantile = _interpolated_quantile(keys, count, alpha)
    at = number * grower.n_outputs + grower.residual_output
    grower.values[at] = quantile * grower.params.learning_rate


@helper
def _interpolated_quantile(keys: Any, count: int, alpha: Any) -> Any:
    place = min(max(np.float64(alpha) * (count + 1) - 1, 0.0), count - 1.0)
    below = value_of(keys[int(place)])
    above = value_of(keys[min(int(place) + 1, count - 1)])
    return np.float32(below + (place - int(place)) * (above - below))


@helper
def _weighted_quantile(keys: Any, count: int, alpha: Any) -> Any:
    total_weight = 0.0
    for i in range(count):
        total_weight += weight_of(keys[i])
    threshold = np.float32(total_weight * alpha)
    place = 0
    weight_so_far = np.float64(weight_of(keys[0]))
    while weight_so_far < threshold and place < count - 1:
        place += 1
        weight_so_far += weight_of(keys[place])
    return value_of(keys[place])
