"""The tuned CPU backend: Numba kernels on the package's thread pool.

Each topic's class lays out the arguments, and shares the work among the threads. The compiled code
is in `kernels/`. The third argument of `parallel_for` is a rough cost in processor cycles.
"""

from collections.abc import Callable, Generator, Iterable

from aliquot._errors import UnavailableError
from aliquot._jit.threads import parallel_map, thread_count
from aliquot.backends._base import Backend, Item, Result
from aliquot.backends._cpu.candidates import CpuCandidateKernels
from aliquot.backends._cpu.codes import CpuCodeKernels
from aliquot.backends._cpu.graphs import CpuGraphKernels
from aliquot.backends._cpu.rows import CpuRowKernels
from aliquot.backends._cpu.sketch import CpuSketchKernels
from aliquot.backends._cpu.vectors import CpuVectorKernels


class CpuBackend(
    CpuRowKernels,
    CpuCandidateKernels,
    CpuSketchKernels,
    CpuCodeKernels,
    CpuVectorKernels,
    CpuGraphKernels,
    Backend,
):
    """The backend of `device="cpu"`."""

    priority = 0

    def __init__(self, index: int = 0) -> None:
        if index:
            raise UnavailableError(f"there is no device 'cpu:{index}'; use 'cpu'")
        thread_count()  # refuses a bad setting, which small jobs would never read

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        return parallel_map(work, items)
