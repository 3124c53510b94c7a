"""Having Lance write an index's segments, and making them visible in one step.

Lance cannot be interrupted while it writes. Writing and committing in two calls lets a Ctrl-C
arrive between them, while nothing is yet visible.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


def index_arguments(name: str, model: Model, options: Options, dim: int) -> dict[str, Any]:
    """Return what tells Lance of the index and its model, which is the same for every segment."""
    arguments = {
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
    if options.index_type.endswith("RQ"):
        signs = partial(_random_bytes, options.seed)
        arguments["rabitq_model"] = _host.rotation(dim, options.num_bits, signs)
    return arguments


def _random_bytes(seed: int, count: int) -> list[int]:
    drawn = Backend().random_integers(Stream(seed, "lance/rotation"), np.arange(count), 256)
    return list(drawn.tolist())


def write(column: VectorColumn, arguments: Mapping[str, Any]) -> lance.Index:
    """Write the segment of the column's fragments, which nothing can see yet."""
    segment = partial(_host.write_segment, column.dataset, column.name, column.fragments)
    # On a thread of its own, since Lance swallows a Ctrl-C that lands in a progress callback.
    with ThreadPoolExecutor(1) as writer:
        return writer.submit(segment, **arguments).result()


def commit(column: VectorColumn, name: str, segments: list[lance.Index]) -> None:
    """Make the segments the index called `name`, and move the column to the new version."""
    try:
        column.dataset.commit_existing_index_segments(name, column.name, [*segments])
    except Exception as error:
        if not _host.is_conflict(error):
            raise
        raise aliquot.AliquotError(
            f"the index was built on version {column.dataset.version}, and a later write conflicts "
            "with it (a compaction, an overwrite or another index); call checkout_latest(), and "
            "retry"
        ) from error


@contextmanager
def tidied(dataset: lance.LanceDataset, segment_ids: Sequence[str]) -> Iterator[None]:
    """Afterwards, delete whichever of these segments were written and not committed."""
    try:
        yield
    except BaseException:
        dataset.checkout_latest()  # an interrupt can follow a good commit
        raise
    finally:
        for segment_id in set(segment_ids) - _host.segment_ids(dataset):
            _host.delete_segment(dataset, segment_id)
