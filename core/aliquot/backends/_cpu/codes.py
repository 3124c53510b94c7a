"""The CPU's kernels of quantizers."""

from functools import partial

import numpy as np

from aliquot._jit.decorators import frozen
from aliquot._jit.threads import parallel_for
from aliquot._jit.vectors import LANES
from aliquot.backends._cpu.kernels import pq, rabitq, scalar
from aliquot.backends._kernels import Array
from aliquot.backends._reference.codes import CodeKernels, RaBitQModel, Shaping


class CpuCodeKernels(CodeKernels):
    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        return self._shaped_codes(rows, codebook, origins, Shaping())

    def _shaped_codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None, shaping: Shaping
    ) -> Array:
        n, dim = rows.shape
        m, k, _ = codebook.shape
        centroids, labels = origins or (np.zeros((1, dim)), np.zeros(n, np.int32))
        codes = np.empty((n, m), np.uint8)
        task = partial(
            pq.encode,
            frozen(rows, np.float32),
            frozen(centroids, np.float32),
            frozen(labels, np.int32),
            pq.lay_out(codebook),
            shaping,
            codes,
        )
        parallel_for(task, n, rows.size * (2 + k / 16))
        return codes

    def _scalar_codes(self, rows: Array, low: float, factor: float) -> Array:
        codes = np.empty(rows.shape, np.uint8)
        values = frozen(rows, np.float32).reshape(-1)
        task = partial(scalar.encode, values, float(low), float(factor), codes.reshape(-1))
        parallel_for(task, rows.size, rows.size)
        return codes

    def _row_ranges(self, rows: Array) -> tuple[Array, Array]:
        lows, highs = np.empty((2, len(rows)), np.float32)
        task = partial(scalar.row_ranges, frozen(rows, np.float32), lows, highs)
        parallel_for(task, len(rows), rows.size)
        return lows, highs

    def _rabitq_codes(self, rows: Array, labels: Array, model: RaBitQModel) -> tuple[Array, Array]:
        codes = np.empty(rows.shape, np.uint16)
        products = np.empty((len(rows), rabitq.N_PRODUCTS), np.float32)
        model = RaBitQModel(
            centroids=frozen(model.centroids, np.float32),
            rotated_centroids=frozen(model.rotated_centroids, np.float32),
            signs=frozen(model.signs, np.float32),
            scales=frozen(model.scales, np.float32),
            bits=model.bits,
        )
        rows = frozen(rows, np.float32)
        task = partial(rabitq.encode, rows, frozen(labels, np.int32), model, codes, products)
        parallel_for(task, -(-len(rows) // LANES), 10 * rows.size)
        return codes, products
