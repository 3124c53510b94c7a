"""The GPU's kernels of row samplers."""

import numpy as np

from aliquot.backends._cuda._device import WARP, Device
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._reference.rows import BUCKETS, RowKernels

_MAX_PARTS = 256  # as in partition.cu
_TALLIED_PER_BLOCK = 1 << 16  # as in scores.cu
_KEYS_PER_WARP = 4096
_ROWS_PER_MARK = 32
_THREADS_PER_MARK = 8


class CudaRowKernels(RowKernels):
    _device: Device

    def random_words(self, stream: Stream, positions: Array) -> Array:
        device = self._device
        n = len(positions)
        words = self.xp.empty((n, 4), np.uint32)
        positions = device.packed(positions, np.int64)
        device.run("draws.random_words", positions, n, stream.step, stream.key, words, threads=n)
        return words

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        xp = self.xp
        device = self._device
        if start == stop:
            return xp.empty(0, np.int64)
        probabilities = xp.atleast_1d(self.to_device(chances, np.float64))
        n_marks = (stop - 1) // _ROWS_PER_MARK - start // _ROWS_PER_MARK + 1
        marks = xp.empty(n_marks, np.uint32)
        counts = xp.empty(n_marks, np.int32)
        device.run(
            "draws.mark_rows",
            start,
            stop,
            device.packed(probabilities, np.float64),
            probabilities.size > 1,
            stream.step,
            stream.key,
            n_marks,
            marks,
            counts,
            threads=_THREADS_PER_MARK * n_marks,
        )
        ends = xp.cumsum(counts, dtype=np.int64)
        rows = xp.empty(int(ends[-1]), np.int64)
        device.run("draws.list_rows", start, marks, ends, n_marks, rows, threads=n_marks)
        return rows

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        device = self._device
        n, n_targets = grad.shape
        dtype = np.result_type(grad.dtype, hess.dtype, np.float32)
        norms = self.xp.empty(n)
        device.run(
            "scores.gradient_norms",
            device.packed(grad, dtype),
            device.packed(hess, dtype),
            dtype.itemsize == 8,
            n,
            n_targets,
            float(regularization),
            norms,
            threads=n,
        )
        return norms

    def tally(self, values: Array, low: int, shift: int) -> Array:
        n = len(values)
        histogram = self.xp.zeros((2, BUCKETS), np.int64)
        bits = self._device.packed(values, np.float64).view(np.int64)
        n_blocks = -(-n // _TALLIED_PER_BLOCK)
        self._device.run("scores.tally", bits, n, low, shift, histogram, blocks=n_blocks)
        return histogram

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        if n_parts > _MAX_PARTS:
            return super().partition(values, keys, n_parts)
        xp = self.xp
        device = self._device
        n = len(values)
        n_chunks = n // _KEYS_PER_WARP + 1
        values = device.packed(values, np.int64)
        keys = device.packed(keys, np.int32)
        inputs = values, keys, n, n_parts, n_chunks
        counts = xp.zeros(n_parts * n_chunks + 1, np.int64)
        moved = xp.empty(n, np.int64)
        # The first launch only counts the keys, and the second moves the values.
        device.run("partition.deal", *inputs, counts[1:], None, threads=WARP * n_chunks)
        starts = xp.cumsum(counts)
        if n:
            device.run("partition.deal", *inputs, starts, moved, threads=WARP * n_chunks)
        return moved, starts[::n_chunks].copy()
