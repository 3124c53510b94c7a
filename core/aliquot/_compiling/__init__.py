"""Compiling kernels before a job asks for them."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial

from aliquot._compiling import native
from aliquot._errors import StorageError
from aliquot._jit.cache import not_stored, writable_folder
from aliquot._jit.native import store_kernel
from aliquot._jit.threads import thread_count

_MAX_PROCESSES = 8  # each takes 200 MB, and compiles the shared helpers again


def compile_all(report: Callable[[float], None]) -> int:
    """Put every kernel in the cache, and return their number. `report` gets the share done."""
    n_kernels = len(_compilations())
    n_processes = min(thread_count(), _MAX_PROCESSES)
    pool = ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_compile, number) for number in range(n_kernels)]
        for n_done, future in enumerate(as_completed(futures), 1):
            future.result()
            report(n_done / n_kernels)
    finally:
        pool.shutdown(cancel_futures=True)
    return n_kernels


def _compile(number: int) -> None:
    """Compile one kernel, in a worker. It is named by number, since kernels are not pickled."""
    _compilations()[number]()
    if not_stored:
        raise StorageError(f"cannot write kernels to {writable_folder()}; is the disk full?")


def _compilations() -> Sequence[Callable[[], object]]:
    """Return a call that compiles each kernel, in an order that is the same in every process."""
    from aliquot.backends._cpu._signatures import SIGNATURES  # it imports Numba, which is slow

    array_kernels = [partial(kernel.compile, signature) for kernel, signature in SIGNATURES]
    native_kernels = [partial(store_kernel, *kernel) for kernel in native.ALL]
    return array_kernels + native_kernels
