"""Every index type beside tuned Lance: the whole build, recall through Lance's search, query time.

python benchmarks/index_types.py [--data wordnet:cosine fashion:l2] [--types IVF_SQ] [--peers]

Both sides use Lance's default partitions, codes and graphs. Under hamming, a vector is whether each
of its values is above that column's median. `--peers` adds the graphs of hnswlib and faiss.
"""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import corpus
from harness import isolated, print_machine, print_table, timed
from index import write_vectors

TYPES = [f"IVF_{graph}{code}" for graph in ("", "HNSW_") for code in ("FLAT", "SQ", "RQ", "PQ")]
GRAPH = ["IVF_HNSW_SQ"]
CASES = {
    "foldoc:cosine": GRAPH,
    "patches:l2": GRAPH,
    "columns:l2": GRAPH,
    "gpt2:l2": GRAPH,
    "t5:l2": ["IVF_PQ", *GRAPH],
    "whisper:dot": GRAPH,
    "lsa:dot": GRAPH,
    "fashion:dot": GRAPH,
    "resnet:l2": TYPES,
    "resnet:hamming": ["IVF_FLAT", "IVF_HNSW_FLAT"],
    "multilingual:cosine": TYPES[:4] + GRAPH,
    "descriptors:l2": TYPES[:4],
}
K, EFS = 10, (20, 60)
M, EF_CONSTRUCTION = 20, 150
SCANNING_QUERIES = 300  # for the types without a graph, which probe every partition


def by_aliquot(dataset, index_type, **options):
    import aliquot_lance

    aliquot_lance.create_index(dataset, "vector", index_type, replace=True, **options)


def by_tuned_lance(dataset, index_type, **options):
    effort = {"max_iters": 10, "sample_rate": 128}
    dataset.create_index("vector", index_type, replace=True, **effort, **options)


def vectors(name, metric):
    rows, queries = corpus.load(name)
    if metric != "hamming":
        return np.ascontiguousarray(rows), queries
    middle = np.median(rows[::10], axis=0)
    return tuple(np.packbits(each > middle, axis=1) for each in (rows, queries))


def distances(rows, query, metric):
    if metric == "hamming":
        return np.bitwise_count(rows ^ query).sum(axis=1)
    rows, query = rows.astype(float), query.astype(float)
    if metric == "l2":
        return ((rows - query) ** 2).sum(axis=1)
    return -rows @ query / (np.linalg.norm(rows, axis=1).clip(1e-30) if metric == "cosine" else 1)


def recall(found, name, metric):
    """A row counts if it is as near as the tenth nearest, so that ties are not held against it."""
    import aliquot

    rows, queries = vectors(name, metric)

    def search():
        points, asked = (
            np.unpackbits(v, axis=1).astype("f4") if metric == "hamming" else v
            for v in (rows, queries)
        )
        if metric == "cosine":
            points = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)
        cpu = aliquot.Registry.default().backend("cpu")
        return cpu.nearest(asked, points, K, dot=metric in ("dot", "cosine"))

    nearest, hits = corpus.cached(f"nearest-{name}-{metric}", search), []
    for ids, query, true in zip(found, queries, nearest, strict=False):
        both = distances(rows[np.append(true, ids).astype(int)], query, metric)
        hits.append((both[K:] <= both[:K].max() + 1e-9 * abs(both[:K].max())).sum())
    return np.mean(hits) / K


