import itertools

import numpy as np
import pytest

xgb = pytest.importorskip("xgboost")

import aliquot_xgboost  # noqa: E402
from boosting_data import problem, root_covers  # noqa: E402
from team_training import CASES, ROUNDS, N, train, train_all  # noqa: E402

LAYOUTS = {"two": [0, 410, N], "one is empty": [0, 70, 70, N], "the first is empty": [0, 0, N]}


@pytest.fixture(scope="module", params=LAYOUTS.values(), ids=LAYOUTS)
def workers(dask, request):
    spans = list(itertools.pairwise(request.param))
    (tracker := xgb.tracker.RabitTracker(len(spans), "127.0.0.1", sortby="task")).start()
    tasks = [
        dask.submit(train_all, tracker.worker_args(), rank, *span, workers=[name], pure=False)
        for (rank, span), name in zip(enumerate(spans), dask.nthreads(), strict=False)
    ]
    found = [task.result(120) for task in tasks]
    tracker.wait_for(10)
    tracker.free()
    return found


@pytest.mark.parametrize("case", CASES)
def test_workers_draw_the_rows_that_one_process_does_and_agree_on_the_model(workers, case):
    expected, _ = train(case, 0, N)
    reads_gradients = CASES[case][1][0] in ("mvs", "goss")  # which differ once trees do
    for round in range(case == "few queries", 1 if reads_gradients else ROUNDS):
        rows = np.concatenate([worker[case][0][round] for worker in workers])
        np.testing.assert_array_equal(rows, expected[round])
    for worker in workers:
        assert np.isfinite(worker[case][1]).all()
        np.testing.assert_array_equal(worker[case][1], workers[0][case][1])


def test_the_callback_is_all_that_dask_training_adds(dask):
    import dask.array as da
    from xgboost import dask as dxgb

    params, x, info = problem("reg:squarederror", 4000)
    data = dxgb.DaskDMatrix(dask, da.from_array(x, (500, 5)), da.from_array(info["label"], 500))
    config = xgb.collective.Config(tracker_host_ip="127.0.0.1")
    callback = aliquot_xgboost.Subsample("uniform", 0.25, reweight=False)
    trained = dxgb.train(dask, params, data, 3, callbacks=[callback], coll_cfg=config)
    assert root_covers(trained["booster"]).tolist() == [1000] * 3
    if len(set(data.worker_map)) > 1:  # the order of the rows is then Dask's to choose
        callback = aliquot_xgboost.Subsample("group", 0.5, group=np.arange(4000))
        with pytest.raises(ValueError, match="ids of its own rows"):
            dxgb.train(dask, params, data, 1, callbacks=[callback], coll_cfg=config)
