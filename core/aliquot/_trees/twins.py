"""How nearly each column repeats another, judged by the codes of a few rows."""

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Struct, struct
from aliquot._jit.team import current_team
from aliquot._trees.cuts import spread_rows
from aliquot._trees.matrix import BinnedMatrix

PILOT_ROWS = 256
NEIGHBOURS = 512
"""A column is compared with so many on either side, which keeps the work linear in the columns."""


@struct
class Twins(Struct):
    n_columns: int
    standardized: Float32s
    """`[column, row]`, each column with a mean of 0 and a length of 1."""
    closest: Float32s


def closest_correlations(matrix: BinnedMatrix, chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return each chosen column's greatest absolute rank correlation with another of them."""
    columns = matrix.column_records[chosen, None]
    rows = spread_rows(matrix.n_rows, PILOT_ROWS)
    places = columns["offset"] + rows * (1 + columns["is_wide"])
    codes = np.where(
        columns["is_wide"], matrix.codes.view(np.uint16)[places // 2], matrix.codes[places]
    )
    centred = codes - codes.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.square(centred).sum(axis=1, keepdims=True))
    twins = Twins(
        n_columns=len(columns),
        standardized=np.zeros((len(columns), PILOT_ROWS), np.float32),
        closest=np.empty(len(columns), np.float32),
    )
    twins.standardized[:, : len(rows)] = centred / np.maximum(lengths, 1e-9)
    current_team().run(load_kernel("_trees.binning.correlate_column", Twins), twins, len(columns))
    return np.asarray(twins.closest)
