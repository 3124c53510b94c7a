"""Finished rows, in the form in which Lance takes them in place of its own work."""

from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from aliquot_lance._host import as_lists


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


def pack_codes(codes: Any, codewords: int) -> Any:
    """Return codes as Lance stores them: with 4 bits, two to a byte, the first in the low half."""
    return codes if codewords == 256 else codes[:, 0::2] | (codes[:, 1::2] << 4)


def write_precomputed(rows: pa.RecordBatchReader, folder: Path, has_codes: bool) -> dict[str, Any]:
    """Write `precomputed_rows` as a dataset, and return the options that hand it to Lance.

    Without codes, that dataset must be a single file.
    """
    lance.write_dataset(rows, folder, max_rows_per_file=1 << (20 if has_codes else 31))
    if not has_codes:
        return {"precomputed_partition_dataset": str(folder)}
    return {
        "precomputed_shuffle_buffers": sorted(file.name for file in (folder / "data").iterdir()),
        "precomputed_shuffle_buffers_path": str(folder / "data"),
    }
