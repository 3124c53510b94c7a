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
    """Write the rows as a dataset, and return the options that hand it to Lance.

    Without codes, that dataset must be a single file.
    """
    has_codes, total = "__pq_code" in rows.columns, int(rows.edges[-1])

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, total, _BATCH_ROWS):
            span = start, min(start + _BATCH_ROWS, total)
            parts = (np.searchsorted(rows.edges, np.arange(*span), "right") - 1).astype(np.uint32)
            columns = {"row_id": rows.read("_rowid", *span)}
            columns["__ivf_part_id" if has_codes else "partition"] = parts
            codes = {"__pq_code": as_lists(rows.read("__pq_code", *span))} if has_codes else {}
            yield pa.record_batch(columns | codes)

    if not total:
        return {}
    most, schema = 1 << (20 if has_codes else 31), next(batches()).schema
    lance.write_dataset(batches(), folder, schema, max_rows_per_file=most)  # on threads of its own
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
    """Write an index of some fragments, and do not commit it.

    Even with a codebook supplied, Lance reads a sample for one and assigns it to partitions, which
    can take longer than all of aliquot's training. `sample_rate=1` makes that sample tiny. Lance
    records the rate for later retraining, so the right one is put back in the record. Under SQ the
    sample sets the range of the codes, and is left alone.
    """
    ids = [fragment.fragment_id for fragment in covered]
    arguments: dict[str, Any] = _arguments(spec) | {"fragment_ids": ids} | options
    # On a thread of its own, since Lance swallows a Ctrl-C that lands in a progress callback.
    with ThreadPoolExecutor(1) as writer:
        segment = writer.submit(dataset.create_index_uncommitted, column, **arguments).result()
    assert segment.index_details is not None
    return dataclasses.replace(segment, index_details=with_hints_of(spec, segment.index_details))


def _arguments(spec: IndexSpec) -> dict[str, Any]:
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
        arguments |= {"pq_codebook": spec.codebook, "num_sub_vectors": len(spec.codebook)}
        arguments["sample_rate"] = 1
    if spec.num_bits is not None:
        arguments["num_bits"] = spec.num_bits
    if spec.codes == "RQ":
        build, dim = lance.lance.indices.build_rq_model, spec.centroids.shape[1]
        model = json.loads(build(dim) if spec.num_bits is None else build(dim, spec.num_bits))
        signs = rotation_flips(dim, spec.seed).tolist()
        arguments["rabitq_model"] = json.dumps(model | {"fast_rotation_signs": signs})
    return arguments
