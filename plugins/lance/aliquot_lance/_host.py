"""What aliquot knows of Lance beyond its documented interface.

What it knows of index files is in `_segments`. Tests in `tests/lance_plugin` hold each fact.
"""

import copy
import importlib
import inspect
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
"""Options of `create_index` that are Lance's alone. It ignores a misspelt one, so we must not."""

NOT_A_WHOLE_BUILD = (
    "fragment_ids",
    "ivf_centroids_file",
    "precomputed_partition_dataset",
    "precomputed_shuffle_buffers",
    "precomputed_shuffle_buffers_path",
)
"""Options that ask for part of a build, or bring a part of their own."""

TESTED_VERSIONS = {"lance": "15.0", "lancedb": "0.42"}
"""The releases for which tests have shown that aliquot's own segments are right."""

SHUFFLING = ("shuffle_partition_batches", "shuffle_partition_concurrency")
ONLY_FOR_LANCES_WRITER = ("prefetch_distance", "rabitq_model", "skip_transpose")

PROBING = {
    "l2": Probing(margin=0.265, fewest=6, most=24),
    "cosine": Probing(margin=0.2876, fewest=8, most=77),
    "dot": Probing(margin=0, fewest=144, most=144),
}
"""How a search for ten rows chooses its partitions, when it is given no options."""

MOST_FLAT_CENTROIDS = 256
"""Above this, Lance clusters by levels, and refuses to leave a partition empty."""

CommitConflictError: Any = getattr(lance.commit, "CommitConflictError", OSError)
DatasetOptimizer: Any = importlib.import_module("lance.dataset").DatasetOptimizer


def appends_wrong_codes(index_type: str, metric: str) -> bool:
    """Return whether `optimize_indices` picks codewords by largest product, and not by distance."""
    return index_type.endswith("PQ") and metric.lower() == "dot"


class _ReachedError(Exception):
    pass


class _Unbuilding:
    """Stands for Lance's native dataset, up to the point where that would build an index."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def __getattr__(self, name: str) -> Any:
        if name == "create_index":
            raise _ReachedError
        return getattr(self._native, name)


def check_as_lance(stock: Callable[..., Any], dataset: lance.LanceDataset, given: Any) -> None:
    """Run the Python half of Lance's `create_index`, for its errors and its warnings."""
    probe = copy.copy(dataset)
    probe._ds = _Unbuilding(dataset._ds)  # type: ignore[assignment]
    with suppress(_ReachedError):
        stock(probe, **given)


def is_in_namespace(dataset: lance.LanceDataset) -> bool:
    return getattr(dataset, "_namespace_client", None) is not None


def dataset_of(optimizer: Any) -> lance.LanceDataset:
    dataset: lance.LanceDataset = optimizer._dataset
    return dataset


def manifest_of(dataset: lance.LanceDataset) -> bytes:
    return bytes(dataset._ds.serialized_manifest())


def default_target_size(index_type: str) -> int:
    """Return the rows that Lance aims at in a partition, when it builds and when it re-splits."""
    return _ROWS_PER_PARTITION[index_type]


