"""The protocol of a backend: the methods of its device, and a class of kernels for each topic."""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from aliquot.backends._kernels import Array
from aliquot.backends._reference.candidates import CandidateKernels
from aliquot.backends._reference.codes import CodeKernels
from aliquot.backends._reference.graphs import GraphKernels
from aliquot.backends._reference.rows import UNSUMMED_BITS as UNSUMMED_BITS
from aliquot.backends._reference.rows import RowKernels
from aliquot.backends._reference.sketch import SketchKernels
from aliquot.backends._reference.vectors import ClusterSums as ClusterSums  # old pickles look here
from aliquot.backends._reference.vectors import VectorKernels

Item = TypeVar("Item")
Result = TypeVar("Result")

_CPU_BATCH_BYTES = 4 << 20  # a batch that a processor's cache holds
_MAX_GPU_BATCH_BYTES = 64 << 20  # a batch that hides the cost of launching kernels


class Memory(NamedTuple):
    """A device's own memory, in bytes."""

    total: int
    free: int
    peak: int
    """The most memory that this process's arrays have held at once."""


class Backend(
    RowKernels, CandidateKernels, SketchKernels, CodeKernels, VectorKernels, GraphKernels
):
    """A device: an array namespace, and a short list of coarse kernels.

    This class is a complete, slow backend on NumPy. A subclass sets `xp` and the two transfers,
    which makes every kernel work on its device, and then overrides those worth tuning.

    Kernels take and return arrays on the device and never change their arguments. Vectors are
    finite float32. The backend owns its threads and streams, and no result depends on them.

    In every subclass too, a kernel runs inside `active()`, and only once its arguments have the
    shapes, types and ranges that its docstring gives.
    """

    xp: Any = np
    """The array namespace: NumPy, or a module with its interface."""

    priority: ClassVar[int] = -1
    """The rank under `device="auto"`. The CPU has 0, and only a backend above 0 is preferred."""

    @staticmethod
    def device_of(array: Any) -> int | None:
        """Return the number of the device that holds `array`, if this backend runs such devices."""
        return None

    def active(self) -> AbstractContextManager[None]:
        """Return the context in which `xp` makes and computes arrays on this device.

        Whoever uses `xp` enters it first. The backend's public methods enter it themselves.
        """
        return nullcontext()

    def memory(self) -> Memory | None:
        """Return the state of the device's memory, or `None` if the device uses main memory."""
        return None

    def batch_bytes(self) -> int:
        """Return how much data to hand the device at once, when it is streamed in by `map`."""
        memory = self.memory()
        if memory is None:
            return _CPU_BATCH_BYTES
        return max(min(memory.free // 256, _MAX_GPU_BATCH_BYTES), 1)

    def to_device(self, values: Any, dtype: Any = None) -> Array:
        """Return `values` as an array on the device, copied only if need be."""
        return self.xp.asarray(_off_gpu(values), dtype=dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        """Return a device array as a NumPy array."""
        return np.asarray(_off_gpu(array))

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """Yield `work(item)` for each item, in order.

        A backend may work on a few items at once, so that one batch is read while another is
        computed. `work` must therefore be safe to call from several threads.
        """
        return (work(item) for item in items)


def _off_gpu(values: Any) -> Any:
    """Copy a CUDA array to main memory, which CuPy does only when asked. Return others as given."""
    if hasattr(values, "__cuda_array_interface__"):
        return values.get() if hasattr(values, "get") else np.from_dlpack(values, device="cpu")
    return values


def on_device_of(array: Any) -> AbstractContextManager[Any]:
    """Return the context in which to compute on an array whose backend is not known."""
    device = getattr(array, "device", None)
    return device if isinstance(device, AbstractContextManager) else nullcontext()
