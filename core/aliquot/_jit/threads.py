"""The package's one thread pool. Kernels release the GIL, so plain threads run them in parallel.

All parallel computation runs on `pool`, in one of three ways:

- `parallel_for` splits one loop into ranges, and waits for them. It is for array kernels. The
  calling thread works too.
- `parallel_map` gives each item of a stream to a thread, and yields the results in order. It is for
  batches, and the calling thread is free to read the next one.
- A `team.Team` borrows threads of the pool, and keeps them waiting in compiled code between native
  kernels. It is for trees, whose kernels are too short to wake a thread for each.

On a thread of the pool, `thread_count` is 1. So nested work runs on the thread that asks for it,
and no task of the pool ever waits for another.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

from aliquot._errors import InvalidValueError
from aliquot._jit.cpu_limits import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_RANGE_CYCLES = 200_000  # handing a range to another thread costs a good part of this


class _ThreadState(threading.local):
    is_in_pool = False
    limit: int | None = None
    """The number of threads that `limit_threads` allows this thread's calls."""


_this_thread = _ThreadState()


def thread_count() -> int:
    """Return `ALIQUOT_NUM_THREADS`, or else the number of CPUs that the process may use.

    `limit_threads` may lower the count. It is 1 on a thread of the pool, since the other threads
    have work of their own. It is also 1 after the main thread has ended, since Python then closes
    the pool.
    """
    if _this_thread.is_in_pool or not threading.main_thread().is_alive():
        return 1
    return _this_thread.limit or _configured_threads()


@contextmanager
def limit_threads(most: int) -> Iterator[None]:
    """Let this thread's calls use at most `most` threads. With 0 or less there is no limit."""
    previous_limit = _this_thread.limit
    configured = _configured_threads()
    _this_thread.limit = min(configured, most) if most > 0 else configured
    try:
        yield
    finally:
        _this_thread.limit = previous_limit


def _configured_threads() -> int:
    setting = os.environ.get("ALIQUOT_NUM_THREADS")
    if not setting:
        return usable_cpus()
    if not setting.isdecimal() or int(setting) < 1:
        raise InvalidValueError(f"ALIQUOT_NUM_THREADS must be 1 or more, not {setting!r}")
    return int(setting)


@functools.lru_cache(maxsize=1)
def pool(n_threads: int) -> ThreadPoolExecutor:
    """Return the pool. Asking for another size replaces it, and the old one finishes its tasks."""
    return ThreadPoolExecutor(n_threads, thread_name_prefix="aliquot", initializer=_join_pool)


def _join_pool() -> None:
    _this_thread.is_in_pool = True


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=pool.cache_clear)


def parallel_for(
    task: Callable[[int, int], object], size: int, cycles: float, shares: int = 4
) -> None:
    """Run `task(low, high)` on ranges that cover `[0, size)`, and wait for them all.

    `cycles` is a rough cost of the whole loop in processor cycles, and a cheap loop is not split.
    There are at most `shares` ranges for each thread. The result must not depend on where the
    ranges fall.
    """
    is_worth_splitting = size > 1 and cycles >= 2 * _MIN_RANGE_CYCLES
    n_threads = thread_count() if is_worth_splitting else 1
    if n_threads == 1:
        task(0, size)
        return
    n_ranges = min(size, n_threads * shares, int(cycles // _MIN_RANGE_CYCLES))
    edges = [size * i // n_ranges for i in range(n_ranges + 1)]
    # All the threads take from this one queue, and reach `task` only through it. A cancelled
    # worker lingers in the pool, and must not keep the task's arrays in memory.
    unclaimed = deque(functools.partial(task, low, high) for low, high in pairwise(edges))

    def run_ranges() -> None:
        while True:
            try:
                run_range = unclaimed.popleft()
            except IndexError:
                return
            run_range()

    n_workers = min(n_threads, n_ranges) - 1
    workers = [pool(n_threads).submit(run_ranges) for _ in range(n_workers)]
    try:
        run_ranges()
    finally:
        unclaimed.clear()  # after an error or an interrupt, leave the workers nothing to start
    for worker in workers:
        has_started = not worker.cancel()
        if has_started:
            worker.result()


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `work(item)` for each item, in order. Each item is worked on by one thread.

    About two items for each thread are held at once. Once the generator ends or is closed, none of
    its work is still running.
    """
    n_threads = thread_count()
    if n_threads == 1:
        yield from map(work, items)
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool(n_threads).submit(work, item))
            if len(running) > 2 * n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        started = [future for future in running if not future.cancel()]
        wait(started)
