"""Sharing a native kernel's tasks among a `Team`, with no Python between one kernel and the next.

Each thread gets a queue of neighbouring tasks, so that it meets the same rows in one kernel after
another. When its queue is empty it steals from the others. So the caller never waits for a worker
that has not started.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from aliquot._jit.decorators import helper, routine
from aliquot._jit.instructions import instruction
from aliquot._jit.pointers import atomic_add, atomic_read, atomic_write
from aliquot._jit.team import QUEUE_WORDS, Team

_SPINS_BEFORE_YIELDING = 256  # a thread that is idle for longer offers its core to others
_SPINS_BEFORE_LEAVING = 2048  # a worker that is idle for longer goes back to the pool
_YIELD_FUNCTION = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_KERNEL_ARGUMENTS = types.int64, types.int64, types.int64  # the struct's address, task and thread

# A queue points to its count of unclaimed tasks. The end of its range of tasks is at this index.
_STOP = 1


@helper
def run_tasks(team: Team, function: int, argument: int, n_tasks: int) -> None:
    """Call the kernel at the address `function` for each task, and wait until all are done."""
    run_task_range(team, function, argument, np.int64(0), np.int64(n_tasks))


@routine
def run_task_range(team: Team, function: int, argument: int, start: Any, stop: Any) -> None:
    """Call the kernel at the address `function` for the tasks in `[start, stop)`, and wait."""
    n_tasks = stop - start
    if team.size == 1 or n_tasks <= 1:
        for task in range(start, stop):
            call(function, argument, task, 0)
        return
    team.function = function
    team.argument = argument
    atomic_write(team.unfinished, n_tasks)
    for thread in range(team.size):
        queue = team.queues + thread * QUEUE_WORDS
        # The negations round the divisions up, so the caller's own queue is never empty.
        first = start - (-n_tasks * thread // team.size)
        queue[_STOP] = start - (-n_tasks * (thread + 1) // team.size)
        atomic_write(queue, queue[_STOP] - first)
    _empty_queues(team, 0)
    n_spins = 0
    while atomic_read(team.unfinished):
        n_spins += 1
        _wait(n_spins)


def run_posted(team: Team, stop: int, thread: int) -> None:
    """Share out the kernel that `Team.run` has put in the team's fields, up to task `stop`."""
    run_task_range(team, team.function, team.argument, team.first_task, stop)


def serve(team: Team, task: int, thread: int) -> None:
    """Be a worker: run the team's tasks until there have been none for a while."""
    n_spins = 0
    while n_spins < _SPINS_BEFORE_LEAVING or atomic_read(team.is_busy):
        if atomic_read(team.queues + thread * QUEUE_WORDS) > 0:
            _empty_queues(team, thread)
            n_spins = 0
        else:
            n_spins += 1
            _wait(n_spins)


@helper
def _empty_queues(team: Team, thread: int) -> None:
    """Empty this thread's queue, and then the others'.

    A thread that loses the race for a queue's last task leaves its count below 0, which reads as
    empty. The team's kernel cannot change between a claim and the report that it is finished.
    """
    n_finished = 0
    for turn in range(team.size):
        queue = team.queues + (thread + turn) % team.size * QUEUE_WORDS
        while atomic_read(queue) > 0:
            unclaimed = atomic_add(queue, -1)
            if unclaimed > 0:
                call(team.function, team.argument, queue[_STOP] - unclaimed, thread)
                n_finished += 1
    atomic_add(team.unfinished, -n_finished)


@helper
def _wait(n_spins: int) -> None:
    _pause()
    if n_spins > _SPINS_BEFORE_YIELDING:
        _yield_core()


@instruction(lambda function, argument, task, thread: types.none)
def call(context: Any, builder: Any, signature: Any, function: Any, *arguments: Any) -> Any:
    """Call the native kernel at an address, with the address of its struct."""
    function_type = context.call_conv.get_function_type(types.none, _KERNEL_ARGUMENTS)
    callee = builder.inttoptr(function, function_type.as_pointer())
    context.call_conv.call_function(builder, callee, types.none, _KERNEL_ARGUMENTS, arguments)
    return context.get_dummy_value()


@instruction(lambda function, arguments: types.int32)
def call_c(context: Any, builder: Any, signature: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of int64, and return its `int`."""
    words = cgutils.unpack_tuple(builder, arguments)
    function_type = ir.FunctionType(ir.IntType(32), [word.type for word in words])
    return builder.call(builder.inttoptr(function, function_type.as_pointer()), words)


@instruction(lambda: types.none)
def _pause(context: Any, builder: Any, signature: Any) -> Any:
    """On x86, rest the core for a moment, for the sake of its other hyperthread."""
    if builder.module.triple.startswith("x86_64"):
        function_type = ir.FunctionType(ir.VoidType(), [])
        pause = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse2.pause")
        builder.call(pause, [])
    return context.get_dummy_value()


@instruction(lambda: types.int32)
def _yield_core(context: Any, builder: Any, signature: Any) -> Any:
    """Offer the core to other threads."""
    function_type = ir.FunctionType(ir.IntType(32), [])
    function = cgutils.get_or_insert_function(builder.module, function_type, _YIELD_FUNCTION)
    return builder.call(function, [])
