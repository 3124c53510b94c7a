"""Having Lance write a segment, from a finished model and from rows that are assigned already."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa

from aliquot_lance._host import as_lists
from aliquot_lance._segments.details import with_hints_of
from aliquot_lance._segments.spec import IndexSpec, rotation_flips
from aliquot_lance._segments.spill import Spill

_BATCH_ROWS = 1 << 14


def precomputed(rows: Spill, folder: Path) -> dict[str, Any]:
    """Write the rows as a dataset in `folder`, and return the options that hand it to Lance."""
    n_rows = int(rows.edges[-1])
    if not n_rows:
        return {}
    has_codes = "__pq_code" in rows.columns

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, n_rows, _BATCH_ROWS):
            stop = min(start + _BATCH_ROWS, n_rows)
            partitions = np.searchsorted(rows.edges, np.arange(start, stop), "right") - 1
            columns: dict[str, Any] = {"row_id": rows.read("_rowid", start, stop)}
            if has_codes:
                columns["__ivf_part_id"] = partitions.astype(np.uint32)
                columns["__pq_code"] = as_lists(rows.read("__pq_code", start, stop))
            else:
                columns["partition"] = partitions.astype(np.uint32)
            yield pa.record_batch(columns)

    # Without codes, Lance needs the dataset to be a single file.
    rows_per_file = 1 << 20 if has_codes else 1 << 31
    schema = next(batches()).schema
    # Lance draws the batches on threads of its own.
    lance.write_dataset(batches(), folder, schema, max_rows_per_file=rows_per_file)
    if not has_codes:
        return {"precomputed_partition_dataset": str(folder)}
    return {
        "precomputed_shuffle_buffers": sorted(file.name for file in (folder / "data").iterdir()),
        "precomputed_shuffle_buffers_path": str(folder / "data"),
    }


def write_segment(
    dataset: lance.LanceDataset,
    column: str,
    covered: Sequence[lance.LanceFragment],
    spec: IndexSpec,
    options: dict[str, Any],
) -> lance.Index:
    """Have Lance write a segment that covers some fragments, and do not commit it."""
    fragment_ids = [fragment.fragment_id for fragment in covered]
    arguments: dict[str, Any] = _arguments(spec) | {"fragment_ids": fragment_ids} | options
    # Lance runs on another thread, since it swallows a Ctrl-C that lands in a progress callback.
    with ThreadPoolExecutor(1) as executor:
        segment = executor.submit(dataset.create_index_uncommitted, column, **arguments).result()
    assert segment.index_details is not None
    return dataclasses.replace(segment, index_details=with_hints_of(spec, segment.index_details))


def _arguments(spec: IndexSpec) -> dict[str, Any]:
    """Return the arguments of Lance's `create_index` that give it the spec's model.

    Even with a codebook supplied, Lance reads a sample for one and assigns it to partitions, which
    can take longer than all of aliquot's training. `sample_rate=1` makes that sample tiny. Lance
    records the rate for later retraining, so `with_hints_of` puts the right one back. Under SQ the
    sample sets the range of the codes, so its rate is left alone.
    """
    arguments = {
        "index_type": spec.index_type,
        "name": spec.name,
        "metric": spec.metric,
        "replace": True,
        "ivf_centroids": as_lists(spec.centroids),
        "num_partitions": len(spec.centroids),
        "target_partition_size": spec.target_partition_size,
    }
    if spec.codebook is not None:
        arguments["pq_codebook"] = spec.codebook
        arguments["num_sub_vectors"] = len(spec.codebook)
        arguments["sample_rate"] = 1
    if spec.num_bits is not None:
        arguments["num_bits"] = spec.num_bits
    if spec.codes == "RQ":
        arguments["rabitq_model"] = _rabitq_model(spec)
    return arguments


def _rabitq_model(spec: IndexSpec) -> str:
    """Return the JSON of Lance's model for RQ, with the rotation that the spec's seed gives."""
    dim = spec.centroids.shape[1]
    if spec.num_bits is None:
        text = lance.lance.indices.build_rq_model(dim)
    else:
        text = lance.lance.indices.build_rq_model(dim, spec.num_bits)
    model = json.loads(text)
    model["fast_rotation_signs"] = rotation_flips(dim, spec.seed).tolist()
    return json.dumps(model)
