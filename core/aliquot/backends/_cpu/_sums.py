"""The kernels that wait on memory, not on arithmetic: lengths, residuals and sums."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import LANES, convert, fma, item, load, splat, store, total
from aliquot.backends._base import Array


@kernel
def squared_lengths(rows: Array, out: Array, first: int, last: int) -> None:
    """Fill `out[first:last]`, in float64."""
    dim = rows.shape[1]
    whole = dim - dim % LANES
    for row in range(first, last):
        sums = splat(0.0)
        for i in range(0, whole, LANES):
            values = convert(load(rows, row * dim + i), np.float64)
            sums = fma(values, values, sums)
        square = total(sums)
        for i in range(whole, dim):
            square += np.float64(rows[row, i]) * np.float64(rows[row, i])
        out[row] = square


@kernel
def residuals(
    rows: Array, picks: Array, labels: Array, centroids: Array, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`, gathering and subtracting in one pass over memory."""
    dim, (m, k, width) = rows.shape[1], centroids.shape
    for row in range(first, last):
        for part in range(m):
            at_row, at = picks[row] * dim + part * width, (part * k + labels[row, part]) * width
            at_out, i = row * dim + part * width, 0
            # A vector may run on into the row's next sub-vector, which then overwrites it.
            while (
                i < width and part * width + i + LANES <= dim and at + i + LANES <= centroids.size
            ):
                store(out, at_out + i, load(rows, at_row + i) - load(centroids, at + i))
                i += LANES
            for j in range(i, width):
                out[row, part * width + j] = item(rows, at_row + j) - item(centroids, at + j)


@kernel
def cluster_sums(
    rows: Array,
    labels: Array,
    centroids: Array,
    count: Array,
    offset: Array,
    error: Array,
    farthest: Array,
    reach: Array,
    first: int,
    last: int,
) -> None:
    """Add up the clusters `[first, last)`, numbered through all sub-spaces.

    A cluster belongs to one thread, which adds its rows in order. So there are no partial sums to
    merge, and the result is the same however the clusters are shared out.
    """
    dim, (_, k, width) = rows.shape[1], centroids.shape
    whole = width - width % LANES
    for row in range(len(rows)):
        for part in range(first // k, (last - 1) // k + 1):
            slot = part * k + labels[row, part]
            if slot < first or slot >= last:
                continue
            at_row, at = row * dim + part * width, slot * width
            square = np.float32(0)
            if whole:
                squares = splat(square)
                for i in range(0, whole, LANES):
                    steps = load(rows, at_row + i) - load(centroids, at + i)
                    store(offset, at + i, load(offset, at + i) + steps)
                    squares = fma(steps, steps, squares)
                square = total(squares)
            for i in range(whole, width):
                step = item(rows, at_row + i) - item(centroids, at + i)
                offset[np.uint64(at + i)] += step
                square += step * step
            if square > reach[slot]:
                reach[slot], farthest[slot] = square, row
            count[slot] += 1
            error[slot] += square


@kernel
def group_rows(groups: Array, edges: Array, order: Array) -> None:
    """Counting sort: list each group's rows, ascending, in `order[edges[g]:edges[g + 1]]`.

    `edges` arrives as zeros, two more than there are groups.
    """
    for row in range(len(groups)):
        edges[groups[row] + 2] += 1
    for group in range(2, len(edges)):
        edges[group] += edges[group - 1]
    for row in range(len(groups)):
        order[edges[groups[row] + 1]] = row
        edges[groups[row] + 1] += 1
