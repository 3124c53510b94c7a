"""Every IVF type beside tuned Lance: the whole build, the training of its partitions, and recall.

python benchmarks/index_types.py [--data wordnet] [--repeats 3]

Under hamming, a vector is whether each of its values is above that column's median.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import datasets
from harness import isolated, print_machine, print_table, timed
from index import SHAPES, recall_at_shares, write_vectors

CODES = ("FLAT", "PQ", "SQ", "RQ")
CASES = [(f"IVF_{graph}{code}", "l2") for graph in ("", "HNSW_") for code in CODES]
CASES += [("IVF_FLAT", "hamming")]


def by_aliquot(dataset, index_type, seed, **options):
    import aliquot_lance

    report = aliquot_lance.create_index(dataset, "vector", index_type, seed=seed, **options)
    return report.seconds["sample"] + report.seconds["cluster"]


def by_tuned_lance(dataset, index_type, seed, **options):
    moments = {}

    def note(event):
        moments[event.stage, event.event] = time.perf_counter()

    effort = {"max_iters": 10, "sample_rate": 128}
    dataset.create_index("vector", index_type, progress_callback=note, **effort, **options)
    return moments["train_ivf", "complete"] - moments["train_ivf", "start"]


def write(name, folder):
    rows, queries = datasets.load(name)
    write_vectors(rows, queries, folder / "l2")
    middle = np.median(rows[::10], axis=0)
    write_vectors(*(np.packbits(v > middle, axis=1) for v in (rows, queries)), folder / "hamming")


def build(builder, index_type, metric, name, folder, seed):
    import lance

    options = {"metric": metric, "num_partitions": SHAPES[name][0], "replace": True}
    options |= {"num_sub_vectors": SHAPES[name][1]} if index_type.endswith("PQ") else {}
    builder(lance.dataset(folder / "few"), index_type, seed, **options | {"num_partitions": 2})
    dataset, training = lance.dataset(folder / "all"), []
    seconds = timed(lambda: training.append(builder(dataset, index_type, seed, **options)))
    return seconds, training[0], recall_at_shares(dataset, folder, [30])[0]


def compare(index_type, metric, name, folder, repeats):
    runs = [
        [isolated(build, by, index_type, metric, name, folder / metric, seed) for by in SIDES]
        for seed in range(repeats)
    ]
    cells = []
    for figure in 0, 1:
        ours, theirs = (statistics.median(run[side][figure] for run in runs) for side in (0, 1))
        cells += [f"{ours:.2f} / {theirs:.2f}", f"{theirs / ours:.1f}"]
    recalls = " / ".join(f"{statistics.mean(run[side][2] for run in runs):.3f}" for side in (0, 1))
    return index_type + ", hamming" * (metric == "hamming"), *cells, recalls


SIDES = (by_aliquot, by_tuned_lance)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=SHAPES, default="wordnet")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", help="the types whose name or metric has this text")
    given = parser.parse_args()
    print_machine("pylance", "numba")
    with tempfile.TemporaryDirectory() as scratch:
        datasets.load(given.data)  # may take longer than a measurement is allowed
        isolated(write, given.data, folder := Path(scratch))
        cases = [case for case in CASES if (given.only or "") in " ".join(case)]
        print_table(
            ["aliquot / Lance", "build, s", "ratio", "IVF training, s", "ratio", "recall@10"],
            (compare(*case, given.data, folder, given.repeats) for case in cases),
        )