def beside_lance(index_type, name, metric, given):
    """Return each side's seconds to build, and for each search its recall and seconds."""
    import lance

    rows, queries = vectors(name, metric)
    options, sides = {"metric": metric}, (by_aliquot, by_tuned_lance)
    if index_type.endswith("PQ"):
        options["num_sub_vectors"] = next(m for m in (48, 49, 32, 18, 4) if rows.shape[1] % m == 0)
    with tempfile.TemporaryDirectory() as scratch:
        write_vectors(rows, queries, folder := Path(scratch))
        few = lance.write_dataset(lance.dataset(folder / "all").head(9000), folder / "warm")
        by_aliquot(few, index_type, **options)  # loads the kernels
        by_tuned_lance(lance.dataset(folder / "few"), index_type, **options)
        if given.sqrt:
            options["num_partitions"] = math.isqrt(len(rows))
        seconds, handles = [[], []], {}
        for side in [0, 1] * given.repeats:
            handles[side] = dataset = lance.dataset(folder / "all")
            seconds[side].append(timed(lambda: sides[side](dataset, index_type, **options)))  # noqa: B023
        searches = [{"ef": ef} for ef in EFS] if "HNSW" in index_type else [{}]
        figures = [[statistics.median(each)] for each in seconds]
        count = None if searches[0] else 20 if index_type == "IVF_FLAT" else SCANNING_QUERIES
        for search in searches:
            found, times = [[], []], [[], []]
            for query in queries[:count]:
                for side, dataset in handles.items():
                    nearest = {"column": "vector", "q": query, "k": K, "nprobes": 4096, **search}
                    started = time.perf_counter()
                    table = dataset.to_table(["_distance"], nearest=nearest, with_row_id=True)
                    times[side].append(time.perf_counter() - started)
                    found[side].append(table["_rowid"].to_numpy())
            for side in handles:
                figures[side] += recall(found[side], name, metric), statistics.median(times[side])
    return figures


def by_peer(library, name, metric):
    rows, queries = vectors(name, metric)
    started, found = time.perf_counter(), []
    if library == "hnswlib":
        import hnswlib

        index = hnswlib.Index({"dot": "ip"}.get(metric, metric), rows.shape[1])
        index.init_index(len(rows), M, EF_CONSTRUCTION)
        index.add_items(rows)
        seconds = time.perf_counter() - started
        for ef in EFS:
            index.set_ef(ef)
            found.append(index.knn_query(queries, K)[0])
    else:
        import faiss

        if metric == "cosine":
            faiss.normalize_L2(rows)
        kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
        index = faiss.IndexHNSWFlat(rows.shape[1], M, kind)
        index.hnsw.efConstruction = EF_CONSTRUCTION
        index.add(rows)
        seconds = time.perf_counter() - started
        for index.hnsw.efSearch in EFS:
            found.append(index.search(queries, K)[1])
    return seconds, *(recall(each, name, metric) for each in found)


def lines(given):
    for name, metric in (each.split(":") for each in given.data):
        for index_type in given.types or CASES.get(f"{name}:{metric}", TYPES):
            ours, theirs = isolated(beside_lance, index_type, name, metric, given)
            recalls = [f"{a:.3f} / {b:.3f}" for a, b in zip(ours[1::2], theirs[1::2], strict=True)]
            build = f"{ours[0]:.2f} / {theirs[0]:.2f}", f"{theirs[0] / ours[0]:.1f}"
            query = f"{sum(ours[2::2]) / sum(theirs[2::2]):.2f}"
            yield f"{name}, {metric}", index_type, *build, *[*recalls, ""][:2], query
        for library in ("hnswlib", "faiss") * given.peers:
            runs = [isolated(by_peer, library, name, metric) for _ in range(given.repeats)]
            seconds, *recalls = np.median(runs, axis=0)
            cells = f"{seconds:.1f}", "", *(f"{each:.3f}" for each in recalls), ""
            yield f"{name}, {metric}", library, *cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=list(CASES))
    parser.add_argument("--types", nargs="+", choices=TYPES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sqrt", action="store_true", help="sqrt(rows) partitions")
    parser.add_argument("--peers", action="store_true")
    arguments = parser.parse_args()
    print_machine("pylance", "numba")
    for each in arguments.data:
        corpus.load(each.partition(":")[0])  # may take longer than a measurement is allowed
    columns = "build, s", "ratio", "recall@10 (ef 20)", "ef 60", "query time"
    print_table(["aliquot / Lance", "type", *columns], lines(arguments))
