"""LambdaMART's gradients. A row has one exponential, so a pair needs none."""

import numpy as np

from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import LANES, item, load, put, splat, store, total
from aliquot.backends._trees import Array


@helper
def _collect(work: Array, i: int, n: int) -> float:
    """Add row `i`'s pairs, which are in rows 5 to 7 of `work`, to the sums in rows 3 and 4."""
    width = work.shape[1]
    pushes = bends = sizes = splat(np.float32(0))
    for part in range(5, 8):
        store(work, part * width + n, pushes)
    for j in range(i + 1, n, LANES):
        push, bend = load(work, 5 * width + j), load(work, 6 * width + j)
        store(work, 3 * width + j, load(work, 3 * width + j) - push)
        store(work, 4 * width + j, load(work, 4 * width + j) + bend)
        pushes, bends, sizes = pushes + push, bends + bend, sizes + load(work, 7 * width + j)
    work[3, i] += total(pushes)
    work[4, i] += total(bends)
    return 2.0 * total(sizes)  # type: ignore[no-any-return]


@parallel
def lambdas(
    scores: Array,
    gains: Array,
    edges: Array,
    discounts: Array,
    top: int,
    scaled: bool,
    grad: Array,
    hess: Array,
    sums: Array,
    tasks: int,
    task: int,
) -> None:
    first, last, longest = len(sums) * task // tasks, len(sums) * (task + 1) // tasks, 0
    for query in range(first, last):
        longest = max(longest, edges[query + 1] - edges[query])
    work, order = np.zeros((9, longest + LANES), np.float32), np.empty(longest, np.int64)
    score, gain, odds, discount = work[0], work[1], work[2], work[8]
    pushes, bends, sizes = work[5], work[6], work[7]
    for rank in range(min(longest, len(discounts))):
        discount[rank] = discounts[rank]
    one, plain = np.float32(1), len(discounts) == 0
    for query in range(first, last):
        start, n = edges[query], edges[query + 1] - edges[query]
        _rank(scores[start : start + n], order)
        for i in range(n):
            score[i], gain[i] = scores[start + order[i]], gains[start + order[i]]
            odds[i] = np.exp(max(score[i] - score[0], np.float32(-80)))
            work[3, i] = work[4, i] = 0
        by_gap = scaled and score[0] != score[max(n - 1, 0)]
        slope, floor = np.float32(by_gap), np.float32(0.01 if by_gap else 1)
        sums[query] = 0
        for i in range(min(n, top)):
            own_score, own_gain, own_odds, own_discount = score[i], gain[i], odds[i], discount[i]
            for j in range(i + 1, i + 1 + -(-(n - i - 1) // LANES) * LANES):
                lead, other = own_gain - item(gain, j), item(odds, j)
                size = (
                    np.float32(lead != 0)
                    if plain
                    else abs(lead) * (own_discount - item(discount, j))
                )
                size /= slope * (own_score - item(score, j)) + floor
                share = one / (own_odds + other)
                push = (-other if lead > 0 else own_odds) * share * size
                put(pushes, j, push)
                put(bends, j, np.float32(2) * (other * share) * (own_odds * share) * size)
                put(sizes, j, abs(push))
            sums[query] += _collect(work, i, n)
        for i in range(n):
            grad[start + order[i]], hess[start + order[i]] = work[3, i], work[4, i]


@kernel
def _rank(scores: Array, order: Array) -> None:
    """List the rows by falling score, stably. In a short query, each counts those before it."""
    if len(scores) > 512:
        order[: len(scores)] = np.argsort(-scores, kind="mergesort")
        return
    for i in range(len(scores)):
        own, place = scores[i], np.int32(0)
        for j in range(len(scores)):
            other = item(scores, j)
            place = np.int32(place + np.int32((other > own) | ((other == own) & (j < i))))
        order[place] = i
