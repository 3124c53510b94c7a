"""How nearly each column repeats another, judged by the codes of a few rows."""

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Float32s, Struct, struct
from aliquot._jit.team import current_team
from aliquot._trees.encoding import PILOT_ROWS

NEIGHBOURS = 512
"""A column is compared with this many on either side, so the work is linear in the columns."""


@struct
class Twins(Struct):
    """The argument of `binning.correlate_column`."""

    n_columns: int
    standardized: Float32s
    """`[column, row]`, each column with a mean of 0 and a length of 1."""
    closest: Float32s
    """The result: each column's greatest absolute correlation with another."""


def closest_correlations(codes: NDArray[np.uint16]) -> NDArray[np.float32]:
    """Return each column's greatest absolute correlation with another, from `[column, row]`."""
    centred = codes - codes.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.square(centred).sum(axis=1, keepdims=True))
    twins = Twins(
        n_columns=len(codes),
        standardized=np.zeros((len(codes), PILOT_ROWS), np.float32),
        closest=np.empty(len(codes), np.float32),
    )
    twins.standardized[:, : codes.shape[1]] = centred / np.maximum(lengths, 1e-9)
    current_team().run(load_kernel("_trees.binning.correlate_column", Twins), twins, len(codes))
    return np.asarray(twins.closest)
