"""Storage for product quantization (PQ)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Array
from aliquot_lance._segments.messages import tensor
from aliquot_lance._segments.storage.base import Storage, byte_rows


class Pq(Storage):
    """Stores a code for each sub-vector of the residual, or under dot of the vector itself."""

    whole_partitions = True

    def _set_up(self) -> None:
        codebook = self._spec.codebook
        assert codebook is not None
        n_sub_vectors, n_codewords, _ = codebook.shape
        self._bits = n_codewords.bit_length() - 1
        self.columns = {"__pq_code": byte_rows(n_sub_vectors * self._bits // 8)}
        self.details = {"num_bits": self._bits, "num_sub_vectors": n_sub_vectors}
        self.metadata = {
            "codebook_position": 2,
            "nbits": self._bits,
            "num_sub_vectors": n_sub_vectors,
            "dimension": self._dim,
            "codebook_tensor": [],
            "transposed": True,
        }
        # Lance declares this shape, though the values are ordered by sub-vector and then by code.
        declared = codebook.reshape(n_codewords, self._dim)
        self.buffers = [tensor(declared).SerializeToString()]
        self._codebook = self._backend.to_device(codebook, np.float32)
        self._centroids = self._backend.to_device(self._spec.centroids, np.float32)

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        origins = None if self._spec.metric == "dot" else (self._centroids, labels)
        shaping = self._spec.shaping or Shaping()
        codes = self._backend._shaped_codes(values, self._codebook, origins, shaping)
        if self._bits == 4:  # Two codes share a byte, with the first in the low half.
            codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
        return [self._backend.to_host(codes)]

    def decode(self, codes: NDArray[np.uint8]) -> NDArray[Any]:
        """Return the vectors that rows of stored codes stand for, with no centroid added."""
        codebook = self._backend.to_host(self._codebook)
        n_rows = len(codes)
        if self._bits == 4:
            codes = np.stack([codes & 0x0F, codes >> 4], axis=2).reshape(n_rows, -1)
        codewords = codebook[np.arange(len(codebook)), codes]
        return np.asarray(codewords).reshape(n_rows, -1)

    def arrange(self, codes: NDArray[Any]) -> None:
        """Transpose the codes, so that the first byte of every row comes first, and so on."""
        codes[:] = codes.T.copy().reshape(codes.shape)
