"""Batcher's bitonic sort (1968), in vectors. It has no branch or address that depends on the keys.

The keys are seen as a matrix of sixteen columns. Each column is sorted by exchanges between whole
rows, eight rows and so three stages at a time. Only ten stages, as the columns merge, cross lanes.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from aliquot._jit.decorators import helper
from aliquot._jit.vectors import (
    LANES,
    REGISTER_BYTES,
    element_address,
    extremes,
    instruction,
    put,
    shuffle,
    transpose_tile,
)
from aliquot.backends._base import Array

_CACHED = 4096  # keys that the L1 cache holds


def _exchanges(*partners: int) -> Any:
    """Return an instruction of stages on eight rows, in each of which row `r` meets `r ^ partner`.

    Four rows lie `step` elements apart from `low`, and the other four from `high`.
    """

    def emit(context: Any, builder: Any, signature: Any, *arguments: Any) -> Any:
        (keys, low, high, step), kind = arguments, signature.args[0]
        width = min(8 * REGISTER_BYTES // kind.dtype.bitwidth, LANES)
        vector = ir.VectorType(context.get_value_type(kind.dtype), width)
        starts = [
            builder.add(first, builder.mul(step, step.type(row)))
            for first in (low, high)
            for row in range(4)
        ]
        for lane in range(0, LANES, width):  # one register of each row, so that none is spilled
            places = (builder.add(start, step.type(lane)) for start in starts)
            addresses = [element_address(context, builder, kind, keys, at, vector) for at in places]
            rows = [builder.load(address, align=1) for address in addresses]
            for a, b in ((r, r ^ each) for each in partners for r in range(8) if r < r ^ each):
                rows[a], rows[b] = extremes(builder, rows[a], rows[b])
            for row, address in zip(rows, addresses, strict=True):
                builder.store(row, address, align=1)
        return context.get_dummy_value()

    return instruction(lambda keys, low, high, step: types.none)(emit)


def _across(size: int) -> Any:
    """Return the instruction that starts to merge columns into runs of `size`, on mirrored rows."""

    def pick(builder: Any, bit: int, pair: Sequence[Any]) -> Any:
        lanes = [lane + LANES * bool(lane & bit) for lane in range(LANES)]
        return builder.shuffle_vector(
            *pair, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes)
        )

    def partner(builder: Any, row: Any, bits: int) -> Any:
        return shuffle(builder, row, [lane ^ bits for lane in range(LANES)])

    def emit(context: Any, builder: Any, signature: Any, keys: Any, *places: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), LANES)
        addresses = [
            element_address(context, builder, signature.args[0], keys, at, vector) for at in places
        ]
        a, b = (builder.load(address, align=1) for address in addresses)
        pair = extremes(builder, a, partner(builder, b, size - 1))
        a, b = pick(builder, size // 2, pair), pick(builder, size // 2, pair[::-1])
        for row, address in zip((a, partner(builder, b, size - 1)), addresses, strict=True):
            for bit in (bit for bit in (4, 2, 1) if bit < size // 2):
                row = pick(builder, bit, extremes(builder, row, partner(builder, row, bit)))
            builder.store(row, address, align=1)
        return context.get_dummy_value()

    return instruction(lambda keys, low, high: types.none)(emit)


_sort_eight, _mirrored = _exchanges(1, 3, 1, 7, 2, 1), _exchanges(7, 2, 1)
_three, _two, _one = _exchanges(4, 2, 1), _exchanges(2, 1), _exchanges(1)
_across_2, _across_4, _across_8, _across_16 = map(_across, (2, 4, 8, 16))


@helper
def padded_length(n: int) -> int:
    length = 8 * LANES
    while length < n:
        length *= 2
    return length


@helper
def _merge(keys: Array, first: int, last: int, run: int) -> None:
    """Sort each run of so many elements in `[first, last)`, which is bitonic in every column."""
    block = min(last - first, _CACHED)
    while run > _CACHED:
        run = _three_stages(keys, first, last, run)
    for low in range(first, last, block):
        high, rest = low + block, run
        while rest >= 8 * LANES:
            rest = _three_stages(keys, low, high, rest)
        for at in range(low, high if rest == 4 * LANES else low, 8 * LANES):
            _two(keys, at, at + 4 * LANES, LANES)
        for at in range(low, high if rest == 2 * LANES else low, 8 * LANES):
            _one(keys, at, at + 4 * LANES, LANES)


@helper
def _three_stages(keys: Array, first: int, last: int, run: int) -> int:
    step = run // 8
    for start in range(first, last, run):
        for at in range(start, start + step, LANES):
            _three(keys, at, at + 4 * step, step)
    return step


@helper
def bitonic_sort(keys: Array, n: int, greatest: float) -> int:
    """Sort the first `n` keys into the second half, of `padded_length(n)`; return its offset."""
    length = padded_length(n)
    for at in range(n, length):
        put(keys, at, greatest)
    block = min(length, _CACHED)
    for last in range(block, length + 1, block):  # each merge as soon as it can be, while cached
        for at in range(last - block, last, 8 * LANES):
            _sort_eight(keys, at, at + 4 * LANES, LANES)
        run = 16 * LANES
        while last % run == 0:
            first, step = last - max(run, block), run // 8
            for start in range(first, last, run):
                for at in range(0, step, LANES):
                    _mirrored(keys, start + at, start + 5 * step - LANES - at, step)
            _merge(keys, first, last, step)
            run *= 2
    for level in range(4):
        for low in range(0, length // 2, LANES):
            if level == 0:
                _across_2(keys, low, length - LANES - low)
            elif level == 1:
                _across_4(keys, low, length - LANES - low)
            elif level == 2:
                _across_8(keys, low, length - LANES - low)
            else:
                _across_16(keys, low, length - LANES - low)
        _merge(keys, 0, length, length)
    rows, half = length // LANES, len(keys) // 2
    for row in range(0, rows, 8):
        for lane in 0, 8:
            transpose_tile(
                keys, (row * LANES + lane, LANES), keys, (half + lane * rows + row, rows)
            )
    return half
