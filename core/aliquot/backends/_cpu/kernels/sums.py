"""The kernels that wait on memory, not on arithmetic: lengths, residuals and sums."""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import LANES, convert, fma, item, load, splat, store, total
from aliquot.backends._kernels import Array


@kernel
def squared_lengths(rows: Array, out: Array, first: int, last: int) -> None:
    """Fill `out[first:last]` with the rows' squared lengths, in float64."""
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
def squared_errors(
    rows: Array, labels: Array, centroids: Array, errors: Array, first: int, last: int
) -> None:
    """Fill `errors[first:last]` with each row's squared distance to its centroid, in float64."""
    dim = rows.shape[1]
    whole = dim - dim % LANES
    for row in range(first, last):
        sums = splat(0.0)
        for i in range(0, whole, LANES):
            offsets = load(rows, row * dim + i) - load(centroids, labels[row] * dim + i)
            sums = fma(convert(offsets, np.float64), convert(offsets, np.float64), sums)
        error = total(sums)
        for i in range(whole, dim):
            error += np.float64(rows[row, i] - centroids[labels[row], i]) ** 2
        errors[row] = error


@kernel
def residuals(
    rows: Array, picks: Array, labels: Array, centroids: Array, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]`, gathering and subtracting in one pass over memory."""
    dim = rows.shape[1]
    m, k, width = centroids.shape
    for row in range(first, last):
        for sub_space in range(m):
            at_row = picks[row] * dim + sub_space * width
            at_centroid = (sub_space * k + labels[row, sub_space]) * width
            at_out = row * dim + sub_space * width
            i = 0
            # A vector may run on into the row's next sub-vector, which then overwrites it.
            while (
                i < width
                and sub_space * width + i + LANES <= dim
                and at_centroid + i + LANES <= centroids.size
            ):
                store(out, at_out + i, load(rows, at_row + i) - load(centroids, at_centroid + i))
                i += LANES
            for j in range(i, width):
                residual = item(rows, at_row + j) - item(centroids, at_centroid + j)
                out[row, sub_space * width + j] = residual


@kernel
def cluster_sums(
    rows: Array,
    labels: Array,
    centroids: Array,
    count: Array,
    offset: Array,
    error: Array,
    farthest: Array,
    farthest_square: Array,
    first: int,
    last: int,
) -> None:
    """Add up the clusters `[first, last)`, numbered through all sub-spaces.

    The sums are the fields of `ClusterSums`, flattened. `farthest_square` has the squared distance
    of each cluster's farthest row, and starts negative.

    A cluster belongs to one thread, which adds its rows in order. So there are no partial sums to
    merge, and the result is the same however the clusters are shared out.
    """
    dim = rows.shape[1]
    _, k, width = centroids.shape
    whole = width - width % LANES
    for row in range(len(rows)):
        for sub_space in range(first // k, (last - 1) // k + 1):
            cluster = sub_space * k + labels[row, sub_space]
            if cluster < first or cluster >= last:
                continue
            at_row = row * dim + sub_space * width
            at_centroid = cluster * width
            square = np.float32(0)
            if whole:
                squares = splat(square)
                for i in range(0, whole, LANES):
                    differences = load(rows, at_row + i) - load(centroids, at_centroid + i)
                    store(offset, at_centroid + i, load(offset, at_centroid + i) + differences)
                    squares = fma(differences, differences, squares)
                square = total(squares)
            for i in range(whole, width):
                difference = item(rows, at_row + i) - item(centroids, at_centroid + i)
                offset[np.uint64(at_centroid + i)] += difference
                square += difference * difference
            if square > farthest_square[cluster]:
                farthest_square[cluster] = square
                farthest[cluster] = row
            count[cluster] += 1
            error[cluster] += square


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
