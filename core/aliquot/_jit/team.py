"""Threads that share the tasks of native kernels, as in OpenMP's `parallel for`.

A team has no threads of its own. Its workers are tasks of the one pool in `threads`. But waking a
thread of the pool takes as long as a short kernel, and a tree needs some twenty kernels in a row.
So a worker waits for the next kernel in compiled code, and goes back to the pool only after about a
millisecond without one. The module `tasks` has that compiled code.

Use a team for native kernels, and `threads.parallel_for` for array kernels.
"""

import ctypes
import functools
import os
import threading
from concurrent.futures import Future
from contextlib import suppress

import numpy as np

from aliquot._jit.native import Kernel, load_kernel
from aliquot._jit.structs import CACHE_LINE, Int64s, Struct, aligned, struct
from aliquot._jit.threads import pool, thread_count

QUEUE_WORDS = CACHE_LINE // 8
"""The int64 from one thread's queue of tasks to the next, so each has a cache line to itself."""


@struct
class Team(Struct):
    """The calling thread, which is number 0, and its workers."""

    size: int
    function: int
    """The address of the kernel whose tasks are being shared."""
    argument: int
    """The address of that kernel's struct."""
    first_task: int
    queues: Int64s
    """`[thread, QUEUE_WORDS]`: the count of unclaimed tasks, and then the end of their range."""
    unfinished: Int64s
    """A pointer to the count of tasks that have not finished."""
    is_busy: Int64s
    """A pointer to a flag that keeps workers from leaving while the caller is in a kernel."""

    @classmethod
    def of(cls, size: int) -> "Team":
        """Return a team of `size` threads. Its workers start when it first has tasks to share."""
        lines = aligned((size + 2, QUEUE_WORDS), np.int64)
        team = cls(size=size, queues=lines[:size], unfinished=lines[-2], is_busy=lines[-1])
        vars(team)["workers"] = {}
        return team

    def run(self, kernel: Kernel, argument: Struct, n_tasks: int, first_task: int = 0) -> None:
        """Run `n_tasks` tasks, numbered from `first_task`, on all the threads, and wait."""
        self.function = kernel.address
        self.argument = ctypes.addressof(argument)
        self.first_task = first_task
        run_posted = load_kernel("_jit.tasks.run_posted", Team)
        self.lead(run_posted, self, first_task + n_tasks, wake=n_tasks > 1)

    def lead(self, kernel: Kernel, argument: Struct, task: int = 0, *, wake: bool = True) -> None:
        """Run one task on this thread, of a kernel that shares out work by `tasks.run_tasks`."""
        try:
            self.is_busy[0] = 1
            if wake:
                self._wake_workers()
            kernel(argument, task)
        finally:
            self.is_busy[0] = 0

    def _wake_workers(self) -> None:
        workers: dict[int, Future[None]] = vars(self)["workers"]
        for thread in range(1, self.size):
            if thread not in workers or workers[thread].done():
                serve = load_kernel("_jit.tasks.serve", Team)
                # Python closes the pool when the main thread ends. The caller then works alone.
                with suppress(RuntimeError):
                    workers[thread] = pool(self.size).submit(serve, self, 0, thread)


def current_team() -> Team:
    """Return this thread's team, which has as many threads as it may use."""
    return _team_of(os.getpid(), threading.get_ident(), thread_count())


@functools.lru_cache(maxsize=64)
def _team_of(process: int, caller: int, size: int) -> Team:
    """Return a team that no other calling thread shares, and that a forked child does not reuse."""
    return Team.of(size)
