"""Large builds: ten million rows under a memory limit, many partitions, and wide vectors.

python benchmarks/scale.py [--only memory partitions rates]
"""

import argparse
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np

import datasets
from harness import isolated, print_machine, print_table, timed

LIMIT, PARTITIONS = "1GB", 4096


def write(batches, folder):
    import lance
    import pyarrow as pa

    def lists(rows):
        return pa.record_batch(
            {"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
        )

    schema = lists(first := next(batches)).schema
    lance.write_dataset(lists(first[:600]), folder / "few")
    every = (lists(rows) for part in ([first], batches) for rows in part)
    lance.write_dataset(pa.RecordBatchReader.from_batches(schema, every), folder / "all")


def write_descriptors(copies, folder):
    """Each copy has its own noise, so that no two rows are alike."""
    rows, rng = datasets.load("descriptors")[0], np.random.default_rng(0)
    parts = (part for _ in range(copies) for part in np.array_split(rows, 20))
    write((part + 4 * rng.standard_normal(part.shape, np.float32) for part in parts), folder)


def write_wide(folder):
    write(iter(np.split(datasets.cached("wide")[: 2**19], 64)), folder)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def build(folder, memory_limit):
    """Return the phases' seconds, the memory added by ours and by all, and the index's bytes."""
    import aliquot
    import aliquot_lance

    peaks = []

    class Listener:
        @aliquot.hookimpl
        def aliquot_on_event(self, event):
            if event.phase == "write":
                peaks.append(megabytes("VmHWM"))

    aliquot_lance.create_index(folder / "few", "v", replace=True)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    options = {"memory_limit": memory_limit, "registry": aliquot.Registry(Listener())}
    report = aliquot_lance.create_index(
        folder / "all", "v", num_partitions=PARTITIONS, replace=True, **options
    )
    stored = sum(file.stat().st_size for file in (folder / "all").glob("_indices/*/*"))
    return report.seconds, peaks[0] - before, peaks[-1] - before, stored


def memory(scratch):
    rows = []
    for copies in 1, 10:
        isolated(write_descriptors, copies, folder := scratch / str(copies))
        runs = [isolated(build, folder, LIMIT) for _ in range(3 if copies == 1 else 1)]
        rows.append(
            (copies, statistics.median(sum(run[0].values()) for run in runs), *runs[-1][1:3])
        )
    print_table(
        [
            "rows",
            "seconds",
            "times the first",
            "MB added by aliquot's phases",
            "with Lance's write",
        ],
        (
            (
                f"{copies},000,000",
                f"{s:.1f}",
                f"{s / rows[0][1]:.1f}",
                f"{ours:.0f}",
                f"{whole:.0f}",
            )
            for copies, s, ours, whole in rows
        ),
    )


def cluster(k):
    import aliquot

    rows, held_out = datasets.load("descriptors")
    rows = rows[aliquot.sample(len(rows), 30 * k).indices]
    aliquot.cluster.kmeans(rows[:5000], 1100)
    found = []
    seconds = timed(lambda: found.append(aliquot.cluster.kmeans(rows, k)))
    points = found[0].centroids
    nearest = points[aliquot.Registry.default().backend("cpu").nearest(held_out, points)[:, 0]]
    return f"{seconds:.1f}", f"{((held_out - nearest) ** 2).sum(axis=1).mean():,.0f}"


def partitions(scratch):
    print_table(
        ["centroids", "seconds", "held-out squared error"],
        ((f"{k:,}", *isolated(cluster, k)) for k in (8192, 16_384, 32_768)),
    )


def rates(scratch):
    datasets.cached("wide")
    isolated(write_wide, folder := scratch / "wide")
    seconds, _, _, stored = isolated(build, folder, None)
    print_table(
        ["524,288 x 768", *seconds, "index bytes a row"],
        [["IVF_PQ", *(f"{each:.1f} s" for each in seconds.values()), f"{stored / 2**19:.0f}"]],
    )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (memory, partitions, rates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=jobs, default=list(jobs))
    print_machine("pylance", "numba")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            jobs[name](Path(scratch))
