"""RaBitQ: each residual's signs, its further bits, and the factors that estimate a distance.

With a rotated query `q` and a code `u`, Lance's estimate is `add + scale * u.q`, plus the query's
own distance to the centroid.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.codes import RaBitQ
from aliquot_lance._segments.spec import rotation_flips
from aliquot_lance._segments.storage.base import BLOCK_ROWS, Storage, byte_rows

_DEFAULT_BITS = 5
CONFIDENCE = 1.9  # standard errors, in the bound by which a search passes over a row
_ONES = np.uint64(0x0101010101010101)


class Rq(Storage):
    def _describe(self) -> None:
        spec, dim, factor = self._spec, self._dim, np.dtype(np.float32)
        self._bits = spec.num_bits or _DEFAULT_BITS
        flips = rotation_flips(dim, spec.seed) if spec.flips is None else spec.flips
        self._quantizer = RaBitQ(self._backend, spec.centroids, flips, self._bits)
        self.details = {"num_bits": self._bits}
        self.columns = {"_rabit_codes": byte_rows(dim // 8)}
        self.columns |= {f"__{name}_factors": factor for name in ("add", "scale", "error")}
        if self._bits > 1:
            self.columns["__blocked_ex_codes"] = byte_rows(-(-dim // 64) * 8 * (self._bits - 1))
            self.columns |= {f"__{name}_factors_ex": factor for name in ("add", "scale")}
        self.metadata = {
            "rotate_mat_position": None,
            "fast_rotation_signs": flips.tolist(),
            "rotation_type": "fast",
            "code_dim": dim,
            "num_bits": self._bits,
            "packed": True,
            "query_estimator": "raw_query",
        }

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        found, host = self._quantizer.encode(values, labels), self._backend.to_host
        squares, is_dot = host(found.squares).astype(np.float64), self._spec.metric == "dot"
        weight, base = (1, 1 - host(found.along_centroid)) if is_dot else (2, squares)

        def factors(products: tuple[Array, Array]) -> list[NDArray[Any]]:
            own, with_centroid = map(host, products)
            scale = -weight * squares / np.where(own > 0, own, np.inf)
            return [base - scale * with_centroid, scale]

        aligned = host(found.of_signs[0]).astype(np.float64) ** 2 * 4 / self._dim
        tangents = np.maximum(squares / np.where(aligned > 0, aligned, np.inf) - 1, 0)
        error = CONFIDENCE * weight * np.sqrt(squares * tangents / (self._dim - 1))
        codes, extra = host(found.codes), self._bits - 1
        columns = [np.packbits(codes >= 1 << extra, 1, "little"), *factors(found.of_signs), error]
        return [*columns, _blocked(codes, extra), *factors(found.of_codes)] if extra else columns

    def arrange(self, codes: NDArray[Any]) -> None:
        """Interleave the half bytes of each block of rows, and transpose the rows left over."""
        whole, width = len(codes) - len(codes) % BLOCK_ROWS, codes.shape[1]
        blocks = codes[:whole].reshape(-1, 2, 2, 8, width).transpose(1, 0, 4, 3, 2)
        a, b = blocks.reshape(2, -1, width, 16)
        codes[:whole] = np.concatenate([a & 15 | b << 4, a >> 4 | b & 240], 2).reshape(whole, width)
        codes[whole:] = codes[whole:].T.copy().reshape(-1, width)


def _blocked(codes: NDArray[np.uint16], bits: int) -> NDArray[np.uint8]:
    """Pack the low `bits` of each code in blocks of 64, eight bytes at a time."""
    n, dim = codes.shape
    padded = np.zeros((n, dim + -dim % 64), np.uint8)
    np.bitwise_and(codes, 2**bits - 1, out=padded[:, :dim], casting="unsafe")
    if bits in (1, 8):
        return np.packbits(padded, 1, "little") if bits == 1 else padded
    words, even = padded.view("<u8").reshape(-1, 8).T, bits - bits % 2

    def part(word: int, start: int, count: int, to: int) -> Any:
        return (words[word] >> start & _ONES * (2**count - 1)) << to

    if even == 2:
        out = [sum(part(i + 2 * run, 0, 2, 2 * run) for run in range(4)) for i in (0, 1)]
    elif even == 4:
        pairs = [(0, 1), (2, 3), (4, 5), (6, 7)] if bits == 4 else [(0, 2), (1, 3), (4, 6), (5, 7)]
        out = [part(low, 0, 4, 0) | part(high, 0, 4, 4) for low, high in pairs]
    else:  # the last sixteen codes are dealt over the top of the others
        out = [part(i, 0, 6, 0) | part(6 + i % 2, i - i % 2, 2, 6) for i in range(6)]
    out += [sum(part(word, even, 1, word) for word in range(8))] if bits % 2 else []
    return np.stack(out, axis=1).view(np.uint8).reshape(n, padded.shape[1] * bits // 8)
