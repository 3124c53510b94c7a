"""The gradients of the ranking objectives, sixteen pairs of rows at a time.

With `topk` pairs, each of a query's first rows is paired with every row ranked below it. With
`mean` pairs, each row is paired with random rows of other labels. A row has one exponential, so a
pair needs none.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, local_array, pointer_to
from aliquot._jit.vectors import (
    LANES,
    absolute,
    counting,
    gather,
    load,
    splat,
    store,
    total,
    where,
)
from aliquot._trees.draws import random_bits
from aliquot._trees.functions import ONE, TWO, ZERO, at_least, exp, log_lanes
from aliquot._trees.objectives.ranking import QUERY_ARRAYS, Measure, RankingObjective
from aliquot._trees.ranking import rank_query
from aliquot._trees.sorting import argsort

_MIN_GAP = np.float32(0.01)
_MIN_LOG_ODDS = np.float32(-80)
_MIN_BIAS = 1e-16


class Rows(NamedTuple):
    """What a pair needs of its rows: as arrays in the order of their scores, or as vectors."""

    scores: Any
    gains: Any
    odds: Any
    discounts: Any
    """Swapping two rows changes the measure by the difference of these, times that of the gains."""
    surcharges: Any
    """For MAP, these are added to the discounts if the worse row is ranked higher."""
    better_factors: Any
    """The inverse of the position's bias, if the row is the better. It is 0 if there is none."""
    worse_factors: Any


class Sums(NamedTuple):
    """What pairs add to their rows: as arrays in the order of their scores, or as vectors."""

    grad: Any
    hess: Any
    better_losses: Any
    worse_losses: Any


def lambdarank(objective: RankingObjective, task: int, thread: int) -> None:
    """Write the gradients of a task's queries."""
    queries = objective.queries
    rows, sums, drawing_scratch = _arrays_of(objective, thread)
    for query in range(queries.task_starts[task], queries.task_starts[task + 1]):
        start = queries.starts[query]
        count = queries.starts[query + 1] - start
        if count == 0:
            continue
        order = rank_query(queries, query, objective.margins, thread)
        _list_rows(objective, start, count, order, rows, sums)
        divides_by_gap = objective.divides_by_gap and rows.scores[0] != rows.scores[count - 1]
        if objective.n_drawn_pairs:
            _add_drawn_pairs(objective, rows, sums, start, count, divides_by_gap, drawing_scratch)
            scale = 1 / objective.n_drawn_pairs
        else:
            grad_sum = 0.0
            for rank in range(min(count, queries.top)):
                grad_sum += 2 * _add_lower_pairs(objective, rows, sums, rank, count, divides_by_gap)
            scale = math.log2(1 + grad_sum) / grad_sum if grad_sum > 0 else 1.0

        if not objective.scales_queries:
            scale = 1.0
        if address_of(objective.weights):
            scale *= objective.weights[start]
        for rank in range(count):
            objective.grad[start + order[rank]] = sums.grad[rank] * scale
            objective.hess[start + order[rank]] = sums.hess[rank] * scale
        if objective.n_positions:
            _add_position_losses(objective, task, count, order, sums)


@helper
def _add_position_losses(
    objective: RankingObjective, task: int, count: int, order: Any, sums: Sums
) -> None:
    """Add a query's losses to its task's, by the position that each row has in the data."""
    losses = objective.position_losses + task * 2 * objective.n_positions
    for rank in range(count):
        if order[rank] < objective.n_positions:
            losses[order[rank]] += sums.better_losses[rank]
            losses[objective.n_positions + order[rank]] += sums.worse_losses[rank]


@helper
def _arrays_of(objective: RankingObjective, thread: int) -> tuple[Rows, Sums, Any]:
    """Divide a thread's room among the arrays of a query. What is left is for drawing pairs."""
    size = objective.queries.longest
    scratch = objective.query_arrays + thread * QUERY_ARRAYS * size
    is_map = objective.measure == Measure.MAP.value
    rows = Rows(
        scores=scratch,
        gains=scratch + size,
        odds=scratch + 2 * size,
        discounts=scratch + 3 * size if is_map else objective.queries.discounts,
        surcharges=scratch + 4 * size,
        better_factors=scratch + 5 * size,
        worse_factors=scratch + 6 * size,
    )
    scratch = scratch + len(rows) * size
    sums = Sums(
        grad=scratch,
        hess=scratch + size,
        better_losses=scratch + 2 * size,
        worse_losses=scratch + 3 * size,
    )
    return rows, sums, scratch + len(sums) * size


