"""Kernel files built as host C++, and launched with their arguments checked."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from emulator.runtime import current, current_stream, machine

_TYPES = {"u8": "u1", "u32": "u4", "int": "i4", "i64": "i8", "float": "f4", "double": "f8"}
_FLAGS = "-O2 -std=c++17 -march=native -ffp-contract=off -fno-strict-aliasing -U_FORTIFY_SOURCE"
_one_at_a_time = threading.Lock()


@functools.cache
def _build(code):
    compiler = shutil.which("g++")
    if not compiler:
        pytest.skip("needs g++")
    launchers = "".join(f"LAUNCHER({name})" for name in _parameters(code))
    with tempfile.TemporaryDirectory() as folder:
        header = Path(__file__).with_name("cuda_on_host.h")
        out = Path(folder, "kernels.so")
        command = [compiler, *_FLAGS.split(), "-shared", "-fPIC", "-include", header, "-xc++", "-"]
        subprocess.run([*command, "-o", out], input=code + launchers, text=True, check=True)
        return ctypes.CDLL(str(out))


def _parameters(code):
    found = re.findall(r"^KERNEL\(\d+\) (\w+)\(([^)]*)\)", code, re.MULTILINE)
    return {
        name: [each.replace("const ", "").split() for each in p.split(",")] for name, p in found
    }


class Module:
    def __init__(self, code, options, on_device):
        assert "--fmad=false" in options
        self._code = code
        self._on_device = on_device

    def get_function(self, name):
        launcher = getattr(_build(self._code), f"launch_{name}")
        return functools.partial(self._launch, launcher, _parameters(self._code)[name])

    def _launch(self, launcher, parameters, grid, block, arguments):
        assert 0 < grid[0] < 2**31
        words = [self._word(*pair) for pair in zip(parameters, arguments, strict=True)]
        machine.launches.add((current.devices[-1], current_stream()))
        with _one_at_a_time:
            diverged = launcher(grid[0], block[0], (ctypes.c_uint64 * len(words))(*words))
        assert not diverged, "some threads missed a barrier that others waited at"

    def _word(self, parameter, argument):
        kind = parameter[0]
        name = parameter[-1]
        if not kind.endswith("*"):
            assert type(argument) is (np.float64 if kind == "double" else np.uint64), name
            assert kind in ("i64", "u64", "double"), name
            return int(argument.view(np.uint64))
        if argument is None:
            return 0
        array = self._on_device(argument)
        assert array.flags.c_contiguous, name
        assert kind == "void*" or array.dtype == _TYPES[kind[:-1]], name
        return array.ctypes.data if array.size else 0  # as in CuPy, an empty array is at null
