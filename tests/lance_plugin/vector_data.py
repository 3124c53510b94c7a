"""Vectors, tables and searches that the tests of the Lance plugin share."""

import numpy as np
import pyarrow as pa

INDEX_TYPES = (
    "IVF_PQ",
    "IVF_FLAT",
    "IVF_SQ",
    "IVF_RQ",
    "IVF_HNSW_PQ",
    "IVF_HNSW_FLAT",
    "IVF_HNSW_SQ",
    "IVF_HNSW_RQ",
)
"""Lance's IVF index types. They are written out so that a type which aliquot loses fails tests."""


def clustered(n, dim=16, dtype=np.float32, seed=0):
    """Return `n` vectors that lie around 20 random centres."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(20, dim)) * 2
    return (centres[rng.integers(20, size=n)] + rng.normal(size=(n, dim))).astype(dtype)


def table_of(vectors, null=None):
    """Return a table of the vectors as `v`, null where `null` says, and their numbers as `id`."""
    mask = None if null is None else pa.array(null)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1], mask=mask)
    return pa.table({"id": np.arange(len(vectors)), "v": column})


def search(dataset, query, k, nprobes, column="v", **options):
    nearest = {"column": column, "q": query, "k": k, "nprobes": nprobes, **options}
    return dataset.to_table(columns=["id", "_distance"], nearest=nearest, fast_search=True)


def batch_recall(dataset, queries, metric, filter=None, **options):
    """Recall@10 against Lance's exact search. One batch is many times as fast as single queries."""

    def pairs(**options):
        nearest = {"column": "v", "q": queries, "k": 10, "metric": metric, **options}
        found = dataset.to_table(
            ["_distance"], filter, nearest=nearest, prefilter=True, with_row_id=True
        ).to_pydict()
        return set(zip(found["query_index"], found["_rowid"], strict=True))

    return len(pairs(**options) & pairs(use_index=False)) / (10 * len(queries))


def indexed_ids(dataset, query, column="v"):
    """Return the sorted `id` of every row that a search of the index can find."""
    return sorted(search(dataset, query, dataset.count_rows(), 4096, column)["id"].to_pylist())


def partition_sizes(dataset, name="v_idx"):
    return [each["size"] for each in dataset.stats.index_stats(name)["indices"][0]["partitions"]]


def bits_of(vectors):
    return np.packbits(vectors > 0, axis=1)


def multivectors(vectors, lengths, null=None):
    """Return a table whose rows are lists of the vectors, with these `lengths`."""
    offsets = pa.array(np.cumsum([0, *lengths]), pa.int32())
    mask = None if null is None else pa.array(null)
    column = pa.ListArray.from_arrays(offsets, table_of(vectors)["v"].chunk(0), mask=mask)
    return pa.table({"id": np.arange(len(lengths)), "v": column})


def lances_details(dataset):
    """Return what the table's one index records, less the hints that only aliquot reads."""
    (index,) = dataset.describe_indices()
    hints = index.details.get("runtime_hints", {})
    kept = {name: hint for name, hint in hints.items() if not name.startswith("aliquot.")}
    return index.details | {"runtime_hints": kept}
