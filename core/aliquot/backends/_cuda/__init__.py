"""The CUDA backend: CuPy arrays, and the CUDA C in `kernels/`.

Each topic's class lays out the arguments, and launches its kernels. There is no `graphs.py`, since
graphs are built on the CPU. Any kernel that is not overridden runs its array version on CuPy.
"""

import functools
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import FaultyDeviceError, UnavailableError
from aliquot._jit.threads import parallel_map
from aliquot.backends._base import Backend, Item, Memory, Result
from aliquot.backends._cuda._device import Device, open_device
from aliquot.backends._cuda.candidates import CudaCandidateKernels
from aliquot.backends._cuda.codes import CudaCodeKernels
from aliquot.backends._cuda.rows import CudaRowKernels
from aliquot.backends._cuda.sketch import CudaSketchKernels
from aliquot.backends._cuda.vectors import CudaVectorKernels
from aliquot.backends._kernels import Array
from aliquot.backends._self_check import broken_promises

_DLPACK_CUDA = (2, 13)  # DLPack's codes for device memory, and for managed memory


class CudaBackend(
    CudaRowKernels,
    CudaCandidateKernels,
    CudaSketchKernels,
    CudaCodeKernels,
    CudaVectorKernels,
    Backend,
):
    """Runs each kernel on one GPU, in the caller's current stream."""

    priority = 1

    def __init__(self, device: Device | int | None = None) -> None:
        """Open the GPU of this number and check its kernels. A `Device` is taken unchecked."""
        if isinstance(device, Device):
            self._device = device
        else:
            self._device = open_device(device)
            fault = _first_fault(self._device)
            if fault:
                raise FaultyDeviceError(
                    f"'cuda:{self._device.index}' failed aliquot's check of its kernels: {fault}"
                )
        self.xp = self._device.xp

    @staticmethod
    def device_of(array: Any) -> int | None:
        if not hasattr(array, "__dlpack_device__"):
            return None
        kind, index = array.__dlpack_device__()
        return index if kind in _DLPACK_CUDA else None

    def active(self) -> AbstractContextManager[None]:
        return self._device.active()

    def memory(self) -> Memory:
        with self.active():
            free, total = self.xp.cuda.runtime.memGetInfo()
            pool = self.xp.get_default_memory_pool()
            free += pool.free_bytes()
            limit = pool.get_limit()
            if limit:
                total = min(total, limit)
                free = min(free, limit - pool.used_bytes())
            return Memory(total, free, max(self._device.peak, pool.total_bytes()))

    def to_device(self, values: Any, dtype: Any = None) -> Array:
        with self.active():
            if hasattr(values, "__cuda_array_interface__"):
                if not hasattr(values, "__dlpack__"):
                    values = self.xp.asarray(values)
                return self._device.adopt(values, dtype)
            if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
                values = np.asarray(values, dtype)
            if values.dtype.kind not in "biuf":  # text and dates, which CuPy cannot hold
                return values
            native_dtype = np.dtype(values.dtype if dtype is None else dtype).newbyteorder("=")
            return self._device.uploader.send(np.asarray(values), native_dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        with self.active():
            return super().to_host(array)

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        with self.active():
            stream = self.xp.cuda.get_current_stream()
        if stream.ptr == self.xp.cuda.Stream.ptds.ptr:  # no other thread can use this stream
            return super().map(work, items)

        def in_stream(item: Item) -> Result:
            with self.active(), stream:
                return work(item)

        return parallel_map(in_stream, items)


@functools.cache
def _first_fault(device: Device) -> str | None:
    """Return what is wrong with the kernels on a device, or `None` if they pass their check."""
    try:
        return next(broken_promises(CudaBackend(device)), None)
    except UnavailableError:  # the device has no memory to spare, and may have some later
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
