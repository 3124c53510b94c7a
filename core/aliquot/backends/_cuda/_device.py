"""One CUDA device: opening it, and launching the package's kernels on it."""

import functools
import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import numpy as np

from aliquot._errors import UnavailableError
from aliquot.backends._cuda._uploads import Uploader
from aliquot.backends._kernels import Array

OPTIONS = ("--std=c++17", "--fmad=false")
WARP = 32  # threads

_MIN_CAPABILITY = 70  # the compute capability that brought __match_any_sync
_NO_MAIN_MEMORY = 2  # cudaErrorMemoryAllocation, which is how pinning fails


def source_of(file: str) -> str:
    """Return the whole text of the kernel file `file`.cu."""
    folder = files(__package__) / "kernels"
    return "".join((folder / name).read_text("utf-8") for name in ("common.cuh", f"{file}.cu"))


def open_device(index: int | None) -> "Device":
    """Return the device of this number, or the caller's current one, or say what is missing."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise UnavailableError(
            f"CUDA needs CuPy, which could not be imported ({error}); "
            "install aliquot[cuda12] or aliquot[cuda13], to suit the driver"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        index = cupy.cuda.runtime.getDevice() if index is None else index
    except RuntimeError as error:
        raise UnavailableError(f"CuPy finds no NVIDIA driver, or no GPU ({error})") from error
    if index >= count:
        raise UnavailableError(f"there is no device 'cuda:{index}'; CuPy finds {count}")
    return _working_device(cupy, index)


@functools.cache
def _working_device(cupy: Any, index: int) -> "Device":
    """Return the device of this number, once it has been seen to run a kernel."""
    device = Device(cupy, index)
    try:
        with device.active():
            capability = int(cupy.cuda.Device(index).compute_capability)
            if capability < _MIN_CAPABILITY:
                raise UnavailableError(
                    f"'cuda:{index}' has compute capability {capability / 10}; "
                    f"aliquot needs {_MIN_CAPABILITY / 10}"
                )
            cupy.arange(1).get()  # needs a context, memory and the compiler
    except UnavailableError:
        raise
    except Exception as error:
        raise UnavailableError(f"CuPy cannot run a kernel on 'cuda:{index}' ({error})") from error
    return device


class Device:
    """One GPU. Kernels are compiled at their first use, and run on the caller's current stream."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp = cupy
        self.index = index
        self.uploader = Uploader(cupy)
        self.peak = 0  # the most bytes that CuPy's pool has held
        self._kernels: dict[str, tuple[Any, int]] = {}  # each with the size of its blocks

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the current device, and report a lack of memory in aliquot's terms."""
        cuda = self.xp.cuda
        try:
            with cuda.Device(self.index):
                yield
                self.peak = max(self.peak, self.xp.get_default_memory_pool().total_bytes())
        except (MemoryError, cuda.runtime.CUDARuntimeError) as error:
            in_a_sort = "bad_alloc" in str(error)  # Thrust hides CuPy's error behind its own
            in_pinning = getattr(error, "status", None) == _NO_MAIN_MEMORY
            if not (isinstance(error, cuda.memory.OutOfMemoryError) or in_a_sort or in_pinning):
                raise
            raise UnavailableError(
                f"'cuda:{self.index}' has no memory left ({error}); free some, "
                "set a lower memory_limit, or use device='cpu'"
            ) from error

    def adopt(self, values: Any, dtype: Any) -> Array:
        """Return any library's CUDA array, from any GPU, as a CuPy array on this GPU."""
        xp = self.xp
        source = values.__dlpack_device__()[1]
        if source == self.index:
            return xp.asarray(self._as_cupy(values), dtype=dtype)
        # CuPy orders a copy between GPUs after nothing, and frees its source at once.
        with xp.cuda.Device(source):
            values = xp.asarray(self._as_cupy(values), dtype=dtype, order="C")
            xp.cuda.get_current_stream().synchronize()
        copy = xp.asarray(values)
        xp.cuda.get_current_stream().synchronize()
        return copy

    def _as_cupy(self, values: Any) -> Array:
        """Wrap another library's array. DLPack makes our stream wait for that library's work."""
        return values if isinstance(values, self.xp.ndarray) else self.xp.from_dlpack(values)

    def packed(self, array: Array, dtype: Any) -> Array:
        """Return an array as a kernel reads it: of this type, and in C order."""
        return self.xp.ascontiguousarray(array, dtype)

    def run(self, name: str, *arguments: Any, threads: int = 0, blocks: int = 0) -> None:
        """Launch the kernel `file.name` with at least so many `threads`, or so many `blocks`.

        A whole number is passed as 64 bits, a float as a double, and `None` as a null pointer.
        """
        if name not in self._kernels:
            self._compile(name.partition(".")[0])
        kernel, block_size = self._kernels[name]
        blocks = blocks or -(-threads // block_size)
        if blocks:
            kernel((blocks,), (block_size,), tuple(map(_kernel_argument, arguments)))

    def run_lane_groups(
        self, name: str, n_vectors: int, width: int, before: Any, after: Any
    ) -> None:
        """Launch a `LaneGroup` of common.cuh for each vector of `width` values.

        The kernel's arguments are those of `before`, the lanes of a group, and those of `after`.
        """
        lanes = min(1 << (width - 1).bit_length(), WARP)
        self.run(name, *before, lanes, *after, threads=n_vectors * lanes)

    def _compile(self, file: str) -> None:
        source = source_of(file)
        module = self.xp.RawModule(code=source, options=OPTIONS)
        for size, name in re.findall(r"^KERNEL\((\d+)\) (\w+)", source, re.MULTILINE):
            self._kernels[f"{file}.{name}"] = module.get_function(name), int(size)


def _kernel_argument(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return np.uint64(int(value) % 2**64)
    return np.float64(value) if isinstance(value, float) else value
