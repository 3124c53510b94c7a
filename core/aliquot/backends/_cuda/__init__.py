"""The CUDA backend: CuPy arrays, and the kernels in `kernels/`."""

import functools
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import FaultyDeviceError, UnavailableError
from aliquot._jit.threads import parallel_map
from aliquot.backends._base import Array, Backend, ClusterSums, Item, Memory, Result
from aliquot.backends._cuda import _nearest, _rows, _summaries, _vectors
from aliquot.backends._cuda._device import Device, open_device
from aliquot.backends._ids import IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._self_check import broken_promises
from aliquot.backends._summary import Segments, Summary

_DLPACK_CUDA = (2, 13)  # device memory, and managed memory

Method = TypeVar("Method", bound=Callable[..., Any])


def _on_device(method: Method) -> Method:
    @functools.wraps(method)
    def call(self: Backend, *arguments: Any, **keywords: Any) -> Any:
        with self.active():
            return method(self, *arguments, **keywords)

    return cast(Method, call)


class CudaBackend(Backend):
    """Runs each kernel on one GPU, in the caller's current stream."""

    priority = 1

    def __init__(self, device: Device | int | None = None) -> None:
        self._device = device if isinstance(device, Device) else open_device(device)
        self.xp = self._device.xp
        if not isinstance(device, Device) and (fault := _fault_of(self._device)):
            raise FaultyDeviceError(
                f"'cuda:{self._device.index}' failed aliquot's check of its kernels: {fault}"
            )

    @staticmethod
    def device_of(array: Any) -> int | None:
        kind, index = getattr(array, "__dlpack_device__", lambda: (None, None))()
        return index if kind in _DLPACK_CUDA else None

    def active(self) -> AbstractContextManager[None]:
        return self._device.active()

    @_on_device
    def memory(self) -> Memory:
        free, total = self.xp.cuda.runtime.memGetInfo()
        pool = self.xp.get_default_memory_pool()
        free += pool.free_bytes()
        if limit := pool.get_limit():
            total, free = min(total, limit), min(free, limit - pool.used_bytes())
        return Memory(total, free, max(self._device.peak, pool.total_bytes()))

    @_on_device
    def to_device(self, values: Any, dtype: Any = None) -> Array:
        if hasattr(values, "__cuda_array_interface__"):
            if not hasattr(values, "__dlpack__"):
                values = self.xp.asarray(values)
            return self._device.adopt(values, dtype)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            values = np.asarray(values, dtype)
        if values.dtype.kind not in "biuf":  # text and dates, which CuPy cannot hold
            return values
        kind = np.dtype(values.dtype if dtype is None else dtype).newbyteorder("=")
        return self._device.uploader.send(np.asarray(values), kind)

    @_on_device
    def to_host(self, array: Array) -> NDArray[Any]:
        return super().to_host(array)

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        with self.active():
            stream = self.xp.cuda.get_current_stream()
        if stream.ptr == self.xp.cuda.Stream.ptds.ptr:  # the caller's own, out of others' reach
            return super().map(work, items)

        def in_stream(item: Item) -> Result:
            with self.active(), stream:
                return work(item)

        return parallel_map(in_stream, items)

    _ranking_gradient = _on_device(Backend._ranking_gradient)

    def random_words(self, stream: Stream, positions: Array) -> Array:
        return _rows.random_words(self._device, stream, positions)

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        if start == stop:
            return self.xp.empty(0, np.int64)
        limits = self.xp.atleast_1d(self.to_device(chances, np.float64))
        return _rows.draw_rows(self._device, stream, start, stop, limits)

    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        return _rows.draw_ids(self._device, stream, table, sets, start, count)

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        return _rows.gradient_norms(self._device, grad, hess, regularization)

    def tally(self, values: Array, low: int, shift: int) -> Array:
        return _rows.tally(self._device, values, low, shift)

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        if n_parts > _rows.MOST_PARTS:
            return super().partition(values, keys, n_parts)
        return _rows.partition(self._device, values, keys, n_parts)

    def squared_lengths(self, rows: Array) -> Array:
        return _vectors.squared_lengths(self._device, rows)

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        return _nearest.nearest(self._device, rows, points, count, dot, among)

    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        return _vectors.codes(self._device, rows, codebook, origins)

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        return _vectors.residuals(self._device, rows, picks, labels, centroids)

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        return _vectors.cluster_sums(self._device, rows, labels, centroids)

    def summarize(self, segments: Segments, size: int) -> Summary:
        return _summaries.summarize(self._device, segments, size)

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        return _summaries.merge(self._device, a, b, size)


@functools.cache
def _fault_of(device: Device) -> str | None:
    try:
        return next(broken_promises(CudaBackend(device)), None)
    except UnavailableError:  # it has no memory to spare, and may have later
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
