"""Storage for RaBitQ (RQ).

A row has the signs of its rotated residual, any extra bits, and the factors that estimate a
distance. With a rotated query `q` and a code `u`, Lance's estimate is `add + scale * u.q`, plus the
query's own distance to the centroid.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.codes import RaBitQ
from aliquot_lance._segments.spec import rotation_flips
from aliquot_lance._segments.storage.base import BLOCK_ROWS, Storage, byte_rows

CONFIDENCE = 1.9
"""The number of standard errors in the bound by which a search passes over a row."""

_DEFAULT_BITS = 5
_FACTOR = np.dtype(np.float32)
_ONE_IN_EACH_BYTE = np.uint64(0x0101010101010101)


class Rq(Storage):
    """Stores the sign bits with their factors, and with more than one bit, the rest with theirs."""

    def _set_up(self) -> None:
        spec = self._spec
        self._bits = spec.num_bits or _DEFAULT_BITS
        flips = rotation_flips(self._dim, spec.seed) if spec.flips is None else spec.flips
        self._quantizer = RaBitQ(self._backend, spec.centroids, flips, self._bits)
        self.details = {"num_bits": self._bits}
        self.columns = {
            "_rabit_codes": byte_rows(self._dim // 8),
            "__add_factors": _FACTOR,
            "__scale_factors": _FACTOR,
            "__error_factors": _FACTOR,
        }
        if self._bits > 1:
            n_blocks = math.ceil(self._dim / 64)
            self.columns |= {
                "__blocked_ex_codes": byte_rows(n_blocks * 8 * (self._bits - 1)),
                "__add_factors_ex": _FACTOR,
                "__scale_factors_ex": _FACTOR,
            }
        self.metadata = {
            "rotate_mat_position": None,
            "fast_rotation_signs": flips.tolist(),
            "rotation_type": "fast",
            "code_dim": self._dim,
            "num_bits": self._bits,
            "packed": True,
            "query_estimator": "raw_query",
        }

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        to_host = self._backend.to_host
        encoded = self._quantizer.encode(values, labels)
        squared_lengths = to_host(encoded.squares).astype(np.float64)  # One for each residual.

        # `base` is the row's own term of a distance, and `weight` scales the term with the query.
        if self._spec.metric == "dot":
            weight = 1
            base = 1 - to_host(encoded.along_centroid)
        else:
            weight = 2
            base = squared_lengths

        def add_and_scale(products: tuple[Array, Array]) -> list[NDArray[Any]]:
            """Return the two factors, from a code's products with its residual and centroid."""
            with_residual, with_centroid = map(to_host, products)
            scale = -weight * squared_lengths / _infinite_unless_positive(with_residual)
            return [base - scale * with_centroid, scale]

        # The error grows with the tangent of the angle between a residual and its signs.
        signs_with_residual = to_host(encoded.of_signs[0]).astype(np.float64)
        squared_projections = signs_with_residual**2 * 4 / self._dim
        squared_secants = squared_lengths / _infinite_unless_positive(squared_projections)
        squared_tangents = np.maximum(squared_secants - 1, 0)
        error = CONFIDENCE * weight * np.sqrt(squared_lengths * squared_tangents / (self._dim - 1))

        codes = to_host(encoded.codes)
        extra_bits = self._bits - 1
        signs = np.packbits(codes >= (1 << extra_bits), axis=1, bitorder="little")
        columns = [signs, *add_and_scale(encoded.of_signs), error]
        if extra_bits:
            columns += [_pack_extra_bits(codes, extra_bits), *add_and_scale(encoded.of_codes)]
        return columns

    def arrange(self, codes: NDArray[Any]) -> None:
        """Interleave the half bytes of each block of 32 rows, and transpose the rows left over.

        For each byte of a code, a block has 16 bytes of low halves and then 16 of high halves. Each
        of those bytes pairs a row with the one 16 later, for the rows 0, 8, 1, 9, and so on.
        """
        n_rows, width = codes.shape
        in_blocks = n_rows - n_rows % BLOCK_ROWS
        blocks = codes[:in_blocks].reshape(-1, 2, 2, 8, width).transpose(1, 0, 4, 3, 2)
        first_rows, last_rows = blocks.reshape(2, -1, width, 16)
        low_halves = (first_rows & 0x0F) | (last_rows << 4)
        high_halves = (first_rows >> 4) | (last_rows & 0xF0)
        interleaved = np.concatenate([low_halves, high_halves], axis=2)
        codes[:in_blocks] = interleaved.reshape(in_blocks, width)
        codes[in_blocks:] = codes[in_blocks:].T.copy().reshape(-1, width)


def _infinite_unless_positive(divisors: NDArray[Any]) -> NDArray[Any]:
    """Return divisors that give a quotient of 0 where they were not positive."""
    return np.where(divisors > 0, divisors, np.inf)


def _pack_extra_bits(codes: NDArray[np.uint16], bits: int) -> NDArray[np.uint8]:
    """Pack the low `bits` bits of each code into Lance's blocks of 64 codes.

    `codes` has shape `(n_rows, dim)`, and each row is padded with zeros to whole blocks. With a
    byte for each code, a block is eight 64-bit words, so each operation moves eight codes at once.
    A block becomes `bits` words: an even number of low bits first, and then any odd top bit.
    """
    n_rows, dim = codes.shape
    padded_dim = math.ceil(dim / 64) * 64
    padded = np.zeros((n_rows, padded_dim), np.uint8)
    np.bitwise_and(codes, 2**bits - 1, out=padded[:, :dim], casting="unsafe")
    if bits == 1:
        return np.packbits(padded, axis=1, bitorder="little")
    if bits == 8:
        return padded
    words = padded.view("<u8").reshape(-1, 8).T  # `words[i]` has word `i` of every block.

    def move(word: int, start: int, count: int, to: int) -> Any:
        """Return `count` bits from bit `start` of each byte of a word, moved to bit `to`."""
        mask = _ONE_IN_EACH_BYTE * (2**count - 1)
        return ((words[word] >> start) & mask) << to

    even_bits = bits - bits % 2
    packed = []
    if even_bits == 2:
        for first in 0, 1:
            packed.append(sum(move(first + shift, 0, 2, to=shift) for shift in (0, 2, 4, 6)))
    elif even_bits == 4:
        pairs = [(0, 1), (2, 3), (4, 5), (6, 7)] if bits == 4 else [(0, 2), (1, 3), (4, 6), (5, 7)]
        for low, high in pairs:
            packed.append(move(low, 0, 4, to=0) | move(high, 0, 4, to=4))
    else:
        # The codes of the last two words are dealt over the top two bits of the first six.
        for word in range(6):
            top_bits = move(6 + word % 2, word - word % 2, 2, to=6)
            packed.append(move(word, 0, 6, to=0) | top_bits)
    if bits % 2:
        packed.append(sum(move(word, even_bits, 1, to=word) for word in range(8)))
    return np.stack(packed, axis=1).view(np.uint8).reshape(n_rows, padded_dim * bits // 8)
