"""Sorting, merging and thinning the columns of a quantile summary, a column to a thread.

Values are sorted as *keys*: a float's bits, read as a sign and a magnitude. A column of few
distinct values is first tallied in a hash table, so that only those are sorted. Weights are added
in one order throughout, which takes a stable sort; without them a sorting network is faster.
"""

from typing import Any, NamedTuple

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import item, put, to_line
from aliquot.backends._cpu.kernels.bitonic_sort import bitonic_sort, padded_length
from aliquot.backends._cpu.kernels.hash_table import MAX_KEYS, SLOTS, HashTable, tally
from aliquot.backends._cpu.kernels.radix_sort import N_COUNTS, radix_sort
from aliquot.backends._kernels import Array
from aliquot.backends._summary import Segments, Summary

_MIN_TO_TALLY = 2048  # values in a column

_int64: Any = np.int64  # Numba, unlike a type checker, treats this type as `int`


class Entries(NamedTuple):
    """The fields of a `Summary` that hold its step functions."""

    values: Array
    ranks: Array
    starts: Array
    stops: Array


@kernel
def summarize(
    segments: Segments, size: int, floats: Array, out: Summary, first: int, last: int
) -> None:
    """Fill the columns `[first, last)` of the summary `out`.

    The values of `segments` are viewed as signed integers, and `floats` is any array of their real
    type. The weights are an empty array if there are none.
    """
    bits, starts, stops, weights, weight_starts = segments
    out_values, out_ranks, out_starts, out_stops, error, count, minimum, maximum = out
    if bits.itemsize == 4:
        magnitude_mask = 2**31 - 1
        infinity = 0xFF << 23
    else:
        magnitude_mask = 2**63 - 1
        infinity = 0x7FF << 52

    # The sorts move keys and weights between the two halves of these buffers.
    longest = 1
    for column in range(first, last):
        longest = max(longest, stops[column] - starts[column])
    half = padded_length(longest)
    keys = np.empty(2 * half + 16, bits.dtype)
    keys = keys[to_line(keys) * 4 // keys.itemsize :][: 2 * half]
    values = keys.view(floats.dtype)
    ranks = np.empty(2 * half, np.float64)  # it holds weights until they are summed
    digit_counts = np.empty(N_COUNTS, np.int64)
    free_key = ~magnitude_mask
    table = HashTable(
        slots=np.full(2 * SLOTS if longest > _MIN_TO_TALLY else 0, free_key, bits.dtype),
        sums=np.empty(SLOTS, np.float64),
        taken=np.empty(MAX_KEYS, np.int32),
    )

    for column in range(first, last):
        start = starts[column]
        n = stops[column] - start
        n_missing = 0
        for i in range(n):
            word = item(bits, start + i)
            magnitude = bits.dtype.type(word & magnitude_mask)
            put(keys, i, -magnitude if word < 0 else magnitude)
            n_missing += magnitude > bits.dtype.type(infinity)
        is_weighted = len(weights) > 0
        if is_weighted:
            for i in range(n):
                put(ranks, i, item(weights, weight_starts[column] + i))

        count[column] = n - n_missing
        if n == n_missing:
            out_stops[column] = out_starts[column]
            error[column] = 0
            minimum[column] = np.inf
            maximum[column] = -np.inf
            continue
        if _MIN_TO_TALLY < n < 2**31:  # so that a count fits where a key does
            n_distinct = tally(keys, ranks, n, is_weighted, table, free_key)
            if n_distinct >= 0:
                n = n_distinct
                is_weighted = True
        if n_missing:
            n = _drop_missing(keys, ranks, n, infinity)

        # After this the sorted values are `values[at : at + n]`.
        if is_weighted:
            at = radix_sort(keys, ranks, n, digit_counts)
            _keys_to_floats(keys[at : at + n], magnitude_mask)
        elif bits.itemsize == 4:
            at = bitonic_sort(keys, n, magnitude_mask)
            if keys[at] < 0:  # other keys have the bits of their floats already
                _keys_to_floats(keys[at : at + n], magnitude_mask)
        else:  # few processors have a vector minimum of int64, so these are sorted as floats
            _keys_to_floats(keys[:n], magnitude_mask)
            at = bitonic_sort(values, n, np.inf)
        minimum[column] = values[at]
        maximum[column] = values[at + n - 1]

        if not is_weighted and _has_more_distinct(keys, at, n, size):
            out_stops[column], error[column] = _thin_unweighted(
                values[at:], n, size, out_values, out_ranks, out_starts[column]
            )
        else:
            n = _collapse_runs(keys, ranks, at, n, is_weighted, magnitude_mask)
            out_stops[column], error[column] = _thin(
                values, ranks, n, size, out_values, out_ranks, out_starts[column]
            )


@kernel
def merge(
    a: Entries, b: Entries, size: int, out: Entries, error: Array, first: int, last: int
) -> None:
    """Fill the columns `[first, last)` of `out`, and add to their `error` what thinning costs."""
    a_values, a_ranks, a_starts, a_stops = a
    b_values, b_ranks, b_starts, b_stops = b
    out_values, out_ranks, out_starts, out_stops = out
    longest = 0
    for column in range(first, last):
        length = a_stops[column] - a_starts[column] + b_stops[column] - b_starts[column]
        longest = max(longest, length)
    values = np.empty(longest, np.float64)
    ranks = np.empty(longest, np.float64)
    for column in range(first, last):
        # Going down from the greatest value, its rank is the sum of the two current ranks.
        i = a_stops[column] - 1
        j = b_stops[column] - 1
        i_first = a_starts[column]
        j_first = b_starts[column]
        at = longest
        while i >= i_first and j >= j_first:
            x = item(a_values, i)
            y = item(b_values, j)
            at -= 1
            put(values, at, max(x, y))
            put(ranks, at, item(a_ranks, i) + item(b_ranks, j))
            i -= not x < y  # with no branch, since the order cannot be foreseen
            j -= not y < x
        while i >= i_first:
            at -= 1
            values[at] = a_values[i]
            ranks[at] = a_ranks[i]
            i -= 1
        while j >= j_first:
            at -= 1
            values[at] = b_values[j]
            ranks[at] = b_ranks[j]
            j -= 1
        out_stops[column], added_error = _thin(
            values[at:], ranks[at:], longest - at, size, out_values, out_ranks, out_starts[column]
        )
        error[column] += added_error


@helper
def _drop_missing(keys: Array, weights: Array, n: int, infinity: int) -> int:
    """Remove the keys of NaN from the first `n`, and return how many keys are left."""
    n_kept = 0
    for i in range(n):
        key = _int64(item(keys, i))
        put(keys, n_kept, key)
        put(weights, n_kept, item(weights, i))
        n_kept += abs(key) <= infinity
    return n_kept


@helper
def _keys_to_floats(keys: Array, magnitude_mask: int) -> None:
    """Give each key the bits of its float again."""
    for i in range(len(keys)):
        key = item(keys, i)
        put(keys, i, -key | ~magnitude_mask if key < 0 else key)


@helper
def _has_more_distinct(keys: Array, at: int, n: int, size: int) -> bool:
    """Return whether more than `size` of the sorted `keys[at : at + n]` are distinct."""
    n_distinct = 1
    for i in range(at + 1, at + n):
        n_distinct += item(keys, i) != item(keys, i - 1)
        if n_distinct > size:
            return True
    return False


@helper
def _collapse_runs(
    keys: Array, weights: Array, at: int, n: int, is_weighted: bool, no_key: int
) -> int:
    """Move each distinct one of the sorted `keys[at : at + n]` to the front; return their number.

    Their ranks go to the front of `weights`. A run's entry is written over and over until the run
    ends, which saves a branch.
    """
    n_distinct = 0
    previous = no_key
    weight_before = 0.0
    run_weight = 0.0
    for i in range(n):
        key = _int64(item(keys, at + i))
        if is_weighted:
            weight = item(weights, at + i)
            if weight == 0:
                continue
            if key != previous:
                weight_before += run_weight
                run_weight = weight
            else:
                run_weight += weight
        n_distinct += key != previous
        previous = key
        put(keys, n_distinct - 1, key)
        put(weights, n_distinct - 1, weight_before + run_weight if is_weighted else i + 1.0)
    return n_distinct


@helper
def _thin(
    values: Array, ranks: Array, n: int, size: int, out_values: Array, out_ranks: Array, at: int
) -> tuple[int, float]:
    """Write the entries that are kept, from `at`. Return where they stop, and the error added."""
    if n <= size:
        for i in range(n):
            put(out_values, at + i, item(values, i))
            put(out_ranks, at + i, item(ranks, i))
        return at + n, 0.0

    # First the indices of the kept entries are listed, in the output's own memory. Which of eight
    # entries are kept cannot be foreseen, so they are listed without a branch.
    indices = out_values.view(np.int64)
    scale = size / ranks[n - 1]
    stop = at + 1
    max_stop = at + min(n - 1, size + 1)
    step = _int64(ranks[0] * scale)
    for low in range(1, n - 1, 8):
        if _int64(item(ranks, min(low + 7, n - 2)) * scale) != step:
            for i in range(low, min(low + 8, n - 1)):
                previous_step = step
                step = _int64(item(ranks, i) * scale)
                put(indices, stop, i)
                stop = min(stop + (step != previous_step), max_stop)
    indices[stop] = n - 1

    kept = 0
    error = 0.0
    for i in range(at, stop):
        next_kept = item(indices, i + 1)
        rank = item(ranks, kept)
        half_gap = (item(ranks, next_kept - 1) - rank) / 2
        put(out_values, i, item(values, kept))
        put(out_ranks, i, rank + half_gap)
        error = max(error, half_gap)
        kept = next_kept
    out_values[stop] = values[n - 1]
    out_ranks[stop] = ranks[n - 1]
    return stop + 1, error


@helper
def _thin_unweighted(
    values: Array, n: int, size: int, out_values: Array, out_ranks: Array, at: int
) -> tuple[int, float]:
    """Do as `_thin` does, for `n` sorted values of weight 1 of which over `size` are distinct.

    A rank is then an index, so this steps from one kept value to the next and reads few others.
    """
    scale = size / n
    stride = n / size
    error = 0.0
    rank = 1
    while item(values, rank) == item(values, 0):
        rank += 1
    while rank < n:
        next_step = np.floor(rank * scale) + 1
        next_rank = min(max(int(next_step * stride) - 1, rank + 1), n)
        while next_rank < n and next_rank * scale < next_step:
            next_rank += 1
        next_value = item(values, next_rank - 1)
        n_below = next_rank - 1
        while item(values, n_below - 1) == next_value:
            n_below -= 1
        half_gap = (n_below - rank) / 2
        put(out_values, at, item(values, rank - 1))
        put(out_ranks, at, rank + half_gap)
        at += 1
        error = max(error, half_gap)
        rank = next_rank
        while rank < n and item(values, rank) == next_value:
            rank += 1
    out_values[at] = values[n - 1]
    out_ranks[at] = n
    return at + 1, error
