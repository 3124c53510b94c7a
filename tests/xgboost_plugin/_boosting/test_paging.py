"""Tables whose bins lie on disk."""

import re
import resource
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import aliquot
from aliquot_xgboost import cv, prepare, report, train
from oracle import mixed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

PAGED = {"external_memory": True, "memory_limit": "1MB"}


def wide(n=40_000, seed=0):
    x, y = mixed(n, seed)
    more = pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 22))).add_prefix("x")
    return x.join(more), y + np.sin(2 * more.x0.to_numpy())


def n_mapped_files():
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        return sum(tempfile.gettempdir() in line and "(deleted)" in line for line in maps)


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({}, {}),
        ({"split_search": "exact", "monotone_constraints": "(1)"}, {}),
        ({"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0, "subsample": 0.5}, {}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, {}),
        ({}, {"rate": 0.2}),
    ],
    ids=["plain", "exact", "lossguide", "quantiles", "rate"],
)
def test_the_model_and_the_log_are_those_of_a_table_in_memory(params, options):
    logs = {}, {}
    options = options | {"evals": [(wide(9000, seed=1), "v")], "verbose_eval": False}
    paged = train(params, *wide(), 3, evals_result=logs[0], **options, **PAGED)
    in_memory = train(params, *wide(), 3, evals_result=logs[1], **options)
    assert report(paged).grower == "aliquot"
    assert paged.get_dump() == in_memory.get_dump()
    assert logs[0] == logs[1]


def test_sums_in_floating_point_differ_only_by_their_order():
    x, y = wide()
    weight = np.where(np.arange(len(y)) < 3, 2.0**40, 1)
    models = (train({}, x, y, 8, weight=weight, **options) for options in (PAGED, {}))
    paged, in_memory = (np.std(model.inplace_predict(x) - y) for model in models)
    assert paged == pytest.approx(in_memory, rel=0.02)


def test_a_sparse_table_and_folds_give_what_they_do_in_memory():
    x = sparse.random_array((30_000, 500), density=0.02, format="csr", rng=0)
    y = x @ np.sin(np.arange(500))
    assert train({}, x, y, 3, **PAGED).save_raw() == train({}, x, y, 3).save_raw()
    x, y = mixed(30_000)
    pd.testing.assert_frame_equal(cv({}, x, y, 2, **PAGED), cv({}, x, y, 2))


def test_bins_are_paged_only_when_asked_or_too_large_and_leave_nothing_behind():
    x, y = wide()
    before = n_mapped_files()
    for options, is_paged in ({}, 0), ({"memory_limit": "64MB"}, 0), ({"memory_limit": "2MB"}, 1):
        ready = prepare(x, y, **options)
        train({}, ready, num_boost_round=1)
        assert (n_mapped_files() > before) == is_paged
    del ready
    assert n_mapped_files() == before


def test_a_full_disk_is_an_error_that_names_the_folder():
    x, y = wide()
    train({}, x, y, 1, **PAGED)  # the kernels' cache is written before the limit is set
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(aliquot.StorageError, match="TMPDIR"):
            train({}, x, y, 1, **PAGED)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


PROGRAM = """
import sys, aliquot_xgboost

def status():
    print(open("/proc/self/status").read())

aliquot_xgboost.train({}, sys.argv[1], "y", 2, memory_limit="1MB")
open("/proc/self/clear_refs", "w").write("5")
status()
model = aliquot_xgboost.train({}, sys.argv[2], "y", 2, memory_limit=int(sys.argv[3]))
assert aliquot_xgboost.report(model).grower == "aliquot"
status()
"""


@pytest.mark.slow
def test_a_table_of_six_times_the_limit_stays_within_it_and_sixty_bytes_a_row(tmp_path):
    n_rows = 2_000_000
    n_columns = 100
    limit = 128 << 20
    rng = np.random.default_rng(0)
    part = pa.table(list(rng.random((n_columns, 50_000), "f4")), [*map(str, range(99)), "y"])
    pq.write_table(part[:9000], tmp_path / "small.parquet")
    with pq.ParquetWriter(
        tmp_path / "large.parquet", part.schema, use_dictionary=False, compression="none"
    ) as writer:
        for _ in range(n_rows // len(part)):
            writer.write_table(part)
    paths = tmp_path / "small.parquet", tmp_path / "large.parquet"
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, *paths, str(limit)], text=True
    )
    paths[1].unlink()
    before, peak = (1024 * int(size) for size in re.findall(r"VmHWM:\s*(\d+)", printed))
    assert peak - before < limit + 60 * n_rows
