"""Batcher's bitonic sort (1968), in vectors. It has no branch or address that depends on the keys.

The keys are seen as a matrix of sixteen columns. Each column is sorted by exchanges between whole
rows, eight rows and so three stages at a time. Only ten stages, as the columns merge, cross lanes.
"""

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
from aliquot.backends._kernels import Array

_CACHED_KEYS = 4096  # keys that the L1 cache holds


def _row_stages(*partners: int) -> Any:
    """Return an instruction of stages on eight rows, in each of which row `r` meets `r ^ partner`.

    Four rows lie `step` elements apart from `low`, and the other four from `high`.
    """
    exchanges = []
    for partner in partners:
        exchanges += [(row, row ^ partner) for row in range(8) if row < row ^ partner]

    def emit(context: Any, builder: Any, signature: Any, *arguments: Any) -> Any:
        keys, low, high, step = arguments
        array_type = signature.args[0]
        width = min(8 * REGISTER_BYTES // array_type.dtype.bitwidth, LANES)
        vector = ir.VectorType(context.get_value_type(array_type.dtype), width)
        starts = [
            builder.add(first, builder.mul(step, step.type(row)))
            for first in (low, high)
            for row in range(4)
        ]
        for lane in range(0, LANES, width):  # one register of each row, so that none is spilled
            places = (builder.add(start, step.type(lane)) for start in starts)
            addresses = [
                element_address(context, builder, array_type, keys, at, vector) for at in places
            ]
            rows = [builder.load(address, align=1) for address in addresses]
            for a, b in exchanges:
                rows[a], rows[b] = extremes(builder, rows[a], rows[b])
            for row, address in zip(rows, addresses, strict=True):
                builder.store(row, address, align=1)
        return context.get_dummy_value()

    return instruction(lambda keys, low, high, step: types.none)(emit)


def _blend(builder: Any, bit: int, a: Any, b: Any) -> Any:
    """Emit a vector with `b` in the lanes whose number has this bit, and `a` in the others."""
    lanes = [lane + LANES if lane & bit else lane for lane in range(LANES)]
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), LANES), lanes))


def _swap_lanes(builder: Any, row: Any, bits: int) -> Any:
    """Emit a vector in which lane `i` has moved to `i ^ bits`."""
    return shuffle(builder, row, [lane ^ bits for lane in range(LANES)])


def _lane_stages(size: int) -> Any:
    """Return the instruction that starts to merge columns into runs of `size`, on mirrored rows."""
    half = size // 2

    def emit(context: Any, builder: Any, signature: Any, keys: Any, *places: Any) -> Any:
        array_type = signature.args[0]
        vector = ir.VectorType(context.get_value_type(array_type.dtype), LANES)
        addresses = [
            element_address(context, builder, array_type, keys, at, vector) for at in places
        ]
        a, b = (builder.load(address, align=1) for address in addresses)
        lesser, greater = extremes(builder, a, _swap_lanes(builder, b, size - 1))
        a = _blend(builder, half, lesser, greater)
        b = _swap_lanes(builder, _blend(builder, half, greater, lesser), size - 1)
        for row, address in zip((a, b), addresses, strict=True):
            for bit in 4, 2, 1:
                if bit < half:
                    lesser, greater = extremes(builder, row, _swap_lanes(builder, row, bit))
                    row = _blend(builder, bit, lesser, greater)
            builder.store(row, address, align=1)
        return context.get_dummy_value()

    return instruction(lambda keys, low, high: types.none)(emit)


_sort_eight_rows = _row_stages(1, 3, 1, 7, 2, 1)
_merge_mirrored_rows = _row_stages(7, 2, 1)
_three_stages = _row_stages(4, 2, 1)
_two_stages = _row_stages(2, 1)
_one_stage = _row_stages(1)
_merge_2_columns = _lane_stages(2)
_merge_4_columns = _lane_stages(4)
_merge_8_columns = _lane_stages(8)
_merge_16_columns = _lane_stages(16)


@helper
def padded_length(n: int) -> int:
    """Return the length that `n` keys are padded to: a power of two, of at least eight rows."""
    length = 8 * LANES
    while length < n:
        length *= 2
    return length


@helper
def _merge(keys: Array, first: int, last: int, run: int) -> None:
    """Sort each run of so many elements in `[first, last)`, which is bitonic in every column."""
    block = min(last - first, _CACHED_KEYS)
    while run > _CACHED_KEYS:
        run = _split_runs(keys, first, last, run)
    for low in range(first, last, block):
        high = low + block
        short_run = run
        while short_run >= 8 * LANES:
            short_run = _split_runs(keys, low, high, short_run)
        if short_run == 4 * LANES:
            for at in range(low, high, 8 * LANES):
                _two_stages(keys, at, at + 4 * LANES, LANES)
        elif short_run == 2 * LANES:
            for at in range(low, high, 8 * LANES):
                _one_stage(keys, at, at + 4 * LANES, LANES)


@helper
def _split_runs(keys: Array, first: int, last: int, run: int) -> int:
    """Split each bitonic run into eight, in order, by three stages. Return the new runs' length."""
    step = run // 8
    for start in range(first, last, run):
        for at in range(start, start + step, LANES):
            _three_stages(keys, at, at + 4 * step, step)
    return step


@helper
def bitonic_sort(keys: Array, n: int, greatest: float) -> int:
    """Sort the first `n` keys into the second half of `keys`, and return the offset of that half.

    Each half must hold `padded_length(n)` keys. The padding is filled with `greatest`.
    """
    length = padded_length(n)
    for at in range(n, length):
        put(keys, at, greatest)

    # Sort each column. A merge is done as soon as it can be, while its keys are in the cache.
    block = min(length, _CACHED_KEYS)
    for last in range(block, length + 1, block):
        for at in range(last - block, last, 8 * LANES):
            _sort_eight_rows(keys, at, at + 4 * LANES, LANES)
        run = 16 * LANES
        while last % run == 0:
            first = last - max(run, block)
            step = run // 8
            for start in range(first, last, run):
                for at in range(0, step, LANES):
                    _merge_mirrored_rows(keys, start + at, start + 5 * step - LANES - at, step)
            _merge(keys, first, last, step)
            run *= 2

    # Merge the sixteen columns, in four rounds.
    for level in range(4):
        for low in range(0, length // 2, LANES):
            mirrored = length - LANES - low
            if level == 0:
                _merge_2_columns(keys, low, mirrored)
            elif level == 1:
                _merge_4_columns(keys, low, mirrored)
            elif level == 2:
                _merge_8_columns(keys, low, mirrored)
            else:
                _merge_16_columns(keys, low, mirrored)
        _merge(keys, 0, length, length)

    # The keys are now in order down the columns, so transpose them.
    n_rows = length // LANES
    half = len(keys) // 2
    for row in range(0, n_rows, 8):
        for lane in 0, 8:
            source = row * LANES + lane
            target = half + lane * n_rows + row
            transpose_tile(keys, (source, LANES), keys, (target, n_rows))
    return half
