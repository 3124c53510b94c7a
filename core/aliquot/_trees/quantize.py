"""Listing the root's rows, each with its gradient and hessian as a pair."""

from typing import Any

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import address_of, local_array
from aliquot._jit.vectors import (
    LANES,
    absolute,
    convert,
    count_bits,
    counting,
    floor,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from aliquot._trees.addressing import first_row_of, pairs_of, range_of, segments_of
from aliquot._trees.draws import ROUNDING, SAMPLE, random_bits, uniform
from aliquot._trees.state import FixedPointGrower, FloatingPointGrower, Grower

# Up to this many rows, each has so many bits that plain rounding is harmless. It also keeps rows
# with equal gradients equal, so that ties between splits fall as in XGBoost.
_MAX_PLAINLY_ROUNDED = 65_536
_MASK_ROWS = 64


def quantize_block(grower: FixedPointGrower, block: int, thread: int) -> None:
    """List a block's rows that are in the sample, with their fixed-point pairs."""
    first, last = segments_of(grower, block)
    start = first_row_of(grower, first)
    stop = first_row_of(grower, last)
    listed = range_of(grower, 0, block)
    listed.start = start
    rounding_seed = random_bits(grower.seed, ROUNDING)
    if grower.has_all_rows:
        _list_all_rows(grower, start, stop, rounding_seed)
        listed.stop = stop
    else:
        listed.stop = _list_drawn_rows(grower, start, stop, rounding_seed)


@helper
def _list_all_rows(grower: Grower, start: int, stop: int, rounding_seed: int) -> None:
    rows = grower.rows
    one = splat(np.float32(1))
    for row in range(start, stop, LANES):
        store(rows, row, counting(np.int32(row)))
    for output in range(grower.n_outputs):
        pairs = pairs_of(grower, output)
        for row in range(start, stop, LANES):
            store(pairs, row, _quantize_pairs(grower, output, row, one, rounding_seed))


@helper
def _list_drawn_rows(grower: Grower, start: int, stop: int, rounding_seed: int) -> int:
    """List the drawn rows of `[start, stop)` from index `start` on, and return where they end.

    Vectors draw and quantize 64 rows at a time, and the drawn ones are then picked out by a mask.
    """
    rows = grower.rows
    sample_seed = random_bits(grower.seed, SAMPLE)
    factors = local_array(_MASK_ROWS, np.float32)
    candidates = local_array(_MASK_ROWS, np.int64)
    end = start
    for row in range(start, stop, _MASK_ROWS):
        drawn = 0
        for lane in range(0, _MASK_ROWS, LANES):
            bits, lane_factors = _draw(grower, row + lane, sample_seed)
            drawn |= bits << lane
            store(factors, lane, lane_factors)
        for output in range(grower.n_outputs):
            for lane in range(0, _MASK_ROWS, LANES):
                lane_factors = load(factors, lane)
                pairs = _quantize_pairs(grower, output, row + lane, lane_factors, rounding_seed)
                store(candidates, lane, pairs)
            _append_drawn(drawn, row, candidates, rows + end, pairs_of(grower, output) + end)
        end += count_bits(drawn)
    return end


@helper
def _append_drawn(drawn: int, first_row: int, candidates: Any, rows: Any, pairs: Any) -> None:
    """Write the number and the pair of each row whose bit is set in `drawn`."""
    for index in range(count_bits(drawn)):
        lane = lowest_bit(drawn)
        drawn &= drawn - 1
        rows[index] = first_row + lane
        pairs[index] = candidates[lane]


def list_floating_point(grower: FloatingPointGrower, block: int, thread: int) -> None:
    """List a block's rows that are in the sample, with their floating-point pairs."""
    first, last = segments_of(grower, block)
    start = first_row_of(grower, first)
    stop = first_row_of(grower, last)
    sample_seed = random_bits(grower.seed, SAMPLE)
    factors = local_array(LANES, np.float32)
    end = start
    for first_row in range(start, stop, LANES):
        drawn, drawn_factors = _draw(grower, first_row, sample_seed)
        store(factors, 0, drawn_factors)
        for lane in range(min(LANES, stop - first_row)):
            if grower.has_all_rows or drawn >> lane & 1:
                row = first_row + lane
                grower.rows[end] = row
                for output in range(grower.n_outputs):
                    at = output * grower.stride + row
                    pair = complex(grower.grad[at], grower.hess[at])
                    pairs_of(grower, output)[end] = pair * factors[lane]
                end += 1
    range_of(grower, 0, block).start = start
    range_of(grower, 0, block).stop = end


@helper
def _draw(grower: Grower, row: int, seed: int) -> tuple[int, Any]:
    """Return a mask of which of sixteen rows are in the sample, and the factors of their pairs.

    A factor is the caller's weight for the row, or else the inverse of the row's probability.
    """
    zero = splat(np.float32(0))
    one = splat(np.float32(1))
    grad = absolute(load(grower.grad, row))
    hess = absolute(load(grower.hess, row))
    for output in range(1, grower.n_outputs):
        grad += absolute(load(grower.grad, output * grower.stride + row))
        hess += absolute(load(grower.hess, output * grower.stride + row))
    is_nonzero = ~(grad + hess <= zero) & 0xFFFF
    if address_of(grower.gradients.factors):
        factors = load(grower.gradients.factors, row)
        return is_nonzero & ~(factors <= zero), factors
    relative = (grad + splat(grower.hess_score) * hess) * splat(grower.inverse_threshold)
    probability = minimum(maximum(relative, splat(grower.min_probability)), one)
    return is_nonzero & ~(probability <= uniform(grower, seed, row)), one / probability


@helper
def _quantize_pairs(grower: Grower, output: int, row: int, factors: Any, seed: int) -> Any:
    """Return the pairs of sixteen rows: the gradient in the high half, the hessian in the low."""
    rounds_to_nearest = grower.matrix.shard.n_all_rows <= _MAX_PLAINLY_ROUNDED
    dither = splat(np.float32(0.5)) if rounds_to_nearest else uniform(grower, seed, row)
    at = output * grower.stride + row
    grad = load(grower.grad, at) * factors * splat(np.float32(1) / grower.grad_unit)
    hess = load(grower.hess, at) * factors * splat(np.float32(1) / grower.hess_unit)
    return (_rounded(grad, dither) << splat(32)) + _rounded(hess, dither)


@helper
def _rounded(values: Any, dither: Any) -> Any:
    """Round up where the fraction is above `dither`. With a uniform dither, that has no bias."""
    below = floor(values)
    rounded = where(values - below <= dither, below, below + splat(np.float32(1)))
    return convert(convert(rounded, np.int32), np.int64)
