"""Native kernels: functions of one struct, whose machine code loads without Numba.

Every native kernel is `function(struct, task, thread)`. It allocates nothing and raises nothing,
so its code needs no runtime. Kernels call each other by address, so each is compiled by itself,
and only if a job needs it.
"""

import ctypes
import functools
import hashlib
import importlib
import os
import threading
from functools import partial
from typing import Any

from aliquot._jit.ahead import compile_ahead
from aliquot._jit.cache import announce_compiling, cache_folders, cached, load_code
from aliquot._jit.structs import Struct
from aliquot._locks import hold_over_fork

_PROTOTYPE = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_void_p,  # Numba's calling convention starts with room for the result
    ctypes.c_void_p,  # and room for an error
    ctypes.c_void_p,  # the struct
    ctypes.c_int64,  # the task
    ctypes.c_int64,  # the thread
)
_IGNORED = (ctypes.c_void_p * 2)()
_TARGET_VARIABLES = "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX"

_loading = hold_over_fork(threading.RLock())
_loaded: dict[str, "Kernel"] = {}
"""The kernels in memory, by their name, a dot, and the name of their struct."""


class Kernel:
    """Machine code in memory. Calling it runs one task on this thread, without the GIL."""

    def __init__(self, code: bytes) -> None:
        """`code` is the kernel's symbol, a zero byte, and its object file."""
        from llvmlite import binding as llvm

        symbol, _, object_code = code.partition(b"\0")
        linker = _linker()
        linker.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        linker.finalize_object()
        self.address: int = linker.get_function_address(symbol.decode())
        self._function = _PROTOTYPE(self.address)

    def __call__(self, argument: Struct, task: int = 0, thread: int = 0) -> None:
        self._function(_IGNORED, _IGNORED, ctypes.addressof(argument), task, thread)


def load_kernel(name: str, takes: type[Struct]) -> Kernel:
    """Return a kernel for the struct `takes`, from memory, from disk or else from the compiler.

    `name` is the function's path inside the package, such as `"_trees.split.find_split"`.
    """
    key = f"{name}.{takes.__name__}"
    if key not in _loaded:
        with _loading:
            if key not in _loaded:
                code = cached(_file_name(name, takes), partial(_compile_with_helpers, name, takes))
                _loaded[key] = Kernel(code)
    return _loaded[key]


@functools.cache
def preload_kernels() -> None:
    """Start to load the kernels that are on disk, while the caller goes on to read its data."""
    # This has a thread of its own, since a job that is limited to one thread never starts the pool.
    threading.Thread(target=_load_stored_kernels, name="aliquot-preload").start()


def _load_stored_kernels() -> None:
    with _loading:
        suffix = f".{_processor()}.kernel"
        for folder in cache_folders():
            for path in folder.glob(f"*{suffix}"):
                key = path.name.removesuffix(suffix)
                if key in _loaded:
                    continue
                code = load_code(path.name)
                if code:
                    _loaded[key] = Kernel(code)


def store_kernel(name: str, takes: type[Struct]) -> None:
    """Compile a kernel into the cache, unless it is there."""
    cached(_file_name(name, takes), partial(_compile, name, takes))


def _file_name(name: str, takes: type[Struct]) -> str:
    return f"{name}.{takes.__name__}.{_processor()}.kernel"


def _compile_with_helpers(name: str, takes: type[Struct]) -> bytes:
    """Compile a kernel that a job waits for. That job will most likely need others too."""
    announce_compiling()
    compile_ahead()
    return _compile(name, takes)


def _compile(name: str, takes: type[Struct]) -> bytes:
    """Compile a kernel, and return its code in the form that `Kernel` takes."""
    import numba

    from aliquot._jit.decorators import NATIVE_OPTIONS
    from aliquot._jit.pointers import StructPointer

    module, _, function_name = name.rpartition(".")
    function = getattr(importlib.import_module(f"aliquot.{module}"), function_name)
    signature = StructPointer(takes), numba.int64, numba.int64
    # One linker has all the kernels, and closures of one function would share a symbol.
    function.__qualname__ = function_name
    dispatcher: Any = numba.njit(signature, **NATIVE_OPTIONS)(function)
    compiled = dispatcher.overloads[signature]
    _, _, (object_code, _) = compiled.library.serialize_using_object_code()
    symbol: bytes = compiled.fndesc.mangled_name.encode()
    return b"\0".join([symbol, object_code])


@functools.cache
def _linker() -> Any:
    """Return LLVM's linker. Making one takes six times as long as loading a kernel into it."""
    from llvmlite import binding as llvm

    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@functools.cache
def _processor() -> str:
    """Return a short hash of the instruction set that Numba compiles for on this machine."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    overrides = [os.environ.get(name) for name in _TARGET_VARIABLES]
    return hashlib.blake2b(repr((cpu, overrides)).encode(), digest_size=8).hexdigest()
