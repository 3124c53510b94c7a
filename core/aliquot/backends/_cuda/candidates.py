"""The GPU's kernels of candidate samplers."""

import numpy as np

from aliquot.backends._cuda._device import Device
from aliquot.backends._ids import KINDS, IdTable
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._reference.candidates import CandidateKernels


class CudaCandidateKernels(CandidateKernels):
    _device: Device

    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        device = self._device
        kind, size, values = table
        ids = self.xp.empty((len(sets), count), np.int64)
        n_bits = (size if kind == "log_uniform" else size - 1).bit_length()
        if values is not None:
            values = device.packed(values, values.dtype)
        device.run(
            "draws.draw_ids",
            KINDS.index(kind),
            size,
            n_bits,
            values,
            stream.step,
            stream.key,
            device.packed(sets, np.int64),
            start,
            count,
            ids.size,
            ids,
            threads=ids.size,
        )
        return ids
