"""What each step of training is worth: the panel's figures with that one step taken out or changed.

python benchmarks/ablation.py [--only partitions codebooks] [--count sqrt] [--data gpt2 t5]

The sets that are set aside take no part. Codebooks are judged with every partition probed.
"""

import argparse
import statistics
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

import aliquot
from aliquot.backends import _ranking as loss
from aliquot.cluster import _ivf, _lloyd, _quantizer, _ranking, train_ivf, train_pq
from aliquot_lance._build.codebook import are_near_means
from harness import print_table
from panel import DEVELOPMENT, METRICS, SHARES, Case, K
from partitions import figures, shape_of

SMALLER = ("bert", "t5", "lsa", "wordnet", "resnet", "columns")
CPU = aliquot.Registry.default().backend("cpu")
PLACE = _ivf._Balanced.place


def as_means(self, points, clusters):
    return PLACE(self, points, None)


PARTITIONS = {
    "as it is": nullcontext(),
    "no learning to rank": patch.object(_ivf, "_MOST_LEARNT", 0),
    "its trial alone": patch.object(_ranking, "_LEAST_GAIN", 1),
    "training after any trial": patch.object(_ranking, "_LEAST_GAIN", -1),
    "four times its pool": patch.object(_ranking, "_POOL_ROWS", (65_536, 65_536)),
    "no pull to the means": patch.object(loss, "PULL", 0.0),
    "no penalty on size": patch.object(_ranking, "_BALANCE", 0),
    "no move to the sphere": patch.object(_ivf._Balanced, "place", as_means),
    "no splitting of large clusters": patch.object(_ivf, "UNEVEN", 1e30),
    "no small batches first": patch.object(_lloyd, "BATCHES", ()),
    "2 passes, not 4": patch.object(_lloyd, "PASSES", 2),
    "half the sample": nullcontext(),
}
CODEBOOKS = {
    "as it is": (nullcontext(), {}),
    "no splitting": (patch.object(_quantizer, "_UNEVEN", 1e30), {}),
    "no over-relaxation": (patch.object(_quantizer, "STRIDE", 1), {}),
    "no last batch": (patch.object(_quantizer, "_BATCHES", _quantizer._BATCHES[:-1]), {}),
    "no `adapt_centroids`": (nullcontext(), {"adapt_centroids": False}),
    "`adapt_centroids` always": (nullcontext(), {"adapt_centroids": True}),
    "no `keep_variance`": (nullcontext(), {"keep_variance": False}),
}


def sample(case, size):
    rows = case.vectors[0]
    return rows[aliquot.sample(len(rows), min(size, len(rows))).indices]


def centroids(case, k, share=1):
    rows = sample(case, int(share * max(256 * k, 65_536)))
    metric = "dot" if case.metric == "dot" else "l2"
    return train_ivf(rows, k, metric=metric).centroids


def measure_partitions(case, count):
    """Yield each variant's gains in recall over Lance, its rows over Lance's, and its seconds."""
    k = case.partitions(count)
    theirs = figures([case.curve(case.lance_centroids(k, run)) for run in range(3)])
    for name, change in PARTITIONS.items():
        with change:
            started = time.process_time()
            found = centroids(case, k, 0.5 if name == "half the sample" else 1)
        seconds, ours = time.process_time() - started, figures([case.curve(found)])
        yield *(ours - theirs)[: len(SHARES)], ours[3] / theirs[3], seconds


def partitions(cases, count):
    found = np.array([list(measure_partitions(case, count)) for case in cases]).transpose(1, 0, 2)
    print_table(
        ["training", "rows for 0.9", "recall, mean", "worst", "cases under -0.005", "CPU seconds"],
        (
            (
                name,
                f"{statistics.geometric_mean(each[:, 2]):.2f}",
                f"{each[:, :2].mean():+.3f}",
                f"{each[:, :2].min():+.3f}",
                np.count_nonzero(each[:, :2].min(axis=1) < -0.005),
                f"{each[:, 3].sum():.0f}",
            )
            for name, each in zip(PARTITIONS, found, strict=True)
        ),
    )


def measure_codebooks(case, count):
    """Yield each variant's recall among the decoded rows, and its squared error."""
    (rows, queries), dot = case.vectors, case.metric == "dot"
    m, some = shape_of(case, "IVF_PQ")["num_sub_vectors"], sample(case, 65_536)
    start = None if dot else centroids(case, case.partitions(count))
    adapts = not dot and are_near_means(some, start, CPU)
    for change, changed in CODEBOOKS.values():
        options = {"adapt_centroids": adapts, "keep_variance": True} | changed
        with change:
            found = train_pq(some, m, **{} if dot else {"centroids": start, **options})
        origins = None if dot else (found.centroids, CPU.nearest(rows, found.centroids)[:, 0])
        codes = CPU.codes(rows, found.codebook, origins)
        decoded = found.codebook[np.arange(m), codes].reshape(rows.shape)
        decoded += 0 if dot else origins[0][origins[1]]
        recall = case.hits(CPU.nearest(queries, decoded, K, dot=dot)).mean()
        yield recall, CPU.squared_lengths(rows - decoded).mean()


def codebooks(cases, count):
    found = np.array([list(measure_codebooks(case, count)) for case in cases]).transpose(1, 2, 0)
    print_table(
        ["codebooks", "recall, mean", "worst", "best", "squared error"],
        (
            (
                name,
                *(f"{f(recalls - found[0, 0]):+.3f}" for f in (np.mean, np.min, np.max)),
                f"{statistics.geometric_mean(errors / found[0, 1]):.3f}",
            )
            for name, (recalls, errors) in zip(CODEBOOKS, found, strict=True)
        ),
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (partitions, codebooks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--count", default="sqrt", help="of partitions: sqrt, default or a number")
    parser.add_argument("--data", nargs="+", choices=DEVELOPMENT, default=SMALLER)
    given = parser.parse_args()
    for job in given.only:
        jobs[job]((Case(name, metric) for name in given.data for metric in METRICS), given.count)
