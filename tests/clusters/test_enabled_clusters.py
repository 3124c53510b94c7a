"""A local cluster that starts under `enable` has enabled workers, whose calls are recorded."""

import pytest

import aliquot

pytest.importorskip("xgboost")


@pytest.fixture(scope="module", autouse=True)
def enabled():
    with aliquot.enable():
        yield


@pytest.fixture
def task():
    """A local function is sent by value, so a worker imports nothing of aliquot's for it."""

    def train():
        from xgboost import DMatrix, train

        return train({}, DMatrix([[1], [2], [3]], [1, 2, 3]))

    return train


def calls_in_workers():
    lines = aliquot.summary().lines
    return sum(line.in_workers for line in lines if line.call == "xgb.train" and not line.reason)


def test_dasks_workers_are_enabled(dask, task):
    before = calls_in_workers()
    dask.gather([dask.submit(task, pure=False) for _ in range(3)])
    assert calls_in_workers() == before + 3


def test_rays_workers_are_enabled(ray, task):
    before = calls_in_workers()
    ray.get([ray.remote(task).remote() for _ in range(3)])
    assert calls_in_workers() == before + 3
