"""`aliquot compile`. A fixture in the top `conftest.py` checks that its lists lack no kernel."""

import os
import shutil

import pytest

from aliquot._compiling.native import USUAL
from aliquot._jit.cache import writable_folder

pytestmark = pytest.mark.slow

JOBS = """
    import numpy as np, aliquot.cluster
    from numba.core.event import install_recorder
    from aliquot._trees import densify
    import scipy.sparse

    with install_recorder("numba:compile") as compilations:
        for dtype in "f2", "f4", "f8", "i2":
            rows = np.random.default_rng(0).normal(0, 9, (900, 8)).astype(dtype, order="F")
            rows.setflags(write=False)
            aliquot.sketch(rows).cuts(16)
            aliquot.cluster.kmeans(rows, 4)
            densify(scipy.sparse.csr_array(rows.astype("f4")))
        aliquot.sample(1000, 10)
    print(len(compilations.buffer))
"""


def test_after_aliquot_compile_a_job_compiles_nothing(python, tmp_path):
    """To save time, this starts from the kernels that other tests have left, less a few."""
    usual = writable_folder()
    left_out = shutil.ignore_patterns("*densify*", "*summarize*", "*nearest*", "*cluster_sums*")
    shutil.copytree(usual, tmp_path / "aliquot" / usual.name, ignore=left_out)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert "kernels are compiled, in" in python("-m", "aliquot", "compile", **cache).stdout
    ran = python("job.py", program=JOBS, **cache)
    assert ran.stdout == "0\n", ran.stderr


def test_a_cache_that_cannot_be_written_is_an_error(python, tmp_path):
    refused = python("-m", "aliquot", "compile", NUMBA_CACHE_DIR=str(tmp_path / "job.py"))
    assert refused.returncode == 2
    assert "cannot be written; set NUMBA_CACHE_DIR" in refused.stderr


def test_a_helper_compiles_ahead_of_a_first_job_and_ends_with_it(python, tmp_path):
    program = f"""
    import pathlib, time, psutil, scipy.sparse
    from aliquot._trees import densify

    densify(scipy.sparse.csr_array([[0, 2.0]]))
    (helper,) = psutil.Process().children()
    while helper.status() != "zombie" and not [*pathlib.Path().glob("aliquot/*/{USUAL[-1].name}*")]:
        time.sleep(0.05)
    print(helper.pid)
    """
    pytest.importorskip("psutil")
    ran = python("job.py", program=program, NUMBA_CACHE_DIR=str(tmp_path), ALIQUOT_NUM_THREADS="2")
    assert [*tmp_path.glob(f"aliquot/*/{USUAL[-1].name}*")], ran.stderr
    assert not [*tmp_path.glob(f"aliquot/*/{USUAL[0].name}*")]
    with pytest.raises(ProcessLookupError):
        os.kill(int(ran.stdout), 0)
