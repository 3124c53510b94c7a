"""Product quantization: of residuals, or under dot of the vectors themselves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._indexes import Shaping
from aliquot.backends import Array
from aliquot_lance._segments.messages import tensor
from aliquot_lance._segments.storage.base import Storage, byte_rows


class Pq(Storage):
    whole_partitions = True

    def _describe(self) -> None:
        codebook = self._spec.codebook
        assert codebook is not None
        m, bits = len(codebook), codebook.shape[1].bit_length() - 1
        self.columns = {"__pq_code": byte_rows(m * bits // 8)}
        self.details = {"num_bits": bits, "num_sub_vectors": m}
        self.metadata = {
            "codebook_position": 2,
            "nbits": bits,
            "num_sub_vectors": m,
            "dimension": self._dim,
            "codebook_tensor": [],
            "transposed": True,
        }
        # Its declared shape is not its order, which is by sub-vector and then by code.
        self.buffers = [tensor(codebook.reshape(2**bits, self._dim)).SerializeToString()]
        self._codebook, self._centroids = (
            self._backend.to_device(part, np.float32) for part in (codebook, self._spec.centroids)
        )

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        origins = None if self._spec.metric == "dot" else (self._centroids, labels)
        codes = self._backend._shaped_codes(
            values, self._codebook, origins, self._spec.shaping or Shaping()
        )
        if self.details["num_bits"] == 4:  # two to a byte, the first in the low half
            codes = codes[:, 0::2] | codes[:, 1::2] << 4
        return [self._backend.to_host(codes)]

    def decode(self, codes: NDArray[np.uint8]) -> NDArray[Any]:
        """Return what stored codes stand for, without any centroid."""
        codebook = self._backend.to_host(self._codebook)
        if self.details["num_bits"] == 4:
            codes = np.stack([codes & 15, codes >> 4], axis=2).reshape(len(codes), -1)
        return np.asarray(codebook[np.arange(len(codebook)), codes]).reshape(len(codes), -1)

    def arrange(self, codes: NDArray[Any]) -> None:
        codes[:] = codes.T.copy().reshape(codes.shape)
