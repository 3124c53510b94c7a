"""The quantile sketch and `matrix`, beside DataSketches KLL and XGBoost's own sketch.

python benchmarks/sketch.py [--repeats 3]
"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

import numpy as np

import aliquot
import corpus
from harness import alternate, isolated, print_machine, print_table

SHARES = np.arange(1, 256) / 256


def rank_error(rows, found, weights=None, cuts=False):
    """Return the worst rank error of the values `found` for `SHARES`, over some of the columns."""
    errors, weights = [], np.ones(len(rows)) if weights is None else weights
    for column in range(0, rows.shape[1], -(-rows.shape[1] // 20)):
        values = rows[:, column]
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        ranks = np.append(0, np.cumsum(weights[order])) / weights[order].sum()
        low, high = (
            ranks[np.searchsorted(values[order], found[column], s)] for s in ("left", "right")
        )
        # XGBoost's cuts are quantiles only where a column has many more values than bins.
        if not cuts or (len(low) == len(SHARES) and len(np.unique(values)) > 2000):
            errors.append(max((low - SHARES).max(), (SHARES - high).max(), 0))
    return f"{max(errors):.3%}" if errors else "-"


def by_kll(rows):
    import datasketches

    def one(column):
        sketch = datasketches.kll_floats_sketch(200)
        sketch.update(np.ascontiguousarray(column))
        return sketch.get_quantiles(SHARES)

    return list(map(one, rows.T))


def speed(name, weighted, threads, repeats):
    import xgboost as xgb

    rows = corpus.table(name)[0]
    weights = np.random.default_rng(0).exponential(size=len(rows)) if weighted else None
    binned = functools.partial(xgb.QuantileDMatrix, rows, weight=weights, nthread=threads)
    first, kept = binned(), {}
    calls = {
        "ours": lambda: kept.update(ours=aliquot.sketch(rows, weight=weights).quantiles(SHARES).T),
        "both": binned,
        "binning": lambda: binned(ref=first),
    }
    if not weighted and threads == 1:
        calls["kll"] = lambda: kept.update(kll=by_kll(rows))
    with aliquot.hosts.limit_threads(threads):
        seconds = alternate(calls, repeats)
    seconds["xgboost"] = seconds["both"] - seconds["binning"]
    edges, cuts = first.get_quantile_cut()
    kept["xgboost"] = [part[1:-1] for part in np.split(cuts, edges[1:-1].astype(int))]
    errors = {who: rank_error(rows, kept[who], weights, who == "xgboost") for who in kept}
    cells = [
        f"{rows.size / seconds[who] / 1e6:.0f} ({errors[who]})" if who in kept else "-"
        for who in ("ours", "kll", "xgboost")
    ]
    ratios = [
        f"{seconds[w] / seconds['ours']:.1f}" if w in kept else "-" for w in ("kll", "xgboost")
    ]
    return name + ", weighted" * weighted, threads, *cells, *ratios


def matrices(name, repeats):
    import xgboost as xgb

    import aliquot_xgboost

    rows, label = corpus.table(name)
    test = np.random.default_rng(0).random(len(rows)) < 0.15
    train, built = (rows[~test], label[~test]), {}
    calls = {
        "ours": lambda: built.update(ours=aliquot_xgboost.matrix(*train)),
        "stock": lambda: built.update(stock=xgb.QuantileDMatrix(*train)),
    }
    seconds, losses = alternate(calls, repeats), []
    for matrix in built.values():
        booster = xgb.train(
            {"objective": "binary:logistic", "max_depth": 8, "eta": 0.1}, matrix, 100
        )
        chance = booster.inplace_predict(rows[test])
        losses.append(f"{-np.log(np.where(label[test], chance, 1 - chance)).mean():.4f}")
    ratio = seconds["stock"] / seconds["ours"]
    return name, *(f"{each:.2f}" for each in seconds.values()), f"{ratio:.2f}", *losses


def write_parquet(path, n_values):
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = np.random.default_rng(0).lognormal(size=(32, n_values // 32)).astype(np.float32)
    pq.write_table(pa.table({f"c{i}": column for i, column in enumerate(columns)}), path)


def added_memory(path):
    """Return the MB that a sketch adds to this process's peak, once it is warm, and that peak."""

    def peak():
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    import pyarrow.dataset  # noqa: F401

    aliquot.sketch(np.ones((70_000, 2), np.float32)).cuts()
    before = peak()
    aliquot.sketch(path).cuts()
    return f"{peak() - before:.0f}", f"{peak():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print_machine("datasketches", "numba", "numpy", "pyarrow")
    names = ("flights", "descriptors", "log-normal")
    jobs = (False, 1), (False, os.cpu_count()), (True, os.cpu_count())
    sides = "aliquot", "KLL", "XGBoost", "/ KLL", "/ XGBoost"
    print_table(
        ["million values a second (rank error)", "threads", *sides],
        (isolated(speed, name, *job, repeats) for job in jobs for name in names),
    )
    print_table(
        ["data", "`matrix`, s", "`QuantileDMatrix`, s", "ratio", "test log loss", "XGBoost's own"],
        (isolated(matrices, name, repeats) for name in ("descriptors", "flights")),
    )
    with tempfile.TemporaryDirectory() as scratch:
        paths = {n: Path(scratch, f"{n}.parquet") for n in (10_000_000, 100_000_000)}
        for n, path in paths.items():
            isolated(write_parquet, path, n)
        print_table(
            ["values in Parquet", "MB added to the peak", "the process's peak"],
            ([f"{n:,}", *isolated(added_memory, path)] for n, path in paths.items()),
        )


if __name__ == "__main__":
    main()
