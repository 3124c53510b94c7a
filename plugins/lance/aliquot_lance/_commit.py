"""Having Lance write the index, and making it visible in one step."""

import uuid
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import lance
import numpy as np

import aliquot
from aliquot.backends import Backend, Stream
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn
from aliquot_lance._model import Model
from aliquot_lance._options import Options


def check_name(column: VectorColumn, name: str | None, replace: bool) -> str:
    """Return the index's name, or refuse now what Lance would refuse after all the work."""
    name = _host.default_name(column.name) if name is None else name
    if not isinstance(name, str) or not name:
        raise aliquot.InvalidTypeError(f"name must be a string that is not empty, not {name!r}")
    for index in column.dataset.describe_indices():
        if index.name == name and not column.is_indexed_by(index):
            raise aliquot.InvalidValueError(
                f"the index {name!r} belongs to column {index.field_names[0]!r}; give another name"
            )
        if index.name == name and not replace:
            raise aliquot.InvalidValueError(
                f"the index {name!r} exists; pass replace=True (--replace), or give another name"
            )
    return name


def check_segment_id(column: VectorColumn, index_uuid: object) -> str:
    """Return the id to write under. It names a folder that a failure deletes, so it must be new."""
    if index_uuid is None:
        return str(uuid.uuid4())
    try:
        segment_id = str(uuid.UUID(str(index_uuid)))
    except ValueError as error:
        raise aliquot.InvalidValueError(f"index_uuid must be a UUID, not {index_uuid!r}") from error
    if _host.segment_files(column.dataset, segment_id):
        raise aliquot.InvalidValueError(f"index_uuid {segment_id} is in use")
    return segment_id


def commit(
    column: VectorColumn,
    name: str,
    model: Model,
    options: Options,
    precomputed: Mapping[str, Any],
    passed: Mapping[str, Any],
) -> int:
    """Write the index from the `precomputed` rows, commit it, and return the new version.

    Lance cannot be interrupted while it writes. Writing and committing in two calls lets a Ctrl-C
    arrive between them, while nothing is yet visible.
    """
    dataset, segment_id = column.dataset, passed["index_uuid"]
    arguments = {
        **passed,
        **precomputed,
        "index_type": options.index_type,
        "name": name,
        "metric": model.metric,
        "replace": True,
        "ivf_centroids": _host.as_lists(model.centroids),
        "num_partitions": len(model.centroids),
        "target_partition_size": options.target_partition_size,
    }
    if model.codebook is not None:
        arguments["pq_codebook"] = model.codebook
        arguments["num_sub_vectors"] = options.num_sub_vectors
    if options.num_bits is not None:
        arguments["num_bits"] = options.num_bits
    if options.index_type.endswith("RQ") and "rabitq_model" not in arguments:
        signs = partial(_random_bytes, options.seed)
        arguments["rabitq_model"] = _host.rotation(column.dim, options.num_bits, signs)
    try:
        # On a thread of its own, since Lance swallows a Ctrl-C that lands in a progress callback.
        with ThreadPoolExecutor(1) as writer:
            segment = writer.submit(_host.write_segment, dataset, column.name, **arguments).result()
        dataset.commit_existing_index_segments(name, column.name, [segment])
    except BaseException as error:
        version = dataset.version
        _discard(dataset, segment_id)
        if isinstance(error, Exception) and _host.is_conflict(error):
            raise aliquot.AliquotError(
                f"the index was built on version {version}, and a later write conflicts with it "
                "(a compaction, an overwrite or another index); call checkout_latest(), and retry"
            ) from error
        raise
    return dataset.version


def _random_bytes(seed: int, count: int) -> list[int]:
    drawn = Backend().random_integers(Stream(seed, "lance/rotation"), np.arange(count), 256)
    return list(drawn.tolist())


def _discard(dataset: lance.LanceDataset, segment_id: str) -> None:
    dataset.checkout_latest()
    if segment_id not in _host.segment_ids(dataset):  # an interrupt can follow a good commit
        _host.delete_segment(dataset, segment_id)
