"""Leaves that are quantiles of their rows' residuals, as before XGBoost 3.4.

The residuals are listed by leaf, in the order of the rows, and each leaf's are then sorted.
"""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, int64
from aliquot._jit.tasks import run_tasks
from aliquot._jit.vectors import view_scalar
from aliquot._trees.addressing import first_row_of, range_of, segments_of
from aliquot._trees.jobs import run_blocks
from aliquot._trees.sorting import radix_sort, sort_key, value_of, weight_of
from aliquot._trees.state import Grower


def fit_quantiles(grower: Grower, task: int, thread: int) -> None:
    """Replace the values of the tree's leaves. `grower.ranges` is reused for the residuals."""
    run_blocks(grower, grower.steps.count_residuals, False)
    position = 0
    for node_id in range(grower.n_nodes):
        for block in range(grower.n_blocks):
            listed = range_of(grower, node_id, block)
            position += listed.stop
            listed.start = position - listed.stop
    for output in range(grower.n_outputs):
        grower.residual_output = output
        run_blocks(grower, grower.steps.list_residuals, False)
        run_tasks(grower.team, grower.steps.find_quantile, address_of(grower), grower.n_nodes)


def count_residuals(grower: Grower, block: int, thread: int) -> None:
    """Count a block's rows in each leaf. Those that `subsample` has left out have no hessian."""
    for node_id in range(grower.n_nodes):
        range_of(grower, node_id, block).stop = 0
    first, last = segments_of(grower, block)
    for row in range(first_row_of(grower, first), first_row_of(grower, last)):
        range_of(grower, grower.leaf_of_row[row], block).stop += grower.hess[row] != 0


def list_residuals(grower: Grower, block: int, thread: int) -> None:
    """List a block's residuals by leaf, each with its weight."""
    gradients = grower.gradients
    for node_id in range(grower.n_nodes):
        listed = range_of(grower, node_id, block)
        listed.stop = listed.start
    output = grower.first_output + grower.residual_output
    labels = gradients.labels + output % gradients.n_targets * grower.matrix.n_rows
    margins = gradients.first_margins + output * grower.stride
    weights = gradients.row_weights
    first, last = segments_of(grower, block)
    for row in range(first_row_of(grower, first), first_row_of(grower, last)):
        if grower.hess[row] != 0:
            listed = range_of(grower, grower.leaf_of_row[row], block)
            weight = weights[row] if address_of(weights) else np.float32(1)
            residual = labels[row] - margins[row]
            grower.residuals[listed.stop] = sort_key(residual, view_scalar(weight, np.int32))
            listed.stop += 1


def find_quantile(grower: Grower, node_id: int, thread: int) -> None:
    """Set the value of one leaf, if it has rows."""
    start = range_of(grower, node_id, 0).start
    count = int64(range_of(grower, node_id, grower.n_blocks - 1).stop - start)
    if count == 0:
        return
    keys = radix_sort(grower.residuals + start, grower.residuals + (grower.stride + start), count)
    alpha = grower.gradients.quantiles[grower.first_output + grower.residual_output]
    if address_of(grower.gradients.row_weights):
        quantile = _weighted_quantile(keys, count, alpha)
    else:
        quantile = _interpolated_quantile(keys, count, alpha)
    at = node_id * grower.n_outputs + grower.residual_output
    grower.values[at] = quantile * grower.params.learning_rate


@helper
def _interpolated_quantile(keys: Any, count: int, alpha: Any) -> Any:
    """Return a quantile of sorted keys, interpolated between the two nearest values."""
    position = min(max(np.float64(alpha) * (count + 1) - 1, 0.0), count - 1.0)
    below = value_of(keys[int(position)])
    above = value_of(keys[min(int(position) + 1, count - 1)])
    return np.float32(below + (position - int(position)) * (above - below))


@helper
def _weighted_quantile(keys: Any, count: int, alpha: Any) -> Any:
    """Return the first value of sorted keys at which the weight so far reaches `alpha` of all."""
    total_weight = 0.0
    for i in range(count):
        total_weight += weight_of(keys[i])
    threshold = np.float32(total_weight * alpha)
    index = 0
    weight_so_far = np.float64(weight_of(keys[0]))
    while weight_so_far < threshold and index < count - 1:
        index += 1
        weight_so_far += weight_of(keys[index])
    return value_of(keys[index])
