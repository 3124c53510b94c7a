"""Native kernels: how threads share their tasks, and how their machine code is kept."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import aliquot
from aliquot._trees import densify


def every_task_is_done(calls=100):
    """Each task writes 256 rows of a new array."""
    for n_tasks in range(1, calls):
        column = np.arange(256 * n_tasks, dtype="f4")[:, None] * (n_tasks + os.getpid() % 7)
        np.testing.assert_array_equal(densify(scipy.sparse.csr_array(column))[1:], column[1:])


@pytest.fixture(params=["1", "2", "5"])
def threads(request, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", request.param)


@pytest.mark.usefixtures("threads")
def test_every_task_is_done_though_callers_outnumber_the_workers():
    with ThreadPoolExecutor(7) as callers:
        list(callers.map(every_task_is_done, [100] * 7))


@pytest.mark.usefixtures("threads")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_workers():
    every_task_is_done()
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(1) as p:
        p.apply_async(every_task_is_done).get(60)


NATIVE = """
import sys, scipy.sparse
from aliquot._trees import densify
print(densify(scipy.sparse.csr_array([[0, 2.0]]))[0, 1], "numba" in sys.modules)
"""
WITH_ARRAYS = """
import numpy, aliquot
from aliquot.backends._cpu.kernels.sums import squared_lengths as kernel
lengths = aliquot.Registry.default().backend("cpu").squared_lengths(numpy.ones((1, 2)))
print(lengths[0], not kernel.stats.cache_hits)
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", [NATIVE, WITH_ARRAYS], ids=["native", "with arrays"])
def test_a_kernel_is_compiled_again_after_damage_or_any_change_of_source(program, tmp_path):
    package = tmp_path / "aliquot"
    shutil.copytree(Path(aliquot.__file__).parent, package, ignore=shutil.ignore_patterns("__py*"))

    def compiles():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "ALIQUOT_NUM_THREADS": "1"}
        command = [sys.executable, "-c", program]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert printed.split()[0] == "2.0"
        return printed.split()[1] == "True"

    assert [compiles(), compiles()] == [True, False]
    with (package / "_locks.py").open("a") as unrelated:
        unrelated.write("CONSTANT = 1\n")
    assert [compiles(), compiles()] == [True, False]
    for file in [*tmp_path.rglob("*.kernel"), *tmp_path.rglob("*.nbc")]:
        file.write_bytes(file.read_bytes()[:-9])
    assert compiles()


@pytest.mark.slow
def test_a_native_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    printed = subprocess.check_output([sys.executable, "-c", NATIVE], env=environment, text=True)
    assert printed == "2.0 True\n"