@helper
def _list_rows(
    objective: RankingObjective, start: int, count: int, order: Any, rows: Rows, sums: Sums
) -> None:
    """Fill `rows` with a query's rows in the `order` of their scores, and clear `sums`."""
    for rank in range(count):
        rows.scores[rank] = objective.margins[start + order[rank]]
        rows.gains[rank] = objective.queries.gains[start + order[rank]]
    top_score = rows.scores[0]
    for rank in range(count):
        rows.odds[rank] = exp(at_least(rows.scores[rank] - top_score, _MIN_LOG_ODDS))
        sums.grad[rank] = sums.hess[rank] = ZERO
    if objective.measure == Measure.MAP.value:
        _list_precisions(rows, count)
    n_positions = objective.n_positions
    if not n_positions:
        return
    for rank in range(count):
        sums.better_losses[rank] = sums.worse_losses[rank] = ZERO
        rows.better_factors[rank] = rows.worse_factors[rank] = ZERO
        if order[rank] < n_positions:
            rows.better_factors[rank] = _inverse(objective.biases[order[rank]])
            rows.worse_factors[rank] = _inverse(objective.biases[n_positions + order[rank]])


@helper
def _inverse(bias: float) -> float:
    """Return `1 / bias`, or -1 for a bias next to 0, whose position's losses are still counted."""
    return 1 / bias if bias >= _MIN_BIAS else -1.0


@helper
def _list_precisions(rows: Rows, count: int) -> None:
    """Write the terms whose differences are a swap's change in average precision."""
    n_relevant = 0.0
    for rank in range(count):
        n_relevant += rows.gains[rank]
    share = 1 / max(n_relevant, 1.0)
    n_above = inverse_ranks = 0.0
    for rank in range(count):
        rows.discounts[rank] = (n_above / (rank + 1) - inverse_ranks) * share
        rows.surcharges[rank] = share / (rank + 1)
        n_above += rows.gains[rank]
        inverse_ranks += rows.gains[rank] / (rank + 1)


@helper
def _splat_row(rows: Rows, rank: int) -> Rows:
    return Rows(
        splat(rows.scores[rank]),
        splat(rows.gains[rank]),
        splat(rows.odds[rank]),
        splat(rows.discounts[rank]),
        splat(rows.surcharges[rank]),
        splat(rows.better_factors[rank]),
        splat(rows.worse_factors[rank]),
    )


@helper
def _load_rows(rows: Rows, at: int) -> Rows:
    return Rows(
        load(rows.scores, at),
        load(rows.gains, at),
        load(rows.odds, at),
        load(rows.discounts, at),
        load(rows.surcharges, at),
        load(rows.better_factors, at),
        load(rows.worse_factors, at),
    )


@helper
def _gather_rows(rows: Rows, ranks: Any, at: int) -> Rows:
    return Rows(
        gather(rows.scores, ranks, at),
        gather(rows.gains, ranks, at),
        gather(rows.odds, ranks, at),
        gather(rows.discounts, ranks, at),
        gather(rows.surcharges, ranks, at),
        gather(rows.better_factors, ranks, at),
        gather(rows.worse_factors, ranks, at),
    )


@helper
def _pair_terms(
    objective: RankingObjective, upper: Rows, lower: Rows, are_pairs: int, divides_by_gap: bool
) -> tuple[Sums, Sums]:
    """Return what sixteen pairs add to the rows that are ranked higher, and to the others."""
    zero = splat(ZERO)
    one = splat(ONE)
    lead = upper.gains - lower.gains
    is_reversed = lead <= zero
    change = upper.discounts - lower.discounts
    if objective.measure == Measure.MAP.value:
        change += where(is_reversed, upper.surcharges - lower.surcharges, zero)
    delta_metric = one if objective.measure == Measure.PAIRWISE.value else absolute(lead * change)
    if divides_by_gap:
        delta_metric /= upper.scores - lower.scores + splat(_MIN_GAP)
    are_pairs &= ~(lead == zero)
    inverse = one / (upper.odds + lower.odds)
    worse_odds = where(is_reversed, upper.odds, lower.odds)

    as_better = as_worse = zero
    if objective.n_positions:
        better = where(is_reversed, lower.better_factors, upper.better_factors)
        worse = where(is_reversed, upper.worse_factors, lower.worse_factors)
        are_tracked = are_pairs & ~(better == zero) & ~(worse == zero)
        loss = log_lanes((upper.odds + lower.odds) / worse_odds) * delta_metric
        as_better = where(are_tracked & (zero <= worse), loss * worse, zero)
        as_worse = where(are_tracked & (zero <= better), loss * better, zero)
        delta_metric *= where((better <= zero) | (worse <= zero), one, better * worse)

    signed_odds = where(is_reversed, worse_odds, zero - worse_odds)
    pair_grad = where(are_pairs, signed_odds * inverse * delta_metric, zero)
    pair_hess = splat(TWO) * (lower.odds * inverse) * (upper.odds * inverse) * delta_metric
    pair_hess = where(are_pairs, pair_hess, zero)
    to_upper = Sums(
        grad=pair_grad,
        hess=pair_hess,
        better_losses=where(is_reversed, zero, as_better),
        worse_losses=where(is_reversed, as_worse, zero),
    )
    to_lower = Sums(
        grad=zero - pair_grad,
        hess=pair_hess,
        better_losses=where(is_reversed, as_better, zero),
        worse_losses=where(is_reversed, zero, as_worse),
    )
    return to_upper, to_lower


