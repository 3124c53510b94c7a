"""Sharing a native kernel's tasks among a `Team`, with no Python between one kernel and the next.

Each thread is dealt a run of neighbouring tasks, so that it meets the same rows in one kernel
after another. When those are done it takes from the others. So the caller never waits for a worker
that has not come.
"""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from aliquot._jit.decorators import helper, routine
from aliquot._jit.pointers import atomic_add, atomic_read, atomic_write
from aliquot._jit.team import QUEUE_WORDS, Team
from aliquot._jit.vectors import instruction

_SPINS = 256  # idle turns before a thread starts to offer its core to others
_PATIENCE = 2048  # idle turns before a worker leaves
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_KERNEL = types.none, (types.int64,) * 3


@helper
def run_tasks(team: Team, function: int, argument: int, n_tasks: int) -> None:
    """Call the kernel at the address `function` for each task, and wait until all are done."""
    run_task_range(team, function, argument, np.int64(0), np.int64(n_tasks))


@routine
def run_task_range(team: Team, function: int, argument: int, start: Any, stop: Any) -> None:
    """This is `run_tasks` for the tasks from `start` up to `stop`."""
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
        first = start - (-n_tasks * thread // team.size)
        queue[1] = start - (-n_tasks * (thread + 1) // team.size)
        atomic_write(queue, queue[1] - first)
    _work(team, 0)
    idle_turns = 0
    while atomic_read(team.unfinished):
        idle_turns += 1
        _wait(idle_turns)


def run_posted(team: Team, stop: int, thread: int) -> None:
    """Run the kernel that Python has named in the team's fields."""
    run_task_range(team, team.function, team.argument, team.first_task, stop)


def serve(team: Team, task: int, thread: int) -> None:
    """Work on the team's tasks until there have been none for a while."""
    idle_turns = 0
    while idle_turns < _PATIENCE or atomic_read(team.is_busy):
        if atomic_read(team.queues + thread * QUEUE_WORDS) > 0:
            _work(team, thread)
            idle_turns = 0
        else:
            idle_turns += 1
            _wait(idle_turns)


@helper
def _work(team: Team, thread: int) -> None:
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
                call(team.function, team.argument, queue[1] - unclaimed, thread)
                n_finished += 1
    atomic_add(team.unfinished, -n_finished)


@helper
def _wait(idle_turns: int) -> None:
    _pause(0)
    if idle_turns > _SPINS:
        _yield_core(0)


@instruction(lambda function, argument, task, thread: types.none)
def call(context: Any, builder: Any, signature: Any, function: Any, *arguments: Any) -> Any:
    """Call the native kernel at an address, with the address of its struct."""
    callee = builder.inttoptr(function, context.call_conv.get_function_type(*_KERNEL).as_pointer())
    context.call_conv.call_function(builder, callee, *_KERNEL, arguments)
    return context.get_dummy_value()


@instruction(lambda function, arguments: types.int32)
def call_c(context: Any, builder: Any, signature: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of int64, and return its `int`."""
    words = cgutils.unpack_tuple(builder, arguments)
    kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), words)


@instruction(lambda unused: types.none)
def _pause(context: Any, builder: Any, signature: Any, unused: Any) -> Any:
    """On x86, rest the core for a moment, for the sake of its other hyperthread."""
    if builder.module.triple.startswith("x86_64"):
        kind = ir.FunctionType(ir.VoidType(), [])
        pause = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause")
        builder.call(pause, [])
    return context.get_dummy_value()


@instruction(lambda unused: types.int32)
def _yield_core(context: Any, builder: Any, signature: Any, unused: Any) -> Any:
    """Offer the core to other threads."""
    kind = ir.FunctionType(ir.IntType(32), [])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])
