"""k-means alone, beside faiss and SuperKMeans: seconds, and the squared error of held-out rows.

python benchmarks/kmeans.py [--data wordnet descriptors wide] [--repeats 3]
"""

import argparse
import statistics

import numpy as np

import aliquot
import corpus
from harness import isolated, print_machine, print_table, timed

SHAPES = {"wordnet": (100_000, 1024), "descriptors": (262_144, 2048), "wide": (524_288, 4096)}
HELD_OUT = 16_384


def by_aliquot(rows, k, share=1, **options):
    return aliquot.cluster.kmeans(rows[: int(share * len(rows))], k, **options).centroids


def by_faiss(rows, k):
    import faiss

    (model := faiss.Kmeans(rows.shape[1], k, niter=6, min_points_per_centroid=1)).train(rows)
    return model.centroids


def by_superkmeans(rows, k, **options):
    from superkmeans import SuperKMeans

    return SuperKMeans(k, rows.shape[1], **options).train(rows)


SIDES = {
    "aliquot": (by_aliquot, {}),
    "aliquot, half the rows, one pass": (by_aliquot, {"share": 0.5, "max_iters": 1}),
    "SuperKMeans, hierarchical": (by_superkmeans, {"hierarchical": True}),
    "SuperKMeans, flat": (by_superkmeans, {"hierarchical": False}),
    "faiss, 6 iterations": (by_faiss, {}),
}


def measure(side, name):
    (function, options), (n, k) = SIDES[side], SHAPES[name]
    rows = corpus.cached(name)
    picks = np.random.default_rng(0).permutation(len(rows))
    rows, held_out, found = rows[picks[:n]], rows[picks[-HELD_OUT:]], []
    function(rows[:20_000], 1100, **options)
    seconds = timed(lambda: found.append(np.asarray(function(rows, k, **options))))
    labels = aliquot.Registry.default().backend("cpu").nearest(held_out, found[0])[:, 0]
    return seconds, ((held_out - found[0][labels]) ** 2).sum(axis=1).mean()


def compare(name, sides, repeats):
    corpus.cached(name)  # may take longer than a measurement is allowed
    runs = [[isolated(measure, side, name) for side in sides] for _ in range(repeats)]
    for i, side in enumerate(sides):
        seconds, error = (statistics.median(run[i][j] for run in runs) for j in (0, 1))
        yield name, side, f"{seconds:.2f}", f"{error:.5g}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--only", default="", help="the sides whose name has this text")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print_machine("faiss-cpu", "superkmeans", "numba")
    sides = [side for side in SIDES if given.only in side]
    rows = (row for name in given.data for row in compare(name, sides, given.repeats))
    print_table(["data", "clustered by", "seconds", "squared error"], rows)
