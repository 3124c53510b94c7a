"""What aliquot knows of Lance and LanceDB beyond their documented interfaces.

The format of index files is known in `_segments` instead. The tests in `tests/lance_plugin` check
each fact against the installed Lance.
"""

import copy
import importlib
import inspect
import math
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import lance
import lance.commit
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import Probing

# Lance's default `target_partition_size` for each type of index.
_ROWS_PER_PARTITION = {
    "IVF_PQ": 8192,
    "IVF_FLAT": 4096,
    "IVF_SQ": 8192,
    "IVF_RQ": 4096,
    "IVF_HNSW_PQ": 1 << 20,
    "IVF_HNSW_FLAT": 1 << 20,
    "IVF_HNSW_SQ": 1 << 20,
    "IVF_HNSW_RQ": 1 << 20,
}
INDEX_TYPES = tuple(_ROWS_PER_PARTITION)

MOST_PARTITIONS = 4096
"""The largest number of partitions that Lance chooses by itself."""

PASSED_THROUGH = (
    "ef_construction",
    "filter_nan",
    "index_cache_size",
    "index_file_version",
    "index_uuid",
    "m",
    "max_level",
    "prefetch_distance",
    "progress_callback",
    "rabitq_model",
    "shuffle_partition_batches",
    "shuffle_partition_concurrency",
    "skip_transpose",
    "streaming_coreset_rate",
    "streaming_refine_passes",
    "streaming_sample_rate",
)
"""The options of Lance's `create_index` that play no part in aliquot's training.

Lance ignores an option that is misspelt, so aliquot checks names against this list.
"""

NOT_A_WHOLE_BUILD = (
    "fragment_ids",
    "ivf_centroids_file",
    "precomputed_partition_dataset",
    "precomputed_shuffle_buffers",
    "precomputed_shuffle_buffers_path",
)
"""Lance's options that ask for only part of a build, or supply a precomputed part of one."""

TESTED_VERSIONS = {"lance": "15.0", "lancedb": "0.42"}
"""The releases for which tests have shown that aliquot's own segments are right."""

SHUFFLING = ("shuffle_partition_batches", "shuffle_partition_concurrency")
"""The options of Lance's shuffler, which an index records for later retraining."""

ONLY_FOR_LANCES_WRITER = ("prefetch_distance", "rabitq_model", "skip_transpose")
"""The options of `PASSED_THROUGH` that aliquot's own writer does not implement."""

PROBING = {
    "l2": Probing(margin=0.265, fewest=6, most=24),
    "cosine": Probing(margin=0.2876, fewest=8, most=77),
    "dot": Probing(margin=0, fewest=144, most=144),
}
"""How Lance's search for ten rows chooses the partitions to probe, when it is given no options."""

MOST_FLAT_CENTROIDS = 256
"""With more partitions than this, Lance clusters hierarchically and refuses an empty partition."""

CommitConflictError: Any = getattr(lance.commit, "CommitConflictError", OSError)
DatasetOptimizer: Any = importlib.import_module("lance.dataset").DatasetOptimizer


def appends_wrong_codes(index_type: str, metric: str) -> bool:
    """Return whether `optimize_indices` picks codewords by largest product, and not by distance."""
    return index_type.endswith("PQ") and metric.lower() == "dot"


class _BuildReachedError(Exception):
    """Lance's Python code has accepted the arguments, and is about to start the native build."""


class _NativeDatasetWithoutBuild:
    """Stands in for Lance's native dataset, and raises an error in place of building an index."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def __getattr__(self, name: str) -> Any:
        if name == "create_index":
            raise _BuildReachedError
        return getattr(self._native, name)


def check_as_lance(stock: Callable[..., Any], dataset: lance.LanceDataset, given: Any) -> None:
    """Run the Python half of Lance's `create_index`, for its errors and its warnings.

    `stock` is Lance's own method, and `given` has its keyword arguments. No index is built.
    """
    stand_in = copy.copy(dataset)
    stand_in._ds = _NativeDatasetWithoutBuild(dataset._ds)  # type: ignore[assignment]
    with suppress(_BuildReachedError):
        stock(stand_in, **given)


def is_in_namespace(dataset: lance.LanceDataset) -> bool:
    """Return whether a Lance namespace manages the dataset."""
    return getattr(dataset, "_namespace_client", None) is not None


def dataset_of(optimizer: Any) -> lance.LanceDataset:
    """Return the dataset whose `optimize` attribute is `optimizer`."""
    dataset: lance.LanceDataset = optimizer._dataset
    return dataset


def manifest_of(dataset: lance.LanceDataset) -> bytes:
    """Return the manifest of the handle's version, as a serialized protobuf message."""
    return bytes(dataset._ds.serialized_manifest())


def default_target_size(index_type: str) -> int:
    """Return the rows that Lance aims at in a partition, when it builds and when it re-splits."""
    return _ROWS_PER_PARTITION[index_type]


