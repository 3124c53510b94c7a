"""Copying rows into columns, a tile at a time, so that reads and writes both fill cache lines."""

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import item, prefetch, put, transpose_tile
from aliquot.backends._kernels import Array

TILE = 16  # rows in a task
_BAND = 4 * TILE  # rows that are copied together, while the next as many are prefetched


@kernel
def transpose(rows: Array, out: Array, at: int, first: int, last: int) -> None:
    """Copy the tiles `[first, last)` of `rows`, which is `(n, columns)`, to `out[:, at:]`."""
    n, n_columns = rows.shape
    stride = out.shape[1]
    for low in range(first * TILE, min(last * TILE, n), _BAND):
        high = min(low + _BAND, last * TILE, n)
        for ahead in range(high * n_columns, (high + _BAND) * n_columns, 16):
            prefetch(rows, ahead)
        # Squares of 8 x 8 are turned in registers, and what is left goes value by value.
        in_squares = 0 if (high - low) % 8 else n_columns - n_columns % 8
        for column in range(0, in_squares, 8):
            for row in range(low, high, 8):
                source = row * n_columns + column
                target = column * stride + at + row
                transpose_tile(rows, (source, n_columns), out, (target, stride))
        for column in range(in_squares, n_columns):
            for row in range(low, high):
                put(out, column * stride + at + row, item(rows, row * n_columns + column))
