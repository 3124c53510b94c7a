"""Several workers grow one model with aliquot, through `xgboost.collective`."""

import itertools
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

xgb = pytest.importorskip("xgboost")

import aliquot_xgboost  # noqa: E402
from aliquot_xgboost import report  # noqa: E402
from shared_training import JOBS, SOURCE_JOBS, N, run_jobs, table  # noqa: E402

LAYOUTS = {"two": [0, 4100, N], "one is empty": [0, 70, 70, N], "the first is empty": [0, 0, N]}


def start_tracker(n_workers):
    tracker = xgb.tracker.RabitTracker(n_workers, "127.0.0.1", sortby="task")
    tracker.start()
    return tracker


@pytest.fixture(scope="module")
def alone():
    """One process's models. Growing them also compiles the kernels for the workers."""
    return {name: job(slice(N)) for name, job in (JOBS | SOURCE_JOBS).items()}


@pytest.fixture(scope="module", params=LAYOUTS.values(), ids=LAYOUTS)
def workers(alone, dask, request):
    spans = list(itertools.pairwise(request.param))
    has_empty = any(start == stop for start, stop in spans)
    tracker = start_tracker(len(spans))
    tasks = [
        dask.submit(
            run_jobs, tracker.worker_args(), rank, *span, has_empty, workers=[name], pure=False
        )
        for (rank, span), name in zip(enumerate(spans), dask.nthreads(), strict=False)
    ]
    found = [task.result(120) for task in tasks]
    tracker.wait_for(10)
    tracker.free()
    return found


def test_every_worker_ends_with_the_model_of_one_process_on_all_the_rows(workers, alone):
    for name in alone.keys() & workers[0].keys():
        assert {report(worker[name]).grower for worker in workers} == {"aliquot"}, name
        assert len({bytes(worker[name].save_raw()) for worker in workers}) == 1, name
        if name != "huge weights":  # sums in floating point depend on their order
            assert workers[0][name].get_dump() == alone[name].get_dump(), name
    roots = (each["huge weights"].trees_to_dataframe().iloc[0] for each in (workers[0], alone))
    np.testing.assert_allclose(*([root.Gain, root.Cover] for root in roots), rtol=1e-6)


def test_workers_merge_their_sketches(workers):
    models = [worker["sketched"] for worker in workers]
    assert len({model and bytes(model.save_raw()) for model in models}) == 1


def test_on_a_binned_matrix_the_model_and_the_log_are_those_of_xgboosts_workers(workers):
    x = table()[0].iloc[:, :3]
    for worker in workers:
        (ours, log), (stock, stock_log) = worker["binned"]
        assert report(ours).grower == "aliquot"
        np.testing.assert_allclose(ours.inplace_predict(x), stock.inplace_predict(x), atol=1e-5)
        for metric in "logloss", "auc":
            np.testing.assert_allclose(log["v"][metric], stock_log["v"][metric], rtol=1e-5)


def test_one_workers_reason_leaves_the_job_to_xgboost_on_all(workers):
    for worker in workers:
        assert "Subclass" in report(worker["reason"]).reasons[0]


@pytest.mark.parametrize("how", ["raises", "dies"])
def test_a_worker_that_fails_ends_the_others_with_an_error(alone, how):
    tracker = start_tracker(2)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    code = "import shared_training; shared_training.fail({!r}, {}, {!r})"
    programs = (code.format(tracker.worker_args(), rank, how) for rank in range(2))
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", each], **options) for each in programs]
    try:
        errors = [process.communicate(timeout=120)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
        with suppress(xgb.core.XGBoostError):
            tracker.free()
    assert processes[0].returncode == 1
    assert "XGBoostError" in errors[0]
    assert how == "dies" or "ZeroDivisionError" in errors[1]


def test_enable_on_the_client_is_all_that_dask_training_needs(alone, dask):
    import dask.array as da
    from xgboost import dask as dxgb

    x, y = table()
    x = x.iloc[:, 6:].to_numpy()
    parts = da.from_array(x, (1000, -1)), da.from_array(y, 1000)
    config = xgb.collective.Config(tracker_host_ip="127.0.0.1")
    stock = dxgb.DaskXGBRegressor(n_estimators=5, coll_cfg=config).fit(*parts)
    with aliquot_xgboost.enable():
        ours = dxgb.DaskXGBRegressor(n_estimators=5, coll_cfg=config).fit(
            *parts, eval_set=[parts], verbose=False
        )
        plain = dxgb.train(dask, {}, dxgb.DaskDMatrix(dask, *parts), 5, coll_cfg=config)["booster"]
    assert report(stock) is None
    assert report(ours).grower == report(plain).grower == "aliquot"
    errors = [
        np.std(each.inplace_predict(x) - y)
        for each in (ours.get_booster(), plain, stock.get_booster())
    ]
    np.testing.assert_allclose(errors, errors[-1], rtol=0.01)
    assert ours.evals_result()["validation_0"]["rmse"][-1] == pytest.approx(errors[0], rel=1e-3)
