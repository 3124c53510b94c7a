"""The kernels of quantizers: product quantization (PQ), scalar quantization and RaBitQ."""

from typing import Any, NamedTuple

import numpy as np

from aliquot.backends._kernels import Array
from aliquot.backends._reference.vectors import VectorKernels

RESERVE = 0.2
"""Shaping adds this share to a row's squared length, so the last sub-vectors are scaled little."""

MAX_SCALE = 1.5
"""Shaping neither stretches nor shrinks a sub-vector by more than this factor."""


class Shaping(NamedTuple):
    """How PQ's codes keep down the error that lies along a vector, which upsets a ranking most.

    With `r` a vector and `w` its decoded form, that error is `r.(w - r)` under `dot`, and else
    `w.(w - r)`. Sub-vectors are encoded in turn. Each is first scaled, to make up for the *excess*
    of those before it: their error, less `bias` times their squared length.
    """

    dot: bool = False
    bias: float = 0.0
    gain: float = 0.0
    """The change of scale, for each unit of the excess over the squared length that remains."""

    def errors(self, vectors: Array, decoded: Array) -> Array:
        """Return the error along each vector."""
        direction = vectors if self.dot else decoded
        return (direction * (decoded - vectors)).sum(axis=1)


class RaBitQModel(NamedTuple):
    """What RaBitQ encodes with. The arrays are float32."""

    centroids: Array
    rotated_centroids: Array
    signs: Array
    """The rotation: 1 or -1 for each round and each dimension."""
    scales: Array
    """The scales that are tried for each row. They are in main memory."""
    bits: int


class CodeKernels(VectorKernels):
    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        """Return the nearest codeword to each sub-vector of each row: uint8 `(n, m)`.

        `codebook` is `(m, k, width)`, with `k <= 256` and `m * width` columns in `rows`. With
        `origins=(centroids, labels)`, what is encoded is `rows - centroids[labels]`.

        A backend may work in float32, and so choose a codeword whose squared distance is within
        float32 rounding, or one part in 2**14, of the least.
        """
        m, _, width = codebook.shape
        sub_vectors = _less_origins(rows, origins).reshape(len(rows), m, width)
        codes = [self.nearest(sub_vectors[:, i], codebook[i]) for i in range(m)]
        return self.xp.concatenate(codes, axis=1).astype(self.xp.uint8)

    def _shaped_codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None, shaping: Shaping
    ) -> Array:
        """Return PQ codes like those of `codes`, with each sub-vector scaled as `shaping` says."""
        xp = self.xp
        rows = _less_origins(rows, origins)
        sub_vectors = rows.reshape(len(rows), len(codebook), codebook.shape[2])
        remaining = (1 + RESERVE) * self.squared_lengths(rows) + 1e-37
        excess = xp.zeros(len(rows))
        columns = []
        for sub_space, codewords in enumerate(codebook):
            vectors = sub_vectors[:, sub_space]
            scales = xp.clip(1 - shaping.gain * excess / remaining, 1 / MAX_SCALE, MAX_SCALE)
            codes = self.codes(vectors * scales[:, None].astype(np.float32), codewords[None])
            columns.append(codes)
            squares = (vectors * vectors).sum(axis=1)
            excess += shaping.errors(vectors, codewords[codes[:, 0]]) - shaping.bias * squares
            remaining -= squares
        return xp.concatenate(columns, axis=1)

    def _scalar_codes(self, rows: Array, low: float, factor: float) -> Array:
        """Return `(rows - low) * factor`, in float64, clipped and rounded down to uint8."""
        return self.xp.clip((rows.astype(np.float64) - low) * factor, 0, 255).astype(np.uint8)

    def _row_ranges(self, rows: Array) -> tuple[Array, Array]:
        """Return each row's least value, and its greatest."""
        return rows.min(axis=1), rows.max(axis=1)

    def _rabitq_rotate(self, rows: Array, signs: Array) -> Array:
        """Return float32 rows after a round for each row of `signs`, which are 1 or -1.

        A round flips signs, and applies Hadamard's transform to a window of the values. The window
        is the longest power of two that fits: the first values, or in odd rounds the last. If it
        does not cover the row, the row's two halves are then mixed.
        """
        xp = self.xp
        rows = rows.astype(np.float32)
        n, dim = rows.shape
        n_stages = dim.bit_length() - 1
        size = 1 << n_stages
        for round_number, flips in enumerate(signs):
            rows *= flips
            start = dim - size if round_number % 2 else 0
            window = slice(start, start + size)
            for stage in range(n_stages):
                rows[:, window] = _butterfly(xp, rows[:, window].reshape(n, -1, 2, 1 << stage))
            rows[:, window] *= np.float32(size**-0.5)
            if size < dim:
                rows = _butterfly(xp, rows.reshape(n, 1, 2, -1)) * np.float32(0.5**0.5)
        return rows

    def _rabitq_codes(self, rows: Array, labels: Array, model: RaBitQModel) -> tuple[Array, Array]:
        """Return the uint16 codes of rotated residuals `r`, and six float32 products for each row.

        A code stands for `u = code - (2**(bits - 1) - 0.5)`. That is `r / max(abs(r))` times a
        scale, rounded, and the scale is whichever leaves the least angle between `u` and `r`.

        With `c` the rotated centroid and `s` the signs of `r` as halves, the products are `r.r`,
        `r.c`, `r.s`, `c.s`, `r.u` and `c.u`.
        """
        xp = self.xp
        n_levels = 2 ** (model.bits - 1)
        r = self._rabitq_rotate(rows - model.centroids[labels], model.signs)
        c = model.rotated_centroids[labels]
        s = xp.where(r >= 0, 0.5, -0.5)
        u = 2 * s * _best_magnitudes(xp, r, model.scales, n_levels)
        pairs = (r, r), (r, c), (r, s), (c, s), (r, u), (c, u)
        products = xp.stack([(a.astype(np.float64) * b).sum(axis=1) for a, b in pairs], axis=1)
        return (u + (n_levels - 0.5)).astype(np.uint16), products.astype(np.float32)


def _less_origins(rows: Array, origins: tuple[Array, Array] | None) -> Array:
    if origins is None:
        return rows
    centroids, labels = origins
    return rows - centroids[labels]


def _butterfly(xp: Any, pairs: Array) -> Array:
    """Return the sums and differences along axis 2, which is one stage of Hadamard's transform."""
    a = pairs[:, :, 0]
    b = pairs[:, :, 1]
    return xp.stack([a + b, a - b], axis=2).reshape(len(pairs), -1)


def _best_magnitudes(xp: Any, residuals: Array, scales: Array, n_levels: int) -> Array:
    """Round each row's magnitudes at every scale, and return the rounding of the least angle."""
    units = abs(residuals) / xp.maximum(abs(residuals).max(axis=1, keepdims=True), 1e-37)
    best = xp.zeros_like(residuals)
    least_loss = xp.full((len(residuals), 1), np.inf)
    for scale in scales:
        rounded = (xp.minimum(xp.floor(units * scale), n_levels - 1) + 0.5).astype(np.float64)
        fit = (rounded * units).sum(axis=1) ** 2 / (rounded * rounded).sum(axis=1)
        loss = -fit[:, None]
        best = xp.where(loss < least_loss, rounded, best)
        least_loss = xp.minimum(loss, least_loss)
    return best
