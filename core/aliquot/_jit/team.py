"""Threads that share the tasks of native kernels, as in OpenMP's `parallel for`.

Waking a thread of the pool takes as long as a short kernel, and a tree needs some twenty in a row.
So a worker waits for the next kernel in compiled code, and goes back to the pool only after about a
millisecond without one. `tasks` has the compiled half.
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
"""Each thread's queue of tasks has a cache line to itself."""


@struct
class Team(Struct):
    """The calling thread, which is number 0, and its workers."""

    size: int
    function: int
    """The address of the kernel whose tasks are being shared."""
    argument: int
    first_task: int
    queues: Int64s
    """For each thread, how many tasks nobody has claimed, and the number after its last task."""
    unfinished: Int64s
    """Points to the count of tasks that have not finished."""
    is_busy: Int64s
    """Points to a flag that keeps workers from leaving while the caller is in a kernel."""

    @classmethod
    def of(cls, size: int) -> "Team":
        lines = aligned((size + 2, QUEUE_WORDS), np.int64)
        team = cls(size=size, queues=lines[:size], unfinished=lines[-2], is_busy=lines[-1])
        vars(team)["workers"] = {}
        return team

    def run(self, kernel: Kernel, argument: Struct, n_tasks: int, first_task: int = 0) -> None:
        """Run so many tasks, which are numbered from `first_task`, on all the threads."""
        self.function = kernel.address
        self.argument = ctypes.addressof(argument)
        self.first_task = first_task
        run_posted = load_kernel("_jit.tasks.run_posted", Team)
        self.lead(run_posted, self, first_task + n_tasks, wake=n_tasks > 1)

    def lead(self, kernel: Kernel, argument: Struct, task: int = 0, *, wake: bool = True) -> None:
        """Run a kernel that hands out tasks to this team itself."""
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
    return Team.of(size)
