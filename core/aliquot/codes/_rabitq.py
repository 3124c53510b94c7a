"""RaBitQ (Gao and Long, 2024), with codes of several bits (Gao and others, 2025)."""

from typing import NamedTuple

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Array, Backend
from aliquot.backends._reference.codes import RaBitQModel

_ROUNDS = 4
_N_SCALES = 12  # scales that are tried for each row


class RaBitQCodes(NamedTuple):
    """The codes of some rows, and the float32 products that estimates need, all on the device.

    Below, `r` is a row's rotated residual, and `c` its rotated centroid.
    """

    codes: Array
    """uint16 `(n, dim)`. They stand for `u = codes - (2**bits - 1) / 2`, which points along `r`."""
    squares: Array
    """The squared length `r.r`."""
    along_centroid: Array
    """The product `r.c`."""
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
        self._backend = backend
        self._bits = check_integer("bits", bits, 1, 9)
        centroids = backend.to_device(centroids, "f4")
        flips = np.asarray(flips, np.uint8)
        if centroids.shape[1:] != (2 * flips.size,) or flips.size % 4 or not centroids.size:
            raise InvalidValueError(
                f"centroids of shape {centroids.shape} need a dimension that 8 divides, and half "
                f"as many bytes of flips, not {flips.size}"
            )
        signs = 1 - 2.0 * np.unpackbits(flips, bitorder="little").reshape(_ROUNDS, -1)
        self._signs = backend.to_device(signs, "f4")
        with backend.active():
            self._origins = centroids, backend._rabitq_rotate(centroids, self._signs)
        # The best scale takes the greatest value to about the last level, or with few, beyond it.
        n_levels = 2 ** (self._bits - 1)
        n_scales = _N_SCALES if bits > 1 else 1
        self._scales = np.linspace(0.94 * n_levels, n_levels + 2.5, n_scales, dtype="f4")

    def rotate(self, rows: Array) -> Array:
        """Rotate rows, such as queries, into the space of the codes."""
        backend = self._backend
        dim = self._signs.shape[1]
        with backend.active():
            rows = backend.to_device(rows, "f4")
            if rows.shape[1:] != (dim,):
                raise InvalidValueError(f"rows must have {dim} values")
            return backend._rabitq_rotate(rows, self._signs)

    def encode(self, rows: Array, labels: Array) -> RaBitQCodes:
        """Encode each of `rows` less the centroid of its label."""
        backend = self._backend
        centroids, rotated_centroids = self._origins
        k, dim = centroids.shape
        model = RaBitQModel(centroids, rotated_centroids, self._signs, self._scales, self._bits)
        with backend.active():
            rows = backend.to_device(rows, "f4")
            labels = backend.to_device(labels, "i4")
            if rows.shape != (labels.size, dim) or not ((labels >= 0) & (labels < k)).all():
                raise InvalidValueError(f"rows must have {dim} values, and a label under {k:,}")
            codes, products = backend._rabitq_codes(rows, labels.reshape(-1), model)
            rr, rc, rs, cs, ru, cu = products.T
            return RaBitQCodes(codes, rr, rc, of_signs=(rs, cs), of_codes=(ru, cu))
