"""Large builds: ten times the rows under a memory limit, many partitions, and wide vectors.

python benchmarks/scale.py [--only memory ten_million partitions rates]
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import numpy as np

import corpus
from harness import isolated, print_machine, print_table, timed

LIMIT, PARTITIONS, REPEATS = "300MB", 4096, 3
GRAPH_ROWS = 50_000  # in a partition


def write(batches, folder):
    import lance
    import pyarrow as pa

    def lists(rows):
        return pa.record_batch(
            {"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
        )

    schema = lists(first := next(batches)).schema
    lance.write_dataset(lists(first[:9000]), folder / "few")
    every = (lists(rows) for part in ([first], batches) for rows in part)
    lance.write_dataset(pa.RecordBatchReader.from_batches(schema, every), folder / "all")


def write_descriptors(n_rows, folder):
    rows = corpus.load("descriptors")[0]
    write(iter(np.array_split(np.ascontiguousarray(rows[:: len(rows) // n_rows]), 5)), folder)


def write_ten_million(folder):
    """Write the descriptors ten times, each time with other noise."""
    rows = corpus.load("descriptors")[0]
    rng = np.random.default_rng(0)
    parts = (part for _ in range(10) for part in np.split(rows, 10))
    write((part + 4 * rng.standard_normal(part.shape, np.float32) for part in parts), folder)


def write_wide(folder):
    write(iter(np.split(corpus.cached("wide")[: 2**19], 64)), folder)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def build(folder, options):
    """Return the phases' seconds, the memory that the build adds, and the index's bytes."""
    import aliquot_lance

    kind = options.get("index_type")
    aliquot_lance.create_index(folder / "few", "v", kind, replace=True, num_partitions=1)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    report = aliquot_lance.create_index(folder / "all", "v", replace=True, **options)
    newest = max((folder / "all").glob("_indices/*"), key=lambda index: index.stat().st_mtime)
    stored = sum(file.stat().st_size for file in newest.iterdir())
    return report.seconds, megabytes("VmHWM") - before, stored


def builds(folder, options):
    """Return the figures of the build whose time is the median, but the most memory of any."""
    runs = [isolated(build, folder, options) for _ in range(REPEATS)]
    seconds, _, stored = sorted(runs, key=lambda run: sum(run[0].values()))[REPEATS // 2]
    return seconds, max(added for _, added, _ in runs), stored


def memory(scratch):
    def line(index_type):
        options = {"index_type": index_type, "memory_limit": LIMIT}
        options["target_partition_size"] = GRAPH_ROWS if "HNSW" in index_type else None
        small, large = (builds(folder, options) for folder in folders)
        a, b = (sum(run[0].values()) for run in (small, large))
        return index_type, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}", f"{max(small[1], large[1]):.0f}"

    folders = {scratch / str(n_rows): n_rows for n_rows in (100_000, 1_000_000)}
    for folder, n_rows in folders.items():
        isolated(write_descriptors, n_rows, folder)
    print_table(
        ["type", "100,000 rows, s", "1,000,000 rows, s", "ratio", "MB added"],
        map(line, ("IVF_FLAT", "IVF_SQ", "IVF_RQ", "IVF_PQ", "IVF_HNSW_SQ")),
    )


def ten_million(scratch):
    def line(index_type):
        options = {"index_type": index_type, "memory_limit": "2GB"}
        seconds, added, _ = isolated(build, scratch, options)
        total = sum(seconds.values())
        return index_type, f"{total:.0f}", f"{1e7 / total / os.cpu_count():,.0f}", f"{added:.0f}"

    isolated(write_ten_million, scratch)
    header = ["type", "seconds", "rows a second for each core", "MB added"]
    print_table(header, map(line, ("IVF_PQ", "IVF_RQ")))


def cluster(k):
    import aliquot

    rows, held_out = corpus.load("descriptors")
    rows = rows[aliquot.sample(len(rows), 30 * k).indices]
    aliquot.cluster.kmeans(rows[:5000], 1100)
    found = []
    times = [timed(lambda: found.append(aliquot.cluster.kmeans(rows, k))) for _ in range(REPEATS)]
    points = found[0].centroids
    nearest = points[aliquot.Registry.default().backend("cpu").nearest(held_out, points)[:, 0]]
    return f"{np.median(times):.1f}", f"{((held_out - nearest) ** 2).sum(axis=1).mean():,.0f}"


def partitions(scratch):
    print_table(
        ["centroids", "seconds", "held-out squared error"],
        ((f"{k:,}", *isolated(cluster, k)) for k in (8192, 16_384, 32_768)),
    )


def rates(scratch):
    corpus.cached("wide")
    isolated(write_wide, folder := scratch / "wide")
    seconds, _, stored = builds(folder, {"num_partitions": PARTITIONS})
    print_table(
        ["524,288 x 768", *seconds, "index bytes a row"],
        [["IVF_PQ", *(f"{each:.1f} s" for each in seconds.values()), f"{stored / 2**19:.0f}"]],
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (memory, ten_million, partitions, rates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    print_machine("pylance", "numba")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[name](Path(scratch))
