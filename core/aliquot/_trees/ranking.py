"""Ranking the rows of a query, for the objectives and for NDCG."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import routine
from aliquot._jit.pointers import pointer_to
from aliquot._trees.sorting import argsort
from aliquot._trees.targets import SORTING_WORDS, Queries


@routine
def rank_query(queries: Queries, query: int, scores: Any, thread: int) -> Any:
    """Return a list of the query's rows, counted from its first, by falling score and stably."""
    start = queries.starts[query]
    count = queries.starts[query + 1] - start
    scratch = queries.scratch + thread * SORTING_WORDS * queries.longest
    order = pointer_to(scratch, np.int32)
    negated = pointer_to(scratch, np.float32) + queries.longest
    for i in range(count):
        negated[i] = -scores[start + i]
    argsort(negated, count, order, scratch + queries.longest)
    return order


@routine
def discounted_gain(queries: Queries, query: int, scores: Any, thread: int) -> float:
    """Return the query's DCG when its rows are ranked by these scores."""
    start = queries.starts[query]
    order = rank_query(queries, query, scores, thread)
    gain = 0.0
    for rank in range(min(queries.starts[query + 1] - start, queries.top)):
        gain += np.float64(queries.gains[start + order[rank]]) * queries.discounts[rank]
    return gain


def normalize_gains(queries: Queries, task: int, thread: int) -> None:
    """Divide the gains of each of a task's queries by the best DCG that they allow."""
    for query in range(queries.task_starts[task], queries.task_starts[task + 1]):
        best = discounted_gain(queries, query, queries.gains, thread)
        for row in range(queries.starts[query], queries.starts[query + 1]):
            queries.gains[row] = queries.gains[row] / best if best > 0 else 0.0
