"""The GPU's kernels of quantizers."""

import numpy as np

from aliquot.backends._cuda._device import Device
from aliquot.backends._kernels import Array
from aliquot.backends._reference.codes import CodeKernels

# These two are as in codes.cu.
_CODEWORDS = 256
_ROWS_PER_BLOCK = 64


class CudaCodeKernels(CodeKernels):
    _device: Device

    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        device = self._device
        n = len(rows)
        m, k, width = codebook.shape
        words = self.xp.empty((m, width, _CODEWORDS), np.float32)
        words[:, :, :k] = codebook.transpose(0, 2, 1)
        words[:, :, k:] = codebook[:, 0, :, None]  # copies of the first word, which never win
        centroids = labels = None
        if origins is not None:
            centroids = device.packed(origins[0], np.float32)
            labels = device.packed(origins[1], np.int32)
        rows = device.packed(rows, np.float32)
        codes = self.xp.empty((n, m), np.uint8)
        blocks = -(-n // _ROWS_PER_BLOCK) * m
        device.run(
            "codes.encode", rows, n, m, width, words, centroids, labels, codes, blocks=blocks
        )
        return codes
