"""RaBitQ (Gao and Long, 2024), with codes of several bits (Gao and others, 2025)."""

from typing import NamedTuple

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Array, Backend

_ROUNDS = 4
_SCALES = 12  # that are tried for each row


class RaBitQCodes(NamedTuple):
    """For rows whose rotated residuals are `r` and rotated centroids `c`. All are on the device."""

    codes: Array
    """uint16 `(n, dim)`. They stand for `u = codes - (2**bits - 1) / 2`, which points along `r`."""
    squares: Array
    """`r.r`, in float32 as the rest are."""
    along_centroid: Array
    """`r.c`"""
    of_signs: tuple[Array, Array]
    """`r.s` and `c.s`, where `s` is the `u` of each code's highest bit alone: 0.5 or -0.5."""
    of_codes: tuple[Array, Array]
    """`r.u` and `c.u`. An estimate of `r.q` without bias is `u.q * r.r / r.u`."""


class RaBitQ:
    """Encodes what rows leave of their centroids, after a random rotation, in 1 to 9 bits a value.

    The rotation is four rounds of flipped signs and Hadamard's transform. `flips` has a bit for
    each value in each round, lowest first, and so `dim / 2` random bytes. 8 must divide `dim`.
    """

    def __init__(self, backend: Backend, centroids: Array, flips: Array, bits: int = 1) -> None:
        self._backend, self._bits = backend, check_integer("bits", bits, 1, 9)
        centroids, flips = backend.to_device(centroids, "f4"), np.asarray(flips, np.uint8)
        if (
            centroids.ndim != 2
            or centroids.shape[1:] != (2 * flips.size,)
            or flips.size % 4
            or not centroids.size
        ):
            raise InvalidValueError(
                f"centroids of shape {centroids.shape} need a dimension that 8 divides, and half "
                f"as many bytes of flips, not {flips.size}"
            )
        signs = 1 - 2.0 * np.unpackbits(flips, bitorder="little").reshape(_ROUNDS, -1)
        self._signs = backend.to_device(signs, "f4")
        with backend.active():
            self._origins = (
                centroids,
                backend._quantizers.rotate(backend.xp, centroids, self._signs),
            )
        # The best scale takes the greatest value to about the last level, or with few, beyond it.
        levels = 2 ** (self._bits - 1)
        self._scales = np.linspace(
            0.94 * levels, levels + 2.5, _SCALES if bits > 1 else 1, dtype="f4"
        )

    def rotate(self, rows: Array) -> Array:
        """Return rows, such as queries, in the space that the codes are of."""
        with (backend := self._backend).active():
            if (rows := backend.to_device(rows, "f4")).shape[1:] != self._signs.shape[1:]:
                raise InvalidValueError(f"rows must have {self._signs.shape[1]} values")
            return backend._quantizers.rotate(backend.xp, rows, self._signs)

    def encode(self, rows: Array, labels: Array) -> RaBitQCodes:
        """Encode each of `rows` less the centroid of its label."""
        backend, (k, dim) = self._backend, self._origins[0].shape
        with backend.active():
            rows, labels = backend.to_device(rows, "f4"), backend.to_device(labels, "i4")
            if rows.shape != (labels.size, dim) or not ((labels >= 0) & (labels < k)).all():
                raise InvalidValueError(f"rows must have {dim} values, and a label under {k:,}")
            origins = *self._origins, labels.reshape(-1)
            codes, p = backend._quantizers.rabitq(
                backend.xp, rows, origins, self._signs, self._scales, self._bits
            )
            return RaBitQCodes(codes, p[:, 0], p[:, 1], (p[:, 2], p[:, 3]), (p[:, 4], p[:, 5]))
