"""Tables beyond one process's memory: paged from disk, and shared among workers.

python benchmarks/large.py [--only paged | workers]

The workers listen on 127.0.0.1. Both parts read /proc, so they need Linux.
"""

import argparse
import contextlib
import logging
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import isolated, print_machine, print_table
from tables import PANEL

ROUNDS, ETA = 100, 0.1
COUNTED_ROUNDS = 17
GROUP_ROWS = 20_000
TIMES_THE_LIMIT = 5


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def paged_by_xgboost(path, params, rounds, limit):
    import xgboost as xgb

    class Groups(xgb.DataIter):
        def reset(self):
            self.batches = pq.ParquetFile(path, pre_buffer=False).iter_batches(GROUP_ROWS)

        def next(self, input_data):
            if (batch := next(self.batches, None)) is not None:
                values = batch.to_tensor().to_numpy()
                input_data(data=values[:, :-1], label=values[:, -1])
            return batch is not None

    groups = Groups(cache_prefix=str(path.with_suffix(".pages")))
    groups.reset()
    return xgb.train(params, xgb.ExtMemQuantileDMatrix(groups), rounds)


def paged_by_aliquot(path, params, rounds, limit):
    import aliquot_xgboost

    return aliquot_xgboost.train(params, path, "label", rounds, memory_limit=limit)


def unpaged_by_aliquot(path, params, rounds, limit):
    return paged_by_aliquot(path, params, rounds, None)


def measure_paged(side, folder, params, limit):
    """Return the seconds, the memory that the call adds to a warm process, and the model."""
    side(folder / "few.parquet", params, 2, 1 << 20)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    started = time.perf_counter()
    model = side(folder / "all.parquet", params, ROUNDS, limit)
    return time.perf_counter() - started, peak_megabytes() - before, model


def print_paged():
    problem, test = PANEL["descriptors"]().split(0.8, 0)
    names = [*map(str, range(problem.x.shape[1])), "label"]
    table = pa.table([*problem.x.T, problem.y], names)
    limit = table.nbytes // TIMES_THE_LIMIT
    sides = {
        "XGBoost, `ExtMemQuantileDMatrix`": paged_by_xgboost,
        "aliquot, `memory_limit`": paged_by_aliquot,
        "aliquot, in memory": unpaged_by_aliquot,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(
            table, folder / "all.parquet", GROUP_ROWS, use_dictionary=False, compression="none"
        )
        pq.write_table(table[:GROUP_ROWS], folder / "few.parquet")
        params = problem.params | {"eta": ETA}
        found = [isolated(measure_paged, side, folder, params, limit) for side in sides.values()]
    assert found[1][2].get_dump() == found[2][2].get_dump()
    losses = [
        test.loss(model.inplace_predict(test.x, validate_features=False)) for *_, model in found
    ]
    print(
        f"\n{len(table):,} rows, {table.nbytes / 1e6:.0f} MB, and a limit of {limit / 1e6:.0f} MB"
    )
    rows = (
        (
            side,
            f"{seconds:.1f}",
            f"{found[0][0] / seconds:.1f}",
            f"{memory:.0f}",
            f"{loss / losses[0] - 1:+.2%}",
        )
        for side, (seconds, memory, _), loss in zip(sides, found, losses, strict=True)
    )
    print_table(["side", "seconds", "speed-up", "peak, MB", "loss"], rows)


def bytes_on_loopback():
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[1])


def work(tracker, rank, name):
    """Return each side's seconds and test loss, and the bytes that a worker sends for a tree."""
    import xgboost as xgb

    import aliquot_xgboost

    logging.getLogger("aliquot_xgboost").disabled = True
    problem, test = PANEL[name]().split(0.8, 0)
    own = problem.take(np.arange(len(problem.y)) * 2 // len(problem.y) == rank)
    params = problem.params | {"eta": ETA, "nthread": 1}
    sent = []

    class Count(xgb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            sent.append(bytes_on_loopback())

    def train(route, kind, rounds, *callbacks):
        xgb.collective.allreduce(np.zeros(1), xgb.collective.Op.SUM)  # so that they start together
        started = time.perf_counter()
        with route():
            rows = kind(own.x, own.y, enable_categorical=True, nthread=1)
            model = xgb.train(params, rows, rounds, callbacks=callbacks)
        seconds = time.perf_counter() - started
        return seconds, test.loss(model.inplace_predict(test.x))

    def bytes_of_a_tree(route):
        train(route, xgb.DMatrix, COUNTED_ROUNDS, Count())
        return np.diff(sent[-COUNTED_ROUNDS:]).mean() / 2

    with xgb.collective.CommunicatorContext(**tracker, dmlc_task_id=str(rank)):
        sizes = [
            bytes_of_a_tree(route) for route in (contextlib.nullcontext, aliquot_xgboost.enable)
        ]
        stock = train(contextlib.nullcontext, xgb.QuantileDMatrix, ROUNDS)
        ours = [
            train(aliquot_xgboost.enable, kind, ROUNDS)
            for kind in (xgb.DMatrix, xgb.QuantileDMatrix)
        ]
    return stock, *ours, sizes


def print_workers():
    import xgboost as xgb

    rows = []
    for name in "flights", "pixels", "descriptors":
        tracker = xgb.tracker.RabitTracker(2, "127.0.0.1", sortby="task")
        tracker.start()
        jobs = [(tracker.worker_args(), rank, name) for rank in range(2)]
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            stock, ours, binned, sent = pool.starmap(work, jobs, 1)[0]
        tracker.wait_for()
        speeds = (f"{stock[0] / side[0]:.1f}" for side in (ours, binned))
        sizes = (f"{size / 1000:,.0f}" for size in sent)
        rows.append((name, f"{stock[0]:.3g}", *speeds, f"{ours[1] / stock[1] - 1:+.2%}", *sizes))
    header = ["table", "XGBoost, s", "speed-up", "on a `QuantileDMatrix`", "loss"]
    print_table([*header, "XGBoost, kB a tree", "aliquot"], rows)


if __name__ == "__main__":
    parts = {"paged": print_paged, "workers": print_workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    given = parser.parse_args()
    print_machine("xgboost")
    for part in given.only:
        parts[part]()
