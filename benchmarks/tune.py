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
from index_types import TYPES, K, recall, vectors

TARGETS = (0.8, 0.95, 0.99)
GRID_QUERIES = 300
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
    import aliquot_lance

    rows, queries = vectors(name, metric)
    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows, queries, folder := Path(scratch))
        points = (
            [*grid_points(folder, name, metric, len(rows), queries[:GRID_QUERIES])]
            if with_grid
            else []
        )
        lines, handles = [], {}
        for target in TARGETS:
            started = time.perf_counter()
            choice = aliquot_lance.tune(
                folder / "all", "vector", metric=metric, target_recall=target
            )
            spent = time.perf_counter() - started
            if (key := str(choice.build)) not in handles:
                handles[key] = built(folder, **choice.build)
            good = sorted((p for p in points if p[1] >= target), key=lambda point: point[0])[:4]
            sides = [(handles[key], choice.search), *(point[2:] for point in good)]
            found = recall([ask(handles[key], q, choice.search)[0] for q in queries], name, metric)
            times = [[ask(d, q, search)[1] for d, search in sides] for q in queries[:GRID_QUERIES]]
            ours, *others = np.median(times, axis=0)
            index = (
                choice.build["index_type"],
                f"{spent:.0f}",
                f"{choice.recall:.3f}",
                f"{found:.3f}",
            )
            lines.append(
                (
                    f"{name}, {metric}",
                    target,
                    *index,
                    f"{ours / min(others):.2f}" if others else "-",
                )
            )
    return lines


def grid(data, with_grid=True):
    header = (
        "data",
        "target",
        "chosen",
        "seconds",
        "recall foretold",
        "found",
        "time / the grid's best",
    )
    print_table(header, (line for each in data for line in isolated(tuned, *each, with_grid)))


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
    return f"{name}, {metric}", index_type, "{:.2f} / {:.2f}".format(*seconds), recalls


def update(data):
    lines = (isolated(updated, *each, index_type) for each in data[:1] for index_type in TYPES)
    print_table(["updated / built afresh", "type", "seconds", "recall@10"], lines)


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
            for _ in range(4)
        ]
        ours, theirs = np.median(runs[1:], axis=0)
        return index_type, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"

    rows, queries = vectors("foldoc", "l2")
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

    names = "descriptors", "multilingual", "fashion"
    found = [each for name in names for each in isolated(timings, name)]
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
        "grid": grid,
        "recall": lambda data: grid(data, False),
        "update": update,
        "small": small,
        "fit": fit,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=["grid", "update", "small"])
    parser.add_argument("--data", nargs="+", default=["resnet:l2", "foldoc:cosine", "whisper:dot"])
    given = parser.parse_args()
    print_machine("pylance", "numba")
    for job in given.only:
        jobs[job]([each.split(":") for each in given.data])
