"""Kernels under wrong arguments, and their cache under damage."""

import os
import subprocess
import sys

import numpy as np
import pytest

import aliquot
from aliquot.backends import Backend, Stream, _checks, _self_check

CALLS = [
    (call.kernel, call.arguments)
    for call in _self_check.example_calls()
    if call.kernel in _checks._CHECKS
]


def spoilt(value):
    """Yield versions of an argument that no kernel could take in its place."""
    if isinstance(value, np.ndarray):
        yield from (value.astype(str), "text")
    elif isinstance(value, tuple):
        for at, part in enumerate(value):
            for each in spoilt(part) if isinstance(part, np.ndarray) else ():
                yield getattr(value, "_make", tuple)([*value[:at], each, *value[at + 1 :]])
    elif isinstance(value, Stream):
        yield Stream(0, "", -1)
    elif type(value) is int:
        yield from (-1, 2**70, 1.5)


def test_every_public_kernel_has_a_check():
    others = {"active", "batch_bytes", "device_of", "map", "memory", "to_device", "to_host"}
    public = {name for name in dir(Backend) if name[0] != "_" and callable(getattr(Backend, name))}
    assert public - others == set(_checks._CHECKS) == {name for name, _ in CALLS} | {"transpose"}


@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=[name for name, _ in CALLS])
def test_every_kernel_refuses_each_wrong_argument(kernels, name, arguments):
    for at, value in enumerate(arguments):
        for each in spoilt(value):
            with pytest.raises(aliquot.AliquotError, match=f"Backend.{name}"):
                getattr(kernels, name)(*arguments[:at], each, *arguments[at + 1 :])


X = np.ones((4, 8), np.float32)
STARTS = np.array([0, 4])


@pytest.mark.parametrize(
    "call",
    [
        lambda b: b.look_up(np.ones(3), np.full(10**6, 3), 1.0),
        lambda b: b.look_up(np.ones(3), np.array([-1]), 1.0),
        lambda b: b.random_integers(Stream(0, ""), np.arange(3), 0),
        lambda b: b.squared_lengths(X[None]),
        lambda b: b.transpose(X, np.ones((8, 5), np.float32), 2),
        lambda b: b.summarize(aliquot.backends.Segments(X[0], STARTS, STARTS + 5), 9),
        lambda b: b.summarize(
            aliquot.backends.Segments(X[0], STARTS, STARTS + 4, -X[0], STARTS), 9
        ),
        lambda b: b.draw_ids(
            Stream(0, ""), aliquot.backends.IdTable("tree", 9, np.ones(8)), STARTS, 0, 3
        ),
    ],
)
def test_shapes_and_ranges_are_checked_on_every_backend(kernels, call):
    with pytest.raises(aliquot.InvalidValueError, match="shapes and ranges"):
        call(kernels)


def test_a_kernel_of_an_outside_subclass_is_checked_and_serves_the_other_kernels():
    class Outside(Backend):
        calls = 0

        def nearest(self, rows, points, count=1, **options):
            self.calls += 1
            return np.zeros((len(rows), count), np.int32)

    backend = Outside()
    with pytest.raises(aliquot.InvalidValueError, match=r"Backend\.nearest"):
        backend.nearest(X, X[:, :3])
    assert backend.calls == 0
    backend.codes(X, np.ones((2, 3, 4), np.float32))
    assert backend.calls == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_cache_that_is_damaged_or_full_costs_only_time(tmp_path):
    def run(before=""):
        code = "import numpy, aliquot;"
        code += "from aliquot.backends._cpu.kernels.sums import squared_lengths as k;"
        code += "b = aliquot.Registry.default().backend('cpu');" + before
        code += "print(b.squared_lengths(numpy.ones((1, 3))), len(k.stats.cache_hits))"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9));") == "[3.] 0\n"
    assert run() + run() == "[3.] 0\n[3.] 1\n"
    (file,) = tmp_path.rglob("*.nbc")
    for damaged in b"", file.read_bytes().replace(b"\x48\x89", b"\x48\x8b"):
        file.write_bytes(damaged)
        assert run() == "[3.] 0\n"
    assert run() == "[3.] 1\n"