@helper
def _lanes_below(at: int, count: int) -> Any:
    """Return a mask of the lanes for which `at + lane` is below `count`."""
    return counting(np.int32(at)) <= splat(np.int32(count - 1))


@helper
def _add_lower_pairs(
    objective: RankingObjective, rows: Rows, sums: Sums, rank: int, count: int, divides_by_gap: bool
) -> Any:
    """Add the pairs of one row with those below it, and sum their absolute gradients."""
    upper = _splat_row(rows, rank)
    grad = hess = better_losses = worse_losses = sizes = splat(ZERO)
    for at in range(rank + 1, count, LANES):
        lower = _load_rows(rows, at)
        are_pairs = _lanes_below(at, count)
        to_upper, to_lower = _pair_terms(objective, upper, lower, are_pairs, divides_by_gap)
        store(sums.grad, at, load(sums.grad, at) + to_lower.grad)
        store(sums.hess, at, load(sums.hess, at) + to_lower.hess)
        grad += to_upper.grad
        hess += to_upper.hess
        sizes += absolute(to_upper.grad)
        if objective.n_positions:
            store(sums.better_losses, at, load(sums.better_losses, at) + to_lower.better_losses)
            store(sums.worse_losses, at, load(sums.worse_losses, at) + to_lower.worse_losses)
            better_losses += to_upper.better_losses
            worse_losses += to_upper.worse_losses
    sums.grad[rank] += total(grad)
    sums.hess[rank] += total(hess)
    if objective.n_positions:
        sums.better_losses[rank] += total(better_losses)
        sums.worse_losses[rank] += total(worse_losses)
    return total(sizes)


@helper
def _add_drawn_pairs(
    objective: RankingObjective,
    rows: Rows,
    sums: Sums,
    start: int,
    count: int,
    divides_by_gap: bool,
    scratch: Any,
) -> None:
    """Pair each row with random ones of other labels. `scratch` has five arrays."""
    size = objective.queries.longest
    by_gain = pointer_to(scratch, np.int32)
    upper_ranks = by_gain + size
    lower_ranks = by_gain + 2 * size
    argsort(rows.gains, count, by_gain, pointer_to(upper_ranks, np.int64))
    if rows.gains[by_gain[0]] == rows.gains[by_gain[count - 1]]:
        return
    # Trees draw their seeds at positions from 0 up, so queries draw theirs at negative ones.
    seed = random_bits(objective.seed, -2 - objective.shard.first_row - start)
    for draw in range(objective.n_drawn_pairs):
        _draw_pairs(rows.gains, by_gain, count, random_bits(seed, draw), upper_ranks, lower_ranks)
        for at in range(0, count, LANES):
            upper = _gather_rows(rows, upper_ranks, at)
            lower = _gather_rows(rows, lower_ranks, at)
            are_pairs = _lanes_below(at, count)
            to_upper, to_lower = _pair_terms(objective, upper, lower, are_pairs, divides_by_gap)
            n_pairs = min(LANES, count - at)
            _scatter(objective, to_upper, upper_ranks + at, n_pairs, sums)
            _scatter(objective, to_lower, lower_ranks + at, n_pairs, sums)


@helper
def _draw_pairs(gains: Any, by_gain: Any, count: int, seed: int, upper: Any, lower: Any) -> None:
    """List one pair for each row. The rows of one label are a run of `by_gain`."""
    run_start = run_stop = 0
    for index in range(count):
        if index == run_stop:
            run_start = index
            while run_stop < count and gains[by_gain[run_stop]] == gains[by_gain[index]]:
                run_stop += 1
        run_length = run_stop - run_start
        other = (random_bits(seed, index) >> 32) * (count - run_length) >> 31
        other += run_length * (other >= run_start)
        upper[index] = min(by_gain[index], by_gain[other])
        lower[index] = max(by_gain[index], by_gain[other])
    store(upper, count, splat(np.int32(0)))
    store(lower, count, splat(np.int32(0)))


@helper
def _scatter(objective: RankingObjective, terms: Sums, ranks: Any, count: int, sums: Sums) -> None:
    _scatter_add(terms.grad, ranks, count, sums.grad)
    _scatter_add(terms.hess, ranks, count, sums.hess)
    if objective.n_positions:
        _scatter_add(terms.better_losses, ranks, count, sums.better_losses)
        _scatter_add(terms.worse_losses, ranks, count, sums.worse_losses)


@helper
def _scatter_add(vector: Any, places: Any, count: int, target: Any) -> None:
    lanes = local_array(LANES, np.float32)
    store(lanes, 0, vector)
    for lane in range(count):
        target[places[lane]] += lanes[lane]
