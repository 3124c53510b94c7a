"""The whole IVF_PQ build, beside Lance at its defaults, tuned Lance, and faiss training for Lance.

python benchmarks/index.py [--data fashion wordnet descriptors] [--repeats 3] [--no-defaults]
"""

import argparse
import collections
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import corpus
from harness import alternate, isolated, print_machine, print_table, timed

SHAPES = {  # partitions, which are sqrt(rows), and sub-vectors
    "fashion": (244, 49),
    "wordnet": (341, 48),
    "patches": (352, 18),
    "multilingual": (499, 48),
    "columns": (571, 4),
    "descriptors": (1000, 16),
}
SHARES = (100, 12)  # recall is compared where one row in this many is scanned


def by_aliquot(dataset, seed, **shape):
    import aliquot_lance

    return aliquot_lance.create_index(dataset, "vector", "IVF_PQ", seed=seed, **shape)


def by_lance(dataset, seed, **shape):
    dataset.create_index("vector", "IVF_PQ", **shape)


def by_tuned_lance(dataset, seed, **shape):
    dataset.create_index("vector", "IVF_PQ", max_iters=10, sample_rate=128, **shape)


def by_faiss(dataset, seed, **shape):
    import faiss

    k, m = shape["num_partitions"], shape["num_sub_vectors"]
    size = min(max(128 * k, 32_768), dataset.count_rows())
    picks = np.sort(np.random.default_rng(seed).choice(dataset.count_rows(), size, replace=False))
    column = dataset.take(picks, columns=["vector"])["vector"].combine_chunks()
    rows = column.flatten().to_numpy().reshape(size, -1)
    coarse = faiss.IndexFlatL2(rows.shape[1])
    index = faiss.IndexIVFPQ(coarse, rows.shape[1], k, m, 8)
    index.cp.niter = index.pq.cp.niter = 10
    index.cp.seed = index.pq.cp.seed = seed
    index.pq.cp.max_points_per_centroid = 128
    index.pq.cp.min_points_per_centroid = 1  # only silences a warning in the warm-up
    index.train(rows)
    codebook = faiss.vector_to_array(index.pq.centroids).reshape(m, 256, -1)
    model = {"ivf_centroids": coarse.reconstruct_n(0, k), "pq_codebook": codebook}
    # sample_rate=1 spares Lance a sample that it would not use; aliquot does the same.
    dataset.create_index("vector", "IVF_PQ", sample_rate=1, **model, **shape)


BUILDERS = {
    "aliquot": by_aliquot,
    "Lance": by_lance,
    "Lance, tuned": by_tuned_lance,
    "faiss + Lance": by_faiss,
}


def write(name, folder):
    write_vectors(*corpus.load(name), folder)


def write_vectors(rows, queries, folder):
    import lance
    import pyarrow as pa

    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})
    lance.write_dataset(table, folder / "all")
    lance.write_dataset(table.slice(0, 512), folder / "few")
    np.save(folder / "queries.npy", queries)


def sizes_of(dataset):
    partitions = dataset.stats.index_stats("vector_idx")["indices"][0]["partitions"]
    return np.array([partition["size"] for partition in partitions])


def recall_at_shares(dataset, folder, shares):
    """Return recall@10 where one row in each of `shares` is scanned."""
    import aliquot_lance

    sizes, queries = sizes_of(dataset), np.load(folder / "queries.npy")
    around = [len(sizes) / share * side for share in shares for side in (0.6, 1.1)]
    nprobes = [int(np.ceil(n) if i % 2 else n) or 1 for i, n in enumerate(around)]
    curve = aliquot_lance.evaluate(dataset, "vector", queries, nprobes=nprobes)
    return [curve.recall_at(sizes.sum() / share) for share in shares]


def shape_of(name):
    return dict(zip(("num_partitions", "num_sub_vectors"), SHAPES[name], strict=True), replace=True)


def build(builder, name, folder, seed):
    """Return the seconds of one build, its recalls, and its largest partition over the mean."""
    import lance

    shape, dataset = shape_of(name), lance.dataset(folder / "all")
    BUILDERS[builder](lance.dataset(folder / "few"), seed, **{**shape, "num_partitions": 2})
    seconds = timed(lambda: BUILDERS[builder](dataset, seed, **shape))
    sizes = sizes_of(dataset)
    return seconds, *recall_at_shares(dataset, folder, SHARES), sizes.max() / sizes.mean()


