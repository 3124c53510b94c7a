"""The package's one thread pool. Kernels release the GIL, so plain threads run them in parallel."""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from aliquot._errors import InvalidValueError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_A_TASK = 200_000  # processor cycles; handing a task over costs a good part of that
_ROOT = Path("/")

_thread = threading.local()


def thread_count() -> int:
    """Return `ALIQUOT_NUM_THREADS`, or else the number of CPUs that the process may use.

    On a thread of the pool it is 1: the others are busy with work of their own. So it is after
    the main thread has ended, since Python then closes the pool.
    """
    if hasattr(_thread, "in_pool") or not threading.main_thread().is_alive():
        return 1
    return getattr(_thread, "count", None) or _configured_threads()


@contextmanager
def limit_threads(most: int) -> Iterator[None]:
    """Let this thread's calls use at most so many threads. With 0 or less there is no limit."""
    before, count = getattr(_thread, "count", None), _configured_threads()
    _thread.count = min(count, most) if most > 0 else count
    try:
        yield
    finally:
        _thread.count = before


def _configured_threads() -> int:
    if setting := os.environ.get("ALIQUOT_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise InvalidValueError(f"ALIQUOT_NUM_THREADS must be 1 or more, not {setting!r}")
        return int(setting)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _cpu_quota(_ROOT)))


@functools.cache
def _cpu_quota(root: Path) -> float:
    """Return the least quota, in CPUs, of the process's control groups and of those above them."""
    least, mount = math.inf, root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)  # version 2 names no controller
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                    texts = ((mount / controllers / folder / name).read_text() for name in files)
                    quota, period = map(int, " ".join(texts).split())
                    least = min(least, quota / period if quota > 0 else least)
    return least


@functools.lru_cache(maxsize=1)
def pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "aliquot", setattr, (_thread, "in_pool", True))


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=pool.cache_clear)


def parallel_for(
    task: Callable[[int, int], object], size: int, cycles: float, shares: int = 4
) -> None:
    """Run `task(low, high)` over ranges that cover `[0, size)`, in up to `shares` ranges a thread.

    `cycles` is a rough cost of the whole. Where the ranges fall must not change the result.
    """
    if size <= 1 or cycles < 2 * _WORTH_A_TASK or (threads := thread_count()) == 1:
        task(0, size)
        return
    tasks = min(size, threads * shares, int(cycles // _WORTH_A_TASK))
    edges = [size * i // tasks for i in range(tasks + 1)]
    pending = iter(range(tasks))

    def work() -> None:
        for i in pending:
            task(edges[i], edges[i + 1])

    helpers = [pool(threads).submit(work) for _ in range(min(threads, tasks) - 1)]
    try:
        work()
    finally:
        for _ in pending:  # after an error or an interrupt, leave the helpers nothing to start
            pass
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def parallel_map(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Yield `work(item)` for each item, with a whole item to each thread and few held at once."""
    if (threads := thread_count()) == 1:
        yield from map(work, items)
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool(threads).submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait([future for future in running if not future.cancel()])
