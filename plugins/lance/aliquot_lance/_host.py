"""What aliquot knows of Lance beyond its documented interface.

Each fact is held by a test in `tests/lance_plugin/test_host.py`.
"""

import copy
import shutil
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.file import LanceFileSession
from numpy.typing import NDArray

_ROWS_PER_PARTITION = {"IVF_PQ": 8192, "IVF_FLAT": 4096}
_MOST_PARTITIONS = 4096

PASSED_THROUGH = (
    "filter_nan",
    "index_cache_size",
    "index_file_version",
    "index_uuid",
    "progress_callback",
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
    "rabitq_model",
)
"""Options that ask for part of a build, or bring a part of their own."""


def default_partitions(index_type: str, n_rows: int, target_size: int | None) -> int:
    """Return the number of partitions that Lance would choose."""
    target = target_size or _ROWS_PER_PARTITION[index_type]
    return min(max(n_rows // target, 1), _MOST_PARTITIONS)


def default_name(column: str) -> str:
    """Return the name that Lance gives to an index of `column`."""
    return f"{column}_idx"


def pinned(dataset: lance.LanceDataset) -> lance.LanceDataset:
    """Return a handle that stays at this version, and whose scans leave no row out."""
    handle = copy.copy(dataset)
    handle._default_scan_options = None
    return handle


def as_lists(values: NDArray[Any]) -> pa.FixedSizeListArray:
    """Return the rows of a matrix as an Arrow column."""
    return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), values.shape[1])


def precomputed_rows(
    row_ids: NDArray[np.uint64], partitions: NDArray[Any], codes: NDArray[np.uint8] | None
) -> pa.RecordBatch:
    """Return finished rows under the names that Lance looks for."""
    numbers = partitions.astype(np.uint32)
    if codes is None:
        return pa.record_batch({"row_id": row_ids, "partition": numbers})
    return pa.record_batch(
        {"row_id": row_ids, "__ivf_part_id": numbers, "__pq_code": as_lists(codes)}
    )


def pack_codes(codes: Any, num_bits: int) -> Any:
    """Return codes as Lance stores them: with 4 bits, two to a byte, the first in the low half."""
    return codes if num_bits == 8 else codes[:, 0::2] | (codes[:, 1::2] << 4)


def precomputed_options(folder: Path, has_codes: bool) -> dict[str, Any]:
    """Return the options that hand Lance the dataset of `precomputed_rows` in `folder`.

    Without codes, that dataset must be a single file.
    """
    if not has_codes:
        return {"precomputed_partition_dataset": str(folder)}
    return {
        "precomputed_shuffle_buffers": sorted(file.name for file in (folder / "data").iterdir()),
        "precomputed_shuffle_buffers_path": str(folder / "data"),
    }


def segment_ids(dataset: lance.LanceDataset) -> set[str]:
    """Return the ids of the index segments that this version of the dataset uses."""
    return {segment.uuid for index in dataset.describe_indices() for segment in index.segments}


def delete_segment(dataset: lance.LanceDataset, segment_id: str) -> None:
    """Delete the files of an index segment that was never committed."""
    if (indices := Path(dataset.uri.removeprefix("file://"), "_indices")).is_dir():
        shutil.rmtree(indices / segment_id, ignore_errors=True)
        if not any(indices.iterdir()):
            indices.rmdir()
    else:
        store = LanceFileSession(dataset.uri, dataset.latest_storage_options())
        for file in store.list(f"_indices/{segment_id}"):
            store.delete_file(file)
