"""A table's life under `enable()`: twenty cycles of append, delete, upsert and optimize.

python benchmarks/upkeep.py [--types IVF_PQ] [--metrics dot]

Recall is that of the default search afterwards, beside a fresh build of the same rows. Then one
more batch is appended, and aliquot and Lance each add it to the index, from the same version.
"""

import argparse
import logging
import tempfile
import warnings

import numpy as np

import corpus
from harness import isolated, print_machine, print_table, timed
from index_types import TYPES

CYCLES = 20
FIRST_ROWS = 30_000
APPENDED = 600  # rows in a cycle
DELETED = 200
UPSERTED = 200
LAST_BATCH = 10_000
PARTITIONS = 32
SUB_VECTORS = 32


def table_of(ids, vectors):
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({"id": ids, "vector": column})


def recall(dataset, queries, metric):
    def pairs(**options):
        nearest = {"column": "vector", "q": queries, "k": 10, "metric": metric, **options}
        found = dataset.to_table(["id", "_distance"], nearest=nearest).to_pydict()
        return set(zip(found["query_index"], found["id"], strict=True))

    return len(pairs() & pairs(use_index=False)) / (10 * len(queries))


def live(index_type, metric):
    """Return the recalls after the cycles and afresh, and each side's seconds to add a batch."""
    import lance

    import aliquot_lance

    warnings.simplefilter("ignore")
    logging.getLogger("aliquot_lance").disabled = True
    rows, queries = corpus.load("resnet")
    rng = np.random.default_rng(0)
    rows = rng.permutation(rows)
    if metric == "hamming":
        middle = np.median(rows, axis=0)
        rows, queries = (np.packbits(each > middle, axis=1) for each in (rows, queries))
    options = {"metric": metric, "num_partitions": PARTITIONS, "replace": True}
    if index_type.endswith("PQ"):
        options["num_sub_vectors"] = SUB_VECTORS
    n_used = 0

    def unused(count):
        nonlocal n_used
        n_used += count
        return np.arange(n_used - count, n_used), rows[n_used - count : n_used]

    with tempfile.TemporaryDirectory() as folder, aliquot_lance.enable():
        dataset = lance.write_dataset(table_of(*unused(FIRST_ROWS)), folder)
        dataset.create_index("vector", index_type, **options)
        for _ in range(CYCLES):
            dataset.insert(table_of(*unused(APPENDED)))
            deleted, upserted = np.split(rng.permutation(n_used)[: DELETED + UPSERTED], [DELETED])
            dataset.delete(f"id IN ({', '.join(map(str, deleted))})")
            upsert = dataset.merge_insert("id").when_matched_update_all()
            upsert.when_not_matched_insert_all().execute(table_of(upserted, unused(UPSERTED)[1]))
            dataset.optimize.compact_files()
            dataset.optimize.optimize_indices()
        aged = recall(dataset, queries, metric)
        dataset.create_index("vector", index_type, **options)
        fresh = recall(dataset, queries, metric)

        dataset.insert(table_of(*unused(LAST_BATCH)))
        appended = lance.dataset(folder, version=dataset.version)
        ours = timed(dataset.optimize.optimize_indices)
        aliquot_lance.disable()
        appended.restore()
        theirs = timed(lance.dataset(folder).optimize.optimize_indices)
    return aged, fresh, ours, theirs


def line(index_type, metrics):
    cells = []
    for metric in metrics:
        if metric == "hamming" and not index_type.endswith("FLAT"):
            cells.append("")
            continue
        aged, fresh, ours, theirs = isolated(live, index_type, metric)
        cells.append(f"{fresh:.3f}, {aged - fresh:+.3f}, {theirs / ours:.1f}")
    return index_type, *cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--metrics", nargs="+", default=["l2", "cosine", "dot", "hamming"])
    given = parser.parse_args()
    print_machine("pylance", "numba")
    print(
        "Each cell: a fresh build's recall, the aged index's less that, and Lance's time over ours."
    )
    print_table(["type", *given.metrics], (line(each, given.metrics) for each in given.types))
