"""Copying arrays from main memory to a GPU, through a few pinned buffers."""

import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends._kernels import Array

_SLOTS = 4
_SLOT_BYTES = 8 << 20
_SMALL_BYTES = 256 << 10  # too little for a second stream to pay


class _Slot(NamedTuple):
    """A pinned buffer, a staging buffer on the GPU, and the stream that copies between them."""

    pinned: NDArray[np.uint8]
    staged: Array
    stream: Any
    free: Any
    """The event after which the buffers may be filled again."""


class Uploader:
    """Copies on streams of its own, while the caller's stream computes.

    A piece lands in a staging buffer, and the caller's stream moves it on. It cannot go straight
    to its place, because memory from CuPy's pool may still be in use by kernels in that stream.
    """

    def __init__(self, cupy: Any) -> None:
        self._xp = cupy
        self._idle: deque[_Slot | None] = deque([None] * _SLOTS)
        self._free_slots = threading.Semaphore(_SLOTS)

    def send(self, values: NDArray[Any], dtype: np.dtype) -> Array:
        """Return a copy on the current device. `values` may be changed as soon as it returns."""
        if values.size * dtype.itemsize <= _SMALL_BYTES:
            # Copy first: pinned memory of the caller's would still be read after this returns.
            return self._xp.asarray(np.array(values, dtype, order="C"))
        out = self._xp.empty(values.shape, dtype)
        self._fill(out, values)
        return out

    def _fill(self, out: Array, values: NDArray[Any]) -> None:
        """Copy in pieces that fit a slot. A row that is larger than a slot is split in turn."""
        rows_per_slot = _SLOT_BYTES // (out.nbytes // len(out))
        if rows_per_slot:
            for start in range(0, len(out), rows_per_slot):
                piece = slice(start, start + rows_per_slot)
                self._copy(out[piece], values[piece])
        else:
            for row in range(len(out)):
                self._fill(out[row], values[row])

    def _copy(self, out: Array, values: NDArray[Any]) -> None:
        caller = self._xp.cuda.get_current_stream()
        with self._free_slots:
            slot = self._idle.popleft()
            try:
                slot = slot or self._new_slot(caller)
                slot.free.synchronize()
                pinned = slot.pinned[: out.nbytes].view(out.dtype).reshape(out.shape)
                staged = slot.staged[: out.nbytes].view(out.dtype).reshape(out.shape)
                pinned[...] = values
                staged.set(pinned, stream=slot.stream)
                caller.wait_event(slot.stream.record())
                out[...] = staged
                caller.record(slot.free)
            finally:
                self._idle.append(slot)

    def _new_slot(self, caller: Any) -> _Slot:
        cuda = self._xp.cuda
        pinned = np.frombuffer(cuda.alloc_pinned_memory(_SLOT_BYTES), np.uint8, _SLOT_BYTES)
        staged = self._xp.empty(_SLOT_BYTES, np.uint8)
        return _Slot(pinned, staged, cuda.Stream(non_blocking=True), caller.record())