def partitions_for(n_rows: int, target_size: int) -> int:
    """Return the number of partitions that Lance would choose."""
    return min(max(n_rows // target_size, 1), MOST_PARTITIONS)


def partitions_built(asked: int, n_rows: int, index_type: str) -> int:
    """Return how many partitions Lance builds for `num_partitions=asked`, which it caps."""
    cap = n_rows // 256 if index_type.endswith("PQ") else n_rows
    return min(asked, max(cap, 1))


def searchable_sizes(index_type: str, metric: str) -> tuple[float, float]:
    """Return the least and greatest size of vectors that Lance's float32 search can tell apart.

    Under dot, where the distance is `1 - x.y`, a vector's size is its length. Under other metrics
    it is its distance to the mean.
    """
    if index_type.endswith("RQ"):
        return (0.03, 1e18) if metric == "dot" else (2e-4, 1e12)
    return (1e-3, 1e18) if metric == "dot" else (1e-17, 1e18)


def is_checked_out(table: Any) -> bool:
    """Return whether a synchronous LanceDB table is fixed at a version by `checkout`.

    LanceDB's Python wrapper records that version. A LanceDB whose wrapper has no such record gets
    the probe that `is_checked_out_async` explains.
    """
    if hasattr(table, "_checkout_version"):
        return table._checkout_version is not None
    try:
        with suppress(RuntimeError):  # No index has the name.
            table.drop_index(uuid.uuid4().hex)
    except ValueError:
        return True
    return False


async def is_checked_out_async(table: Any) -> bool:
    """Return whether a LanceDB `AsyncTable` is fixed at a version by `checkout`.

    No read-only call can tell. An `AsyncTable` keeps no record of its own, and the native table
    reports only its branch and its version, which are the same for a handle that is merely stale.
    The one difference is that a checked-out table refuses writes, with a `ValueError`. So this
    drops an index that has a fresh random name: any other table finds no such index, raises a
    `RuntimeError`, and commits nothing.
    """
    try:
        with suppress(RuntimeError):
            await table.drop_index(uuid.uuid4().hex)
    except ValueError:
        return True
    return False


def lances_threads() -> AbstractContextManager[None]:
    """Keep aliquot to the threads that the user has allowed Lance."""
    setting = os.environ.get("LANCE_CPU_THREADS", "")
    return aliquot.hosts.limit_threads(int(setting) if setting.isdecimal() else 0)


def default_name(column: str) -> str:
    """Return the name that Lance gives to an index of `column`."""
    return f"{column}_idx"


def pinned(dataset: lance.LanceDataset) -> lance.LanceDataset:
    """Return a handle that stays at this version, and whose scans leave no row out.

    A local path is made absolute, so that a process with another working folder can unpickle it.
    """
    handle = copy.copy(dataset)
    has_scheme = ":" in dataset.uri.partition("/")[0]
    if not has_scheme:
        handle._uri = str(Path(dataset.uri).expanduser().absolute())
    handle._default_scan_options = None
    return handle


def shallow_clone(dataset: lance.LanceDataset, path: str) -> lance.LanceDataset:
    """Return a new dataset at `path` that points to the files of `dataset`."""
    return dataset.shallow_clone(path, dataset.version)


def fragments(dataset: lance.LanceDataset, ids: Sequence[int] | None) -> list[lance.LanceFragment]:
    """Return, in order, the fragments of `ids` that exist, or all fragments if `ids` is `None`."""
    if ids is None:
        return dataset.get_fragments()
    found = (dataset.get_fragment(fragment_id) for fragment_id in ids)
    return [fragment for fragment in found if fragment is not None]


class Span(NamedTuple):
    """A run of `length` live rows of some fragments, which starts at their live row `offset`."""

    fragments: list[lance.LanceFragment]
    offset: int
    length: int


def spans(parts: Sequence[lance.LanceFragment], most: int) -> Iterator[Span]:
    """Cover the live rows of the fragments `parts`, in order, with spans of at most `most` rows.

    A large fragment is cut into several spans, and neighbouring small ones share a span.

    A scan of the whole column reads a page at a time, and a page can be as large as its file.
    Bounded reads hold little memory, and go three times as fast since they can reuse it.
    """
    group: list[lance.LanceFragment] = []
    rows_in_group = 0
    for fragment in parts:
        n_rows = fragment.count_rows()
        if rows_in_group and rows_in_group + n_rows > most:
            yield Span(group, 0, rows_in_group)
            group = []
            rows_in_group = 0
        if n_rows > most:
            for offset in range(0, n_rows, most):
                yield Span([fragment], offset, min(most, n_rows - offset))
        elif n_rows:
            group.append(fragment)
            rows_in_group += n_rows
    if rows_in_group:
        yield Span(group, 0, rows_in_group)


def read_span(dataset: lance.LanceDataset, columns: Sequence[str], span: Span) -> pa.Table:
    """Return the columns and `_rowid`, for the rows of a span."""
    table = dataset.scanner(
        columns=list(columns),
        with_row_id=True,
        fragments=span.fragments,
        offset=span.offset,
        limit=span.length,
        batch_size=span.length,
    ).to_table()
    if len(table) != span.length:  # A missed row would silently vanish from every search.
        raise aliquot.AliquotError(f"Lance read {len(table):,} rows in place of {span.length:,}")
    return table


def take_rows(dataset: lance.LanceDataset, ids: NDArray[np.uint64], column: str) -> pa.Table:
    """Return the column and `_rowid`, for the rows with these ids."""
    return dataset._take_rows(ids.tolist(), [column]).append_column("_rowid", pa.array(ids))


def take_live_rows(dataset: lance.LanceDataset, ids: NDArray[np.uint64], column: str) -> pa.Table:
    """Return the column and `_rowid`, for those rows of `ids` that have not been deleted."""
    return dataset._take_rows(ids.tolist(), [column, "_rowid"])


def row_ids(
    dataset: lance.LanceDataset, filter: Any = None, parts: Any = None
) -> NDArray[np.uint64]:
    """Return the sorted ids of the live rows that pass `filter`, in fragments `parts` or in all."""
    found = dataset.scanner(columns=[], filter=filter, with_row_id=True, fragments=parts).to_table()
    return np.sort(np.asarray(found["_rowid"], np.uint64))


def indexed_ids(dataset: lance.LanceDataset, name: str, partition: int) -> NDArray[np.uint64]:
    """Return the row id of each vector in a partition of an index, including deleted rows."""
    native: Any = dataset._ds
    table = native.read_index_partition(name, partition, False).read_all()
    return np.asarray(table["_rowid"].to_numpy() if len(table) else [], np.uint64)


def passing_rows(dataset: lance.LanceDataset, filter: Any) -> Iterator[NDArray[np.uint64]]:
    """Yield, in batches, the positions among the live rows of those that pass a filter."""
    for batch in dataset.to_batches(columns=["_rowoffset"], filter=filter, batch_size=1 << 16):
        yield batch.column(0).to_numpy()


def is_remote(dataset: lance.LanceDataset) -> bool:
    """Return whether each read of the dataset is a request to an object store."""
    scheme, separator, _ = dataset.uri.partition("://")
    return bool(separator) and not scheme.startswith("file") and not scheme.endswith("memory")


def is_in_memory(dataset: lance.LanceDataset) -> bool:
    """Return whether the dataset is in this process's memory, where no other can open it."""
    return dataset.uri.partition("/")[0].endswith("memory:")


def reads_so_far(dataset: lance.LanceDataset) -> NDArray[np.int64]:
    """Return `[reads, bytes read]` so far, by all the handles that share this handle's store."""
    stats = dataset.io_stats_snapshot()
    return np.array([stats.read_iops, stats.read_bytes])


def probes_in(stats: Sequence[Any]) -> int:
    """Return how many partitions a search probed in each segment, from its scan's statistics."""
    n_probes = sum(stat.all_counts.get("partitions_searched", 0) for stat in stats)
    n_segments = sum(stat.all_counts.get("deltas_searched", 0) for stat in stats)
    return math.ceil(n_probes / max(n_segments, 1))


def partition_sizes(dataset: lance.LanceDataset, name: str) -> NDArray[np.int64]:
    """Return the number of vectors in each partition of an index, summed over its segments."""
    by_segment = []
    for segment in dataset.stats.index_stats(name)["indices"]:
        by_segment.append([partition["size"] for partition in segment["partitions"]])
    by_partition = zip_longest(*by_segment, fillvalue=0)
    return np.array([sum(sizes) for sizes in by_partition], np.int64)


def centroids_of(dataset: lance.LanceDataset, name: str) -> NDArray[Any]:
    """Return the centroids of an index."""
    lists = dataset.centroids(index_name=name)
    return np.asarray(lists.flatten().to_numpy().reshape(len(lists), -1))


def is_compaction(dataset: lance.LanceDataset, version: int) -> bool:
    """Return whether a version only moved rows into new fragments."""
    transaction = dataset.read_transaction(version)
    if transaction is None:
        return False
    return isinstance(transaction.operation, lance.LanceOperation.Rewrite)


def optimize_by_lance(dataset: lance.LanceDataset, **options: Any) -> None:
    """Call Lance's own `optimize_indices`, even under `enable`."""
    inspect.unwrap(DatasetOptimizer.optimize_indices)(dataset.optimize, **options)


def as_lists(values: NDArray[Any]) -> pa.FixedSizeListArray:
    """Return the rows of a matrix as an Arrow column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])


def is_conflict(error: Exception) -> bool:
    """Return whether a commit failed because it conflicts with another writer's commit."""
    description = f"{type(error).__name__} {error}".lower()
    return "conflict" in description or "Incompatible" in str(error)
