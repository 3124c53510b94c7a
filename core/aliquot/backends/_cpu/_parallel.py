"""Kernels whose tasks the threads share without Python, as in OpenMP's `parallel for`.

Waking a thread of the pool takes as long as a short kernel, and a tree needs some thirty in a row.
So a worker waits for the next kernel in compiled code, and goes back to the pool only after about a
millisecond without one. The caller takes tasks too, and never waits for a worker that has none.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import instruction
from aliquot.backends._threads import pool, thread_count

# A job is an int64 array of counts of tasks, and the addresses of a function and its arguments.
_UNCLAIMED, _UNFINISHED, _FAILED, _FUNCTION, _ARGUMENTS = range(5)
_PATIENCE = 500  # turns that an idle worker offers to other threads, before it leaves
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_TASK = types.none, (types.intp, types.intp)  # takes the arguments' address and the task's number


def parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Turn `function(*arguments, task)` into a kernel, called as `run(tasks, *arguments)`.

    It returns nothing, and raises nothing but a lack of memory.
    """
    # A copy of `_launch` that is cached under the function's own name and file.
    own = function.__code__  # Numba reads the source at this place, which must be a definition
    code = _launch.__code__.replace(co_filename=own.co_filename, co_firstlineno=own.co_firstlineno)
    copy = FunctionType(code, globals() | {"_addresses": _addresses_of(kernel(function))})
    copy.__qualname__ = f"launch_{function.__name__}"
    launch = kernel(copy)

    @functools.wraps(function)
    def run(tasks: int, *arguments: Any) -> None:
        threads = thread_count()
        job, workers = _workers(os.getpid(), threading.get_ident(), threads)
        workers[:] = [worker for worker in workers if not worker.done()]
        for _ in range(len(workers), min(threads, tasks) - 1):
            workers.append(pool(threads).submit(_serve, job))
        if launch(job, tasks, arguments):
            raise MemoryError

    return run


@functools.lru_cache(maxsize=64)
def _workers(process: int, caller: int, threads: int) -> tuple[Any, list[Future[None]]]:
    return np.zeros(5, np.int64), []


_addresses: Any = None  # each copy of `_launch` has its own


def _launch(job: Any, tasks: int, arguments: tuple[Any, ...]) -> Any:
    """The arguments lie in this call's frame, which lasts until every task has finished."""
    job[_FUNCTION], job[_ARGUMENTS] = _addresses(arguments)
    job[_UNFINISHED], job[_FAILED] = tasks, 0
    _publish(job, _UNCLAIMED, tasks)
    while _read(job, _UNFINISHED):
        _work_or_yield(job)
    return job[_FAILED]


@kernel
def _serve(job: Any) -> None:
    idle = 0
    while idle < _PATIENCE:
        idle = 0 if _work_or_yield(job) else idle + 1


@helper
def _work_or_yield(job: Any) -> bool:
    """Do a task if there is one. The job cannot change between a claim and its finish.

    A thread that loses the race for the last task leaves the count below 0, which reads as none.
    """
    task = _add(job, _UNCLAIMED, -1) - 1 if _read(job, _UNCLAIMED) > 0 else -1
    if task < 0:
        _yield(job)
        return False
    if _call(job[_FUNCTION], job[_ARGUMENTS], task):
        job[_FAILED] = 1
    _add(job, _UNFINISHED, -1)
    return True


def _addresses_of(body: Any) -> Any:
    """Return an instruction that gives the addresses of a task's function and its arguments."""

    def typed(typing: Any, arguments: Any) -> Any:
        callee = types.Dispatcher(body)
        call = callee.get_call_type(typing, (*arguments.types, types.intp), {})

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.call_conv.get_function_type(*_TASK)
            entry = ir.Function(builder.module, kind, builder.module.get_unique_name("task"))
            entry.linkage, inner = "internal", ir.IRBuilder(entry.append_basic_block())
            address, task = context.call_conv.get_arguments(entry)
            held = cgutils.alloca_once_value(builder, values[0])
            given = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, held.type)))
            context.get_function(callee, call)(inner, [*given, task])
            context.call_conv.return_native_none(inner)
            both = [builder.ptrtoint(pointer, task.type) for pointer in (entry, held)]
            return context.make_tuple(builder, signature.return_type, both)

        return types.UniTuple(types.intp, 2)(arguments), emit

    return intrinsic(typed)


@instruction(lambda function, arguments, task: types.boolean)
def _call(context: Any, builder: Any, signature: Any, function: Any, at: Any, task: Any) -> Any:
    """Call a task's function, and return whether it raised."""
    callee = builder.inttoptr(function, context.call_conv.get_function_type(*_TASK).as_pointer())
    return context.call_conv.call_function(builder, callee, *_TASK, [at, task])[0].is_error


def _cell(context: Any, builder: Any, signature: Any, job: Any, at: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, job).data, [at])


@instruction(lambda job, at: types.int64)
def _read(context: Any, builder: Any, signature: Any, job: Any, at: Any) -> Any:
    return builder.load_atomic(_cell(context, builder, signature, job, at), "seq_cst", 8)


@instruction(lambda job, at, value: types.int64)
def _publish(context: Any, builder: Any, signature: Any, job: Any, at: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", _cell(context, builder, signature, job, at), value, "seq_cst")


@instruction(lambda job, at, value: types.int64)
def _add(context: Any, builder: Any, signature: Any, job: Any, at: Any, value: Any) -> Any:
    """Add to a count, and return what it was."""
    return builder.atomic_rmw("add", _cell(context, builder, signature, job, at), value, "seq_cst")


@instruction(lambda job: types.int32)
def _yield(context: Any, builder: Any, signature: Any, job: Any) -> Any:
    """Offer the core to other threads, and on x86 first rest it, for its other hyperthread."""
    for _ in range(32 * builder.module.triple.startswith("x86_64")):
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
        )
    kind = ir.FunctionType(ir.IntType(32), [])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])
