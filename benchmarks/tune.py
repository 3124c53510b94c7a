"""`tune` beside a grid of real builds; `update_index` beside a fresh build; a first small index.

python benchmarks/tune.py [--only grid recall update small] [--data resnet:l2 foldoc:cosine]
python benchmarks/tune.py --only fit      # the constants of tune's cost model
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from harness import isolated, print_machine, print_table, timed
from index import write_vectors
from index_types import K, recall, vectors

TARGETS = (0.8, 0.95, 0.99)
GRID_QUERIES, REPEATS = 300, 3
WITH_GRID = ["resnet:l2", "whisper:dot", "foldoc:cosine"]
WITHOUT_GRID = ["descriptors:l2", "gpt2:l2", "multilingual:cosine", "patches:l2", "lsa:dot"]
SCANS = [("FLAT", None), ("SQ", None), ("RQ", 1), ("RQ", 5), ("RQ", 8), ("PQ", None)]


def ask(dataset, query, search, stats=None):
    nearest = {"column": "vector", "q": query, "k": K, **search}
    started = time.perf_counter()
    options = {"nearest": nearest, "with_row_id": True, "scan_stats_callback": stats}
    table = dataset.scanner(["_distance"], **options).to_table()
    return table["_rowid"].to_numpy(), time.perf_counter() - started


def built(folder, **options):
    """Return a handle that keeps this index, though later ones replace it."""
    import lance

    import aliquot_lance

    warnings.simplefilter("ignore")
    aliquot_lance.create_index(
        dataset := lance.dataset(folder / "all"), "vector", replace=True, **options
    )
    return dataset


def grid_points(folder, name, metric, n_rows, queries):
    """Yield real searches as seconds, recall, index and setting. A hopeless ladder is cut short."""
    builds = [{"index_type": f"IVF_HNSW_{kind}"} for kind in ("SQ", "FLAT")]
    builds += [
        {"index_type": f"IVF_{kind}", "num_bits": bits, "target_partition_size": size}
        for size in (1024, 4096, 256)
        for kind, bits in SCANS
        if kind != "RQ" or queries.shape[1] % 8 == 0
    ]
    best = dict.fromkeys(TARGETS, np.inf)
    for build in builds:
        dataset = built(folder, metric=metric, **build)
        n_parts = n_rows // build.get("target_partition_size", n_rows)
        for factor in None, 2, 5, 20:
            found = 0
            for step in np.unique((1.5 ** np.arange(16)).round().astype(int)).tolist():
                search = {"nprobes": step, "refine_factor": factor}
                search |= (
                    {"ef": (factor or 1) * K + 8 * step} if "HNSW" in build["index_type"] else {}
                )
                glance = min(ask(dataset, query, search)[1] for query in [*queries[:6]] * 2)
                if glance > max((best[t] for t in TARGETS if t > found), default=0):
                    break
                ids, seconds = zip(*(ask(dataset, query, search) for query in queries), strict=True)
                found, before = recall(ids, name, metric), found
                yield (median := statistics.median(seconds)), found, dataset, search
                best = {t: min(best[t], median) if found >= t else best[t] for t in TARGETS}
                if found < before + 0.001 or ("ef" not in search and step >= n_parts):
                    break


def tuned(name, metric, with_grid):
    """Return, by target and seed: recall, query time over the grid's best, and seconds to tune."""
    import aliquot_lance

    rows, queries = vectors(name, metric)
    some, handles = queries[:GRID_QUERIES], {}

    def run(target, seed):
        started, options = time.perf_counter(), {"target_recall": target, "seed": seed}
        choice = aliquot_lance.tune(folder / "all", "vector", metric=metric, **options)
        spent = time.perf_counter() - started
        if (key := str(choice.build)) not in handles:
            handles[key] = built(folder, **choice.build)
        found = recall([ask(handles[key], q, choice.search)[0] for q in queries], name, metric)
        good = sorted((p for p in points if p[1] >= target), key=lambda point: point[0])[:4]
        if not good:
            return found, np.nan, spent
        sides = [(handles[key], choice.search), *(point[2:] for point in good)]
        ours, *others = np.median([[ask(d, q, s)[1] for d, s in sides] for q in some], axis=0)
        return found, ours / min(others), spent

    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows, queries, folder := Path(scratch))
        points = [*grid_points(folder, name, metric, len(rows), some)] if with_grid else []
        return [[run(target, seed) for seed in range(REPEATS)] for target in TARGETS]


def grid(data, with_grid=True):
    def line(name, metric):
        found, ratios, spent = np.moveaxis(isolated(tuned, name, metric, with_grid), -1, 0)
        return (
            f"{name}, {metric}",
            ", ".join(f"{each:.3f}" for each in found.min(axis=1)),
            ", ".join(f"{each:.2f}" for each in ratios.max(axis=1)) if with_grid else "-",
            ", ".join(f"{each:.0f}" for each in np.median(spent, axis=1)),
        )

    header = "data", "recall found", "query time / the grid's best", "seconds to tune"
    print_table(header, (line(*each) for each in data))