def partitions_for(n_rows: int, target_size: int) -> int:
    """Return the number of partitions that Lance would choose."""
    return min(max(n_rows // target_size, 1), MOST_PARTITIONS)


def partitions_built(asked: int, n_rows: int, index_type: str) -> int:
    """Return how many partitions Lance builds when it is asked for so many."""
    return min(asked, max(n_rows // 256 if index_type.endswith("PQ") else n_rows, 1))


def searchable_sizes(index_type: str, metric: str) -> tuple[float, float]:
    """Return the sizes of vectors between which Lance's float32 search can tell them apart.

    A size is a length under dot, where the distance is `1 - x.y`, and else a distance to the mean.
    """
    if index_type.endswith("RQ"):
        return (0.03, 1e18) if metric == "dot" else (2e-4, 1e12)
    return (1e-3 if metric == "dot" else 1e-17), 1e18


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

    Its pickle opens in a process that has another working folder.
    """
    handle = copy.copy(dataset)
    if ":" not in dataset.uri.partition("/")[0]:
        handle._uri = str(Path(dataset.uri).expanduser().absolute())
    handle._default_scan_options = None
    return handle


def shallow_clone(dataset: lance.LanceDataset, path: str) -> lance.LanceDataset:
    """Return a dataset at `path` that points to the files of this one."""
    return dataset.shallow_clone(path, dataset.version)


def fragments(dataset: lance.LanceDataset, ids: Sequence[int] | None) -> list[lance.LanceFragment]:
    """Return the fragments of these ids, or else all, in order."""
    if ids is None:
        return dataset.get_fragments()
    return [fragment for id in ids if (fragment := dataset.get_fragment(id)) is not None]


class Span(NamedTuple):
    """`length` live rows of some fragments, from the one at `offset`."""

    fragments: list[lance.LanceFragment]
    offset: int
    length: int


def spans(parts: Sequence[lance.LanceFragment], most: int) -> Iterator[Span]:
    """Cover the live rows in order, with parts of large fragments and groups of small ones.

    A scan of the whole column reads a page at a time, and a page can be as large as its file.
    Bounded reads hold little memory, and go three times as fast since they can reuse it.
    """
    group: list[lance.LanceFragment] = []
    held = 0
    for fragment in parts:
        rows = fragment.count_rows()
        if held and held + rows > most:
            yield Span(group, 0, held)
            group, held = [], 0
        if rows > most:
            yield from (Span([fragment], at, min(most, rows - at)) for at in range(0, rows, most))
        elif rows:
            group.append(fragment)
            held += rows
    if held:
        yield Span(group, 0, held)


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
    if len(table) != span.length:  # a row that we miss would vanish from search without a word
        raise aliquot.AliquotError(f"Lance read {len(table):,} rows in place of {span.length:,}")
    return table


def take_rows(dataset: lance.LanceDataset, ids: NDArray[np.uint64], column: str) -> pa.Table:
    """Return the column and `_rowid`, for the rows with these ids."""
    return dataset._take_rows(ids.tolist(), [column]).append_column("_rowid", pa.array(ids))


def take_live_rows(dataset: lance.LanceDataset, ids: NDArray[np.uint64], column: str) -> pa.Table:
    """Do as `take_rows` does, with the ids that have not been deleted."""
    return dataset._take_rows(ids.tolist(), [column, "_rowid"])


def row_ids(
    dataset: lance.LanceDataset, filter: Any = None, parts: Any = None
) -> NDArray[np.uint64]:
    """Return, in order, the ids of the live rows that pass a filter, in some fragments or all."""
    found = dataset.scanner(columns=[], filter=filter, with_row_id=True, fragments=parts).to_table()
    return np.sort(np.asarray(found["_rowid"], np.uint64))


def indexed_ids(dataset: lance.LanceDataset, name: str, partition: int) -> NDArray[np.uint64]:
    """Return the row of each vector in a partition of an index, deleted ones too."""
    native: Any = dataset._ds
    table = native.read_index_partition(name, partition, False).read_all()
    return np.asarray(table["_rowid"].to_numpy() if len(table) else [], np.uint64)


def passing_rows(dataset: lance.LanceDataset, filter: Any) -> Iterator[NDArray[np.uint64]]:
    """Yield, in batches, the positions among the live rows of those that pass a filter."""
    for batch in dataset.to_batches(columns=["_rowoffset"], filter=filter, batch_size=1 << 16):
        yield batch.column(0).to_numpy()


def is_remote(dataset: lance.LanceDataset) -> bool:
    """Return whether each read of the dataset is a request to an object store."""
    scheme, found, _ = dataset.uri.partition("://")
    return bool(found) and not scheme.startswith("file") and not scheme.endswith("memory")


def is_in_memory(dataset: lance.LanceDataset) -> bool:
    """Return whether no other process can open the dataset."""
    return dataset.uri.partition("/")[0].endswith("memory:")


def reads_so_far(dataset: lance.LanceDataset) -> NDArray[np.int64]:
    """Return the reads and the bytes of every handle that shares this one's store."""
    stats = dataset.io_stats_snapshot()
    return np.array([stats.read_iops, stats.read_bytes])


def probes_in(stats: Sequence[Any]) -> int:
    """Return the partitions that a search probed in each segment, from its scan's statistics."""
    probes, segments = (
        sum(stat.all_counts.get(name, 0) for stat in stats)
        for name in ("partitions_searched", "deltas_searched")
    )
    return int(-(-probes // max(segments, 1)))


def partition_sizes(dataset: lance.LanceDataset, name: str) -> NDArray[np.int64]:
    """Return the vectors in each partition of an index, over all of its segments."""
    segments = dataset.stats.index_stats(name)["indices"]
    sizes = [[partition["size"] for partition in each["partitions"]] for each in segments]
    return np.array([sum(each) for each in zip_longest(*sizes, fillvalue=0)], np.int64)


def centroids_of(dataset: lance.LanceDataset, name: str) -> NDArray[Any]:
    """Return the centroids of an index."""
    lists = dataset.centroids(index_name=name)
    return np.asarray(lists.flatten().to_numpy().reshape(len(lists), -1))


def is_compaction(dataset: lance.LanceDataset, version: int) -> bool:
    """Return whether a version only moved rows into new fragments."""
    transaction = dataset.read_transaction(version)
    return isinstance(transaction and transaction.operation, lance.LanceOperation.Rewrite)


def optimize_by_lance(dataset: lance.LanceDataset, **options: Any) -> None:
    """Call Lance's own `optimize_indices`, even under `enable`."""
    inspect.unwrap(DatasetOptimizer.optimize_indices)(dataset.optimize, **options)


def as_lists(values: NDArray[Any]) -> pa.FixedSizeListArray:
    """Return the rows of a matrix as an Arrow column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])


def is_conflict(error: Exception) -> bool:
    """Return whether a commit failed because of another writer's."""
    return "conflict" in f"{type(error).__name__} {error}".lower() or "Incompatible" in str(error)
