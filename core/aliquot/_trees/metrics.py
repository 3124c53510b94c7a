"""The kernels of the metrics that are means over rows or queries. Each task writes one sum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import address_of, local_array
from aliquot._jit.vectors import LANES, convert, load, splat, store, total
from aliquot._trees.evaluation import Scoring, Transform
from aliquot._trees.functions import HALF, ONE, ZERO, at_least, exp, log, sigmoid
from aliquot._trees.objectives.joint import find_largest_margins
from aliquot._trees.ranking import discounted_gain
from aliquot._trees.targets import TASK_ROWS

_MIN_PROBABILITY = np.float32(1e-16)
_PADDED_ROWS = TASK_ROWS + LANES


@routine
def predict(transform: int, margins: Any, count: int, predictions: Any) -> None:
    """Turn margins into predictions."""
    if transform == Transform.SIGMOID.value:
        for i in range(count):
            predictions[i] = sigmoid(margins[i])
    elif transform == Transform.EXP.value:
        for i in range(count):
            predictions[i] = exp(margins[i])
    else:
        for i in range(count):
            predictions[i] = margins[i]


@helper
def _weighted_sum(scoring: Scoring, start: int, count: int, losses: Any) -> Any:
    """Return the weighted sum of some rows' losses, which must have room for a vector more."""
    if address_of(scoring.weights):
        weights = scoring.weights + start
        for i in range(count):
            losses[i] *= weights[i]
    store(losses, count, splat(ZERO))
    sums = splat(0.0)
    for i in range(0, count, LANES):
        sums += convert(load(losses, i), np.float64)
    return total(sums)


def _kernel_of(formula: Callable[[Any, Any], Any]) -> Callable[[Scoring, int, int], None]:
    """Turn `formula(prediction, label)`, which returns a row's loss, into a kernel."""
    compiled = helper(formula)

    def kernel(scoring: Scoring, task: int, thread: int) -> None:
        start = task * TASK_ROWS
        count = min(TASK_ROWS, scoring.n_rows - start)
        losses = local_array(_PADDED_ROWS, np.float32)
        loss = 0.0
        for output in range(scoring.n_outputs):
            labels = scoring.labels + output * scoring.n_rows + start
            margins = scoring.margins + output * scoring.stride + start
            predict(scoring.transform, margins, count, losses)
            for i in range(count):
                losses[i] = compiled(losses[i], labels[i])
            loss += _weighted_sum(scoring, start, count, losses)
        scoring.sums[task] = loss

    return kernel


@_kernel_of
def rmse(prediction: Any, label: Any) -> Any:
    return (label - prediction) * (label - prediction)


@_kernel_of
def mae(prediction: Any, label: Any) -> Any:
    return abs(label - prediction)


@_kernel_of
def error(prediction: Any, label: Any) -> Any:
    return ONE - label if prediction > HALF else label


@_kernel_of
def logloss(prediction: Any, label: Any) -> Any:
    if_positive = log(at_least(prediction, _MIN_PROBABILITY))
    if_negative = log(at_least(ONE - prediction, _MIN_PROBABILITY))
    return -label * if_positive - (ONE - label) * if_negative


def mlogloss(scoring: Scoring, task: int, thread: int) -> None:
    """Sum the negative logarithm of the probability that softmax gives each row's class."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, scoring.n_rows - start)
    largest = local_array(TASK_ROWS, np.float32)
    totals = local_array(TASK_ROWS, np.float32)
    losses = local_array(_PADDED_ROWS, np.float32)
    find_largest_margins(scoring, start, count, largest)
    for i in range(count):
        totals[i] = ZERO
        losses[i] = scoring.margins[int(scoring.labels[start + i]) * scoring.stride + start + i]
    for output in range(scoring.n_outputs):
        margins = scoring.margins + output * scoring.stride + start
        for i in range(count):
            totals[i] += exp(margins[i] - largest[i])
    for i in range(count):
        probability = exp(losses[i] - largest[i]) / totals[i]
        losses[i] = -log(at_least(probability, _MIN_PROBABILITY))
    scoring.sums[task] = _weighted_sum(scoring, start, count, losses)


def merror(scoring: Scoring, task: int, thread: int) -> None:
    """Sum the weights of the rows whose greatest margin is not that of their class."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, scoring.n_rows - start)
    labels = scoring.labels + start
    largest = local_array(TASK_ROWS, np.float32)
    losses = local_array(_PADDED_ROWS, np.float32)
    find_largest_margins(scoring, start, count, largest)
    for output in range(scoring.n_outputs - 1, -1, -1):  # in a tie, the first class is predicted
        margins = scoring.margins + output * scoring.stride + start
        for i in range(count):
            is_wrong = ZERO if np.int32(labels[i]) == np.int32(output) else ONE
            losses[i] = is_wrong if margins[i] == largest[i] else losses[i]
    scoring.sums[task] = _weighted_sum(scoring, start, count, losses)


def ndcg(scoring: Scoring, task: int, thread: int) -> None:
    """Sum the NDCG of a task's queries. Their gains are already divided by the best DCG."""
    queries = scoring.queries
    score = 0.0
    for query in range(queries.task_starts[task], queries.task_starts[task + 1]):
        is_relevant = False
        for row in range(queries.starts[query], queries.starts[query + 1]):
            is_relevant |= queries.gains[row] > 0
        if is_relevant:
            score += discounted_gain(queries, query, scoring.margins, thread)
        else:
            score += scoring.empty_score
    scoring.sums[task] = score