def updated(name, metric, index_type):
    import lance

    import aliquot_lance

    rows, queries = vectors(name, metric)
    order = np.random.default_rng(0).permutation(len(rows))
    options = {
        "index_type": index_type,
        "metric": metric,
        "num_partitions": 1 if "HNSW" in index_type else 64,
    }
    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows[order], queries, folder := Path(scratch))
        table, old = lance.dataset(folder / "all").to_table(), len(rows) * 9 // 10
        grown = lance.write_dataset(table[:old], folder / "grown")
        aliquot_lance.create_index(grown, "vector", **options)
        grown.insert(table[old:])
        seconds = [timed(lambda: aliquot_lance.update_index(grown, "vector"))]
        seconds.append(timed(lambda: built(folder, **options)))
        found = (
            aliquot_lance.evaluate(d, "vector", queries, nprobes=8) for d in (grown, folder / "all")
        )
        recalls = " / ".join(f"{each.points[0].recall:.3f}" for each in found)
    return seconds, recalls


def update(data):
    def cells(index_type):
        runs = [isolated(updated, *data[0], index_type) for _ in range(REPEATS)]
        seconds = np.median([seconds for seconds, _ in runs], axis=0)
        return "{:.2f} / {:.2f}".format(*seconds), runs[0][1]

    codes = "FLAT", "SQ", "RQ", "PQ"
    print_table(
        ["updated / built afresh", "seconds", "recall@10", "with a graph: seconds", "recall@10"],
        ((code, *cells(f"IVF_{code}"), *cells(f"IVF_HNSW_{code}")) for code in codes),
    )


def small(data):
    code = {
        "aliquot": "import lance, aliquot_lance as a; a.create_index(lance.dataset({!r}), {})",
        "Lance": "import lance; lance.dataset({!r}).create_index({})",
    }

    def line(index_type):
        call = f"'vector', {index_type!r}, replace=True, num_sub_vectors=48"
        runs = [
            [
                timed(
                    lambda c=c: subprocess.check_call(
                        [sys.executable, "-c", c.format(f"{scratch}/all", call)]
                    )
                )
                for c in code.values()
            ]
            for _ in range(REPEATS + 1)
        ]
        ours, theirs = np.median(runs[1:], axis=0)
        return index_type, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"

    rows, queries = vectors(*data[0])
    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows[:5000], queries, Path(scratch))
        print_table(
            ["a whole process, s", *code, "ratio"], map(line, ("IVF_PQ", "IVF_HNSW_SQ", "IVF_SQ"))
        )


def timings(name):
    """Return searches as their kind, what they do, and their microseconds."""
    rows, queries = vectors(name, "l2")
    rows, dim, found = rows[:: len(rows) // 110_000 + 1], rows.shape[1], []

    def measure(dataset, kind, n_parts, search):
        stats = []
        for query in queries[:15]:
            ask(dataset, query, search, stats.append)
        scanned, refined = (
            np.mean([s.index_comparisons for s in stats]),
            K * (search["refine_factor"] or 0),
        )
        spent = statistics.median(ask(dataset, query, search)[1] for query in queries[:15])
        found.append((kind, dim, n_parts, search["nprobes"], scanned, refined, 1e6 * spent))

    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows, queries, folder := Path(scratch))
        for (kind, bits), n_parts in itertools.product(SCANS, (24, 400)):
            centroids = rows[:: len(rows) // n_parts][:n_parts]
            dataset = built(
                folder, index_type=f"IVF_{kind}", num_bits=bits, ivf_centroids=centroids
            )
            for nprobes, factor in (1, None), (4, None), (16, None), (2, 2), (2, 20):
                measure(dataset, kind, n_parts, {"nprobes": nprobes, "refine_factor": factor})
        for kind in "FLAT", "SQ":
            dataset = built(folder, index_type=f"IVF_HNSW_{kind}", ef_construction=30)
            for ef in 10, 40, 160, 640:
                measure(dataset, f"HNSW_{kind}", 1, {"nprobes": 1, "refine_factor": None, "ef": ef})
    return found


def fit(data):
    from scipy.optimize import nnls

    found = [each for name, _ in data for each in isolated(timings, name)]
    kinds, dim, n_parts, nprobes, scanned, refined, spent = map(np.array, zip(*found, strict=True))
    terms = {
        "query": 1 + 0 * dim,
        "refining": refined > 0,
        "centroid": n_parts,
        "refined row": refined,
    }
    for kind in sorted({*kinds}):
        terms[f"{kind} row"] = scanned * (kinds == kind)
        terms |= {} if "HNSW" in kind else {f"{kind} probe": nprobes * (kinds == kind)}
    matrix = np.column_stack([column for term in terms.values() for column in (term, term * dim)])
    weights = nnls(matrix / spent[:, None], np.ones(len(spent)))[0]
    lines = (
        (name, f"{a:.2g}", f"{b:.2g}")
        for name, (a, b) in zip(terms, weights.reshape(-1, 2), strict=True)
    )
    print_table(["microseconds", "constant", "for each dimension"], lines)
    print(
        "\nfit over measured, at 5%, 50% and 95%:",
        np.quantile(matrix @ weights / spent, [0.05, 0.5, 0.95]).round(2),
    )


if __name__ == "__main__":
    jobs = {
        "grid": (grid, WITH_GRID),
        "recall": (lambda data: grid(data, False), WITHOUT_GRID),
        "update": (update, ["foldoc:cosine"]),
        "small": (small, ["foldoc:l2"]),
        "fit": (fit, ["descriptors:l2", "multilingual:l2", "fashion:l2"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs)[:-1])
    parser.add_argument("--data", nargs="+")
    given = parser.parse_args()
    print_machine("pylance", "numba")
    for job, data in map(jobs.get, given.only):
        job([each.split(":") for each in given.data or data])
