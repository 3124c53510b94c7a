"""The kernels that quantizers need, each in its plain array version."""

from typing import Any, NamedTuple

import numpy as np

Array = Any

RESERVE = 0.2  # of a row's squared length; it keeps the last sub-vectors from being scaled far
MOST_SCALE = 1.5

_BLOCK_VALUES = 1 << 22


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
        return ((vectors if self.dot else decoded) * (decoded - vectors)).sum(axis=1)


class QuantizerKernels:
    """They are private, and check nothing. `xp` is the namespace of their arrays."""

    def scalar_codes(self, xp: Any, rows: Array, low: float, factor: float) -> Array:
        """Return `(rows - low) * factor`, in float64, clipped and rounded down to uint8."""
        return xp.clip((rows.astype(np.float64) - low) * factor, 0, 255).astype(np.uint8)

    def row_ranges(self, xp: Any, rows: Array) -> tuple[Array, Array]:
        """Return each row's least value, and its greatest."""
        return rows.min(axis=1), rows.max(axis=1)

    def squared_errors(self, xp: Any, rows: Array, labels: Array, centroids: Array) -> Array:
        """Return each row's squared distance to the centroid of its label, in float64."""
        step = _BLOCK_VALUES // rows.shape[1] + 1
        blocks = (slice(start, start + step) for start in range(0, len(rows), step))
        offsets = ((rows[block] - centroids[labels[block]]).astype(np.float64) for block in blocks)
        return xp.concatenate([xp.zeros(0), *((each * each).sum(axis=1) for each in offsets)])

    def rotate(self, xp: Any, rows: Array, signs: Array) -> Array:
        """Return float32 rows after a round for each row of `signs`, which are 1 or -1.

        A round flips signs, and applies Hadamard's transform to as many of the first values as it
        can, or in odd rounds of the last. If that is not all, the two halves are then mixed.
        """
        rows, (n, dim) = rows.astype(np.float32), rows.shape
        size = 1 << dim.bit_length() - 1
        for turn, flips in enumerate(signs):
            rows *= flips
            window = slice(start := turn % 2 * (dim - size), start + size)
            for half in (1 << bit for bit in range(size.bit_length() - 1)):
                rows[:, window] = _butterfly(xp, rows[:, window].reshape(n, -1, 2, half))
            rows[:, window] *= np.float32(size**-0.5)
            if size < dim:
                rows = _butterfly(xp, rows.reshape(n, 1, 2, -1)) * np.float32(0.5**0.5)
        return rows

    def rabitq(
        self,
        xp: Any,
        rows: Array,
        origins: tuple[Array, ...],
        signs: Array,
        scales: Array,
        bits: int,
    ) -> tuple[Array, Array]:
        """Return the uint16 codes of rotated residuals `r`, and six float32 products for each row.

        `origins` is the centroids, the same rotated, `c`, and the labels. A code stands for `u`,
        which is less by `2**(bits - 1) - 0.5`. It rounds `r / max(abs(r))` times the one of
        `scales` that leaves the least angle. With `s` the signs as halves, the products are `r.r`,
        `r.c`, `r.s`, `c.s`, `r.u` and `c.u`.
        """
        centroids, rotated, labels = origins
        r, c, half = (
            self.rotate(xp, rows - centroids[labels], signs),
            rotated[labels],
            2 ** (bits - 1),
        )
        unit = abs(r) / xp.maximum(abs(r).max(axis=1, keepdims=True), 1e-37)
        best, least = xp.zeros_like(r), xp.full((len(r), 1), np.inf)
        for scale in scales:
            sizes = (xp.minimum(xp.floor(unit * scale), half - 1) + 0.5).astype(np.float64)
            fit = (sizes * unit).sum(axis=1) ** 2 / (sizes * sizes).sum(axis=1)
            best, least = (
                xp.where(-fit[:, None] < least, sizes, best),
                xp.minimum(-fit[:, None], least),
            )
        s = xp.where(r >= 0, 0.5, -0.5)
        pairs = (r, r), (r, c), (r, s), (c, s), (r, u := 2 * s * best), (c, u)
        products = xp.stack([(a.astype(np.float64) * b).sum(axis=1) for a, b in pairs], axis=1)
        return (u + (half - 0.5)).astype(np.uint16), products.astype(np.float32)


def _butterfly(xp: Any, pairs: Array) -> Array:
    a, b = pairs[:, :, 0], pairs[:, :, 1]
    return xp.stack([a + b, a - b], axis=2).reshape(len(pairs), -1)
