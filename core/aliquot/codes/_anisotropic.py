"""Anisotropic product quantization (Guo and others, 2020), at the cost of the plain kind.

The loss of that paper weighs the error along a vector above the rest. By Lagrange's method, its
minimum is the plain code of the vector at some scale. `Shaping` finds that scale as it goes. It
aims at the mean error of plain codes, and not at none, so that rows which aliquot has encoded and
rows which Lance has can share an index.
"""

import numpy as np

from aliquot.backends import Array, Backend
from aliquot.backends._reference.codes import Shaping

_MAX_GAIN = 4
_SUB_VECTORS_PER_GAIN = 8
_MIN_SUB_VECTORS = 4  # with so few, later sub-vectors cannot make up for earlier ones
_FITTED_ROWS = 2048


def fit_shaping(backend: Backend, rows: Array, codebook: Array, centroids: Array) -> Shaping:
    """Return the shaping for these rows' residuals, or with no `centroids`, for inner products.

    The gain fades as lengths grow uneven, since short and long rows then have no error in common.
    """
    xp = backend.xp
    rows = xp.ascontiguousarray(rows[:: len(rows) // _FITTED_ROWS + 1])
    codebook = backend.to_device(codebook, np.float32)
    if centroids is not None:
        centroids = backend.to_device(centroids, np.float32)
        rows = rows - centroids[backend.nearest(rows, centroids)[:, 0]]
    codes = backend.codes(rows, codebook)
    decoded = codebook[xp.arange(len(codebook)), codes].reshape(rows.shape)
    squares = backend.squared_lengths(rows)
    shaping = Shaping(dot=centroids is None)
    if not squares.any():
        return shaping
    errors = shaping.errors(rows.astype(np.float64), decoded)
    evenness = float(squares.mean() ** 2 / (squares**2).mean())
    gain = np.clip((len(codebook) - _MIN_SUB_VECTORS) / _SUB_VECTORS_PER_GAIN, 0, _MAX_GAIN)
    bias = float(errors.sum() / squares.sum())
    return shaping._replace(bias=bias, gain=float(gain) * evenness)
