"""The gradients of LambdaMART (Burges, 2010), as XGBoost has them for its `topk` pairs.

Each of a query's first rows is paired with every row ranked below it, sixteen pairs at a time. A
row has one exponential, so a pair needs none.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of
from aliquot._jit.vectors import LANES, absolute, counting, load, splat, store, total, where
from aliquot._trees.functions import ONE, TWO, ZERO, at_least, exp
from aliquot._trees.objectives import QUERY_ARRAYS, Objective
from aliquot._trees.ranking import rank_query

_MIN_GAP = np.float32(0.01)
_MIN_LOG_ODDS = np.float32(-80)


class Ranked(NamedTuple):
    """One query's rows, in the order of their scores."""

    scores: Any
    gains: Any
    odds: Any
    grad: Any
    hess: Any


def lambdarank(objective: Objective, task: int, thread: int) -> None:
    """Write the gradients of a task's queries."""
    queries = objective.queries
    size = queries.longest
    room = objective.query_arrays + thread * QUERY_ARRAYS * size
    ranked = Ranked(room, room + size, room + 2 * size, room + 3 * size, room + 4 * size)
    for query in range(queries.task_starts[task], queries.task_starts[task + 1]):
        start = queries.starts[query]
        count = queries.starts[query + 1] - start
        if count == 0:
            continue
        order = rank_query(queries, query, objective.margins, thread)
        for rank in range(count):
            ranked.scores[rank] = objective.margins[start + order[rank]]
            ranked.gains[rank] = queries.gains[start + order[rank]]
        top_score = ranked.scores[0]
        for rank in range(count):
            ranked.odds[rank] = exp(at_least(ranked.scores[rank] - top_score, _MIN_LOG_ODDS))
            ranked.grad[rank] = ranked.hess[rank] = ZERO

        divides_by_gap = objective.divides_by_gap and top_score != ranked.scores[count - 1]
        pushed = 0.0
        for rank in range(min(count, queries.top)):
            pushed += 2 * _add_pairs(objective, ranked, rank, count, divides_by_gap)

        scale = math.log2(1 + pushed) / pushed if objective.scales_queries and pushed > 0 else 1.0
        if address_of(objective.weights):
            scale *= objective.weights[start]
        for rank in range(count):
            objective.grad[start + order[rank]] = ranked.grad[rank] * scale
            objective.hess[start + order[rank]] = ranked.hess[rank] * scale


@helper
def _add_pairs(
    objective: Objective, ranked: Ranked, rank: int, count: int, divides_by_gap: bool
) -> Any:
    """Add the pairs of one row with those below it, and return the sum of their absolute pushes."""
    zero = splat(ZERO)
    discounts = objective.queries.discounts
    odds = splat(ranked.odds[rank])
    pushes = bends = sizes = zero
    for at in range(rank + 1, count, LANES):
        lead = splat(ranked.gains[rank]) - load(ranked.gains, at)
        if objective.is_ndcg:
            stake = absolute(lead) * (splat(discounts[rank]) - load(discounts, at))
        else:
            stake = where(absolute(lead) <= zero, zero, splat(ONE))
        if divides_by_gap:
            stake /= splat(ranked.scores[rank]) - load(ranked.scores, at) + splat(_MIN_GAP)
        other_odds = load(ranked.odds, at)
        inverse = splat(ONE) / (odds + other_odds)
        push = where(lead <= zero, odds, zero - other_odds) * inverse * stake
        bend = splat(TWO) * (other_odds * inverse) * (odds * inverse) * stake
        is_row = counting(np.int32(at)) <= splat(np.int32(count - 1))
        push = where(is_row, push, zero)
        bend = where(is_row, bend, zero)
        store(ranked.grad, at, load(ranked.grad, at) - push)
        store(ranked.hess, at, load(ranked.hess, at) + bend)
        pushes += push
        bends += bend
        sizes += absolute(push)
    ranked.grad[rank] += total(pushes)
    ranked.hess[rank] += total(bends)
    return total(sizes)
