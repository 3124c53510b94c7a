"""The types and sizes of codes that `tune` chooses among."""

import math
from dataclasses import dataclass

from aliquot_lance._tables.column import VectorColumn

_RQ_BITS = (1, 3, 5, 8)
_MIN_ROWS_FOR_PQ = 1024
_RQ_FACTOR_BYTES = 4  # each factor of RQ's estimate is a float32


@dataclass(frozen=True)
class Quantizer:
    """A type and size of codes, as `create_index` is asked for them."""

    kind: str
    """`"FLAT"`, `"PQ"`, `"SQ"` or `"RQ"`."""
    num_bits: int | None = None
    num_sub_vectors: int | None = None

    def row_bytes(self, dim: int, item_bytes: int) -> int:
        """Return the size of the code of a vector that has `dim` values of `item_bytes` each."""
        if self.kind == "RQ" and self.num_bits:
            return _rq_row_bytes(dim, self.num_bits)
        if self.num_sub_vectors:
            return self.num_sub_vectors
        return dim * item_bytes if self.kind == "FLAT" else dim


FLAT = Quantizer("FLAT")


def quantizers_for(column: VectorColumn) -> list[Quantizer]:
    """Return the quantizers that suit the column. PQ comes last, from its shortest code up."""
    if column.binary:
        return [FLAT]
    quantizers = [FLAT, Quantizer("SQ")]
    if column.dim % 8 == 0:
        quantizers += [Quantizer("RQ", num_bits=bits) for bits in _RQ_BITS]
    if column.n_rows >= _MIN_ROWS_FOR_PQ:
        divisors = [count for count in range(1, column.dim + 1) if column.dim % count == 0]
        for count in divisors:
            quantizers.append(Quantizer("PQ", num_sub_vectors=count))
            if 8 * count >= column.dim:  # This is PQ's default size: a bit for each dimension.
                break
    return quantizers


def _rq_row_bytes(dim: int, num_bits: int) -> int:
    """Return the size of a row's RQ code: a bit for each value, and three float32 factors.

    Further bits take two more factors, and pad the dimension to a multiple of 64.
    """
    size = dim // 8 + 3 * _RQ_FACTOR_BYTES
    if num_bits > 1:
        bytes_per_bit = math.ceil(dim / 64) * 8
        size += bytes_per_bit * (num_bits - 1) + 2 * _RQ_FACTOR_BYTES
    return size
