"""The best split of each node: a column's candidates are listed, then scored sixteen at a time."""

from typing import Any

import numpy as np

from aliquot.backends._cpu._jit import helper
from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import (
    LANES,
    convert,
    item,
    least,
    load,
    minimum,
    put,
    splat,
    store,
    where,
)
from aliquot.backends._trees import Array, Bins, Penalties

_LOWEST = np.finfo(np.float32).min


@helper
def _leaves(pairs: Any, p: Penalties) -> tuple[Any, Any, Any]:
    """Return sixteen leaves' values and scores, and a bit for each that is heavy enough."""
    low, zero = convert(pairs, np.int32), splat(np.float32(0))
    high = convert((pairs - convert(low, np.int64)) >> splat(32), np.int32)
    grad = convert(high, np.float32) * splat(p.grad_unit)
    hess = convert(low, np.float32) * splat(p.hess_unit)
    pull = where(grad <= zero, zero - grad, grad) - splat(p.reg_alpha)
    pull, curvature = where(pull <= zero, zero, pull), hess + splat(p.reg_lambda)
    size, most = pull / curvature, splat(p.max_delta_step)
    size = where(size <= most, size, most)
    heavy = splat(max(p.min_child_weight, np.float32(1e-45))) <= hess
    return where(grad <= zero, size, zero - size), size * (pull + pull - curvature * size), heavy


@helper
def _number_sides(own: Array, size: int, whole: int, rights: Array) -> int:
    right = whole
    for code in range(size):
        right -= item(own, code)
        put(rights, code, right)
    if right == 0:
        return size
    for i in range(size - 1):
        put(rights, size + i, item(rights, size - 2 - i) - right)
    rights[2 * size - 1] = whole - right
    return 2 * size


@helper
def _first(values: Array, size: int, count: int, backwards: bool, order: Array) -> None:
    """List the `count` codes that a stable sort by value puts first, or last."""
    sign = np.float32(1 - 2 * backwards)
    values[size] = sign * np.inf  # which holds the places until they are taken
    for i in range(count):
        order[i] = size
    for i in range(size):
        code, place = size - 1 - i if backwards else i, count
        value = sign * item(values, code)
        while place > 0:
            if not value < sign * item(values, item(order, place - 1)):
                break
            place -= 1
            put(order, place + 1, item(order, place))
        put(order, place, code)  # past the end, if it is not among them


@helper
def _category_sides(
    own: Array, size: int, p: Penalties, count: int, values: Array, order: Array, rights: Array
) -> int:
    for code in range(size):
        put(rights, code, item(own, code))
    for code in range(0, size, LANES):
        value, _, heavy = _leaves(load(rights, code), p)
        store(values, code, where(heavy, value, splat(np.float32(0))))
    for side in range(2):
        _first(values, size, count, side == 1, order[side * count :])
        right = 0
        for i in range(side * count, side * count + count):
            rights[i] = right = right + own[order[i]]
    return 2 * count


@parallel
def best_splits(
    pool: Array,
    slots: Array,
    allowed: Array,
    bins: Bins,
    p: Penalties,
    sorting: Penalties,
    one_hot: int,
    most: int,
    feature: Array,
    gain: Array,
    sums: Array,
    goes_right: Array,
    node: int,
) -> None:
    capacity = 2 * goes_right.shape[1] + LANES
    rights, order = np.zeros(capacity, np.int64), np.empty(capacity, np.int64)
    losses, nothing = np.empty(capacity, np.float32), splat(np.float32(0))
    first = allowed[node].argmax()
    whole = pool[slots[node], bins.starts[first] :][: bins.sizes[first] + 1].sum()
    parent, side = _leaves(splat(whole), p)[1], goes_right[node]
    for f in range(len(bins.sizes)):
        if not allowed[node, f]:
            continue
        own, size = pool[slots[node], bins.starts[f] :], bins.sizes[f]
        if not bins.categorical[f]:
            count = _number_sides(own, size, whole, rights)
        elif size < one_hot:
            count = 2 * size
            for i in range(count):
                rights[i] = own[i // 2] + i % 2 * own[size]
        else:
            count = min(most, size) - 1
            count = _category_sides(own, size, sorting, count, losses, order, rights)

        store(rights, count, splat(0))
        lowest = nothing
        for i in range(0, count, LANES):
            _, right, right_heavy = _leaves(load(rights, i), p)
            _, left, left_heavy = _leaves(splat(whole) - load(rights, i), p)
            loss = parent - (left + right)
            loss = where(right_heavy & left_heavy & (splat(_LOWEST) <= loss), loss, nothing)
            store(losses, i, loss)
            lowest = minimum(lowest, loss)
        if -least(lowest) <= gain[node]:
            continue

        best = 0
        while losses[best] != least(lowest):
            best += 1
        feature[node], gain[node] = f, -losses[best]
        sums[node, 0], sums[node, 1] = whole - rights[best], rights[best]
        side[:] = False
        if not bins.categorical[f]:
            side[best + 1 if best < size else 2 * size - 1 - best : size] = True
            side[size] = best < size
        elif size < one_hot:
            side[best // 2], side[size] = True, best % 2 == 1
        else:
            for i in range(0 if best < count // 2 else count // 2, best + 1):
                side[order[i]] = True
