"""From values to the codes of their bins."""

import numpy as np

from aliquot.backends._cpu._parallel import parallel
from aliquot.backends._cpu._simd import LANES, count_bits, item, load, put, splat
from aliquot.backends._trees import Array, Bins

_TILE = 256  # rows, whose lines stay in the cache from one column to the next
TASK_ROWS = 4 * _TILE


@parallel
def encode(
    values: Array,
    by_column: bool,
    cuts: Array,
    bins: Bins,
    columns: Array,
    at: int,
    task: int,
) -> None:
    """Search in two comparisons of sixteen: with every sixteenth cut, and with those between."""
    row_step, column_step = (1, values.shape[1]) if by_column else (values.shape[1], 1)
    (features, width), n = cuts.shape, columns.shape[1]
    coarse = np.full((features, width // LANES + LANES), np.nan, np.float32)
    for f in range(features):
        for i in range(width // LANES - 1):
            coarse[f, i] = cuts[f, LANES * i + LANES - 1]
    last = min((task + 1) * TASK_ROWS, values.shape[1 if by_column else 0])
    for low in range(task * TASK_ROWS, last, _TILE):
        for f in range(features):
            size, categorical = bins.sizes[f], bins.categorical[f]
            for row in range(low, min(low + _TILE, last)):
                value = item(values, row * row_step + f * column_step)
                if categorical:
                    code = np.int64(value) if 0 <= value < size else size
                else:
                    code = count_bits(load(coarse, f * coarse.shape[1]) <= splat(value))
                    if size > LANES * LANES:
                        for i in range(LANES, width // LANES, LANES):
                            code += count_bits(
                                load(coarse, f * coarse.shape[1] + i) <= splat(value)
                            )
                    code *= LANES
                    code += count_bits(load(cuts, f * width + code) <= splat(value))
                    code = code if value == value else size
                put(columns, f * n + at + row, code)