def profile(name, folder):
    """Return each phase's seconds and its multiply-adds as a share of the machine's peak."""
    import lance

    import aliquot
    import aliquot_lance

    work, phases = collections.defaultdict(list), [None]

    class Listener:
        @aliquot.hookimpl
        def aliquot_on_event(self, event):
            phases.append(event.phase)

    class Counting(type(aliquot.Registry.default().backend("cpu"))):
        def nearest(self, rows, points, count=1, *, dot=False, among=None):
            tried = len(points) if among is None else among[1].shape[1]
            work[phases[-1]].append(2 * rows.size * tried)
            return super().nearest(rows, points, count, dot=dot, among=among)

        def codes(self, rows, codebook, origins=None):
            work[phases[-1]].append(2 * rows.size * codebook.shape[1])
            return super().codes(rows, codebook, origins)

    options = {"device": Counting(), "registry": aliquot.Registry(Listener()), **shape_of(name)}
    dataset = lance.dataset(folder / "all")
    reports = [aliquot_lance.create_index(dataset, "vector", **options) for _ in range(4)]
    square = np.random.default_rng(0).random((3000, 3000), np.float32)
    peak = 2 * 3000**3 / alternate({"product": lambda: square @ square}, 7)["product"]
    cells = []
    for phase in reports[0].seconds:
        seconds = statistics.median(report.seconds[phase] for report in reports[1:])
        share = sum(work[phase]) / len(reports) / seconds / peak
        cells.append(f"{seconds:.2f} s" + (f", {share:.0%}" if share else ""))
    return *cells, f"{peak / 1e9:.0f}"


def first_call(folder):
    """Return how much longer a process's first build takes than its second, beyond Lance's."""
    import lance

    dataset = lance.dataset(folder / "few")
    dataset.create_index("vector", "IVF_FLAT", num_partitions=2, replace=True)
    started = time.perf_counter()
    by_aliquot(dataset, 0, replace=True)
    return time.perf_counter() - started - timed(lambda: by_aliquot(dataset, 0, replace=True))


def compare(name, folder, builders, repeats):
    runs = {builder: [] for builder in builders}
    for seed in range(repeats):
        for builder, results in runs.items():
            results.append(isolated(build, builder, name, folder, seed))
    ours = statistics.median(run[0] for run in runs["aliquot"])
    for builder, results in runs.items():
        times, *recalls, largest = zip(*results, strict=True)
        seconds = statistics.median(times)
        means = [f"{statistics.mean(recall):.3f}" for recall in recalls]
        yield (
            name,
            builder,
            f"{seconds:.2f}",
            f"{seconds / ours:.1f}",
            *means,
            f"{max(largest):.2f}",
        )


def plot(rows, names, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2 * (height := -(-len(names) // 3))), layout="constrained")
    for name, axes in zip(names, figure.subplots(height, 3).ravel(), strict=False):
        points = [(row[1], float(row[2]), float(row[5])) for row in rows if row[0] == name]
        for builder, seconds, recall in points:
            axes.plot(seconds, recall, "o", label=builder)
        axes.set(title=name, xlabel="seconds to build", xlim=0, ymargin=0.5)
        axes.set_ylabel(f"recall@10, 1/{SHARES[1]} of the rows scanned")
    axes.legend()
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", help="where to draw recall against seconds")
    parser.add_argument("--no-defaults", action="store_true", help="leave out the slowest side")
    arguments = parser.parse_args()
    builders = [name for name in BUILDERS if name != "Lance" or not arguments.no_defaults]
    print_machine("pylance", "faiss-cpu", "numba", "numpy")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in arguments.data}
        for name, folder in folders.items():
            corpus.load(name)  # may take longer than a measurement is allowed
            isolated(write, name, folder)
        recalls = [f"recall@10 at 1/{share}" for share in SHARES]
        rows = [
            row for item in folders.items() for row in compare(*item, builders, arguments.repeats)
        ]
        header = ["data", "built by", "seconds", "times aliquot's", *recalls, "largest / mean"]
        print_table(header, rows)
        if arguments.plot:
            plot(rows, arguments.data, arguments.plot)
        print_table(
            ["data", "sample", "cluster", "codebook", "encode", "write", "peak, GFLOP/s"],
            ([name, *isolated(profile, name, folder)] for name, folder in folders.items()),
        )
        cache = {"NUMBA_CACHE_DIR": str(Path(scratch, "cache"))}
        compiling, loading = (isolated(first_call, folder, environment=cache) for _ in range(2))
        print(f"\nA new process adds {loading:.1f} s, and the first one ever {compiling:.1f} s.")


if __name__ == "__main__":
    main()
