"""Reading the model and the codes in an index's files, whether aliquot or Lance wrote them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import lance
import numpy as np
from lance.file import LanceFileReader
from numpy.typing import NDArray

from aliquot_lance._segments import messages
from aliquot_lance._segments.details import shaping_in
from aliquot_lance._segments.spec import HNSW, IndexSpec
from aliquot_lance._segments.store import file_session, segment_path

# The key in Lance's description of an index for each option of a graph.
_GRAPH_KEYS = {
    "max_level": "max_level",
    "m": "max_connections",
    "ef_construction": "construction_ef",
}


class Outline(NamedTuple):
    """What all the segments of one kind of index have in common, whatever their rows."""

    index_version: int
    columns: list[list[tuple[str, Any]]]
    """The name and the type of each column, for each of the two files."""
    metadata_keys: list[set[bytes]]
    """The keys of the schema's metadata, for each of the two files."""
    storage_keys: set[str]
    """The keys of the quantizer's metadata."""


def has_usual_rabitq(dataset: lance.LanceDataset, index: Any) -> bool:
    """Return whether an RQ index has the rotation and the estimator that aliquot writes."""
    metadata = _storage_metadata(_open(dataset, _largest_segment(index), "auxiliary.idx"))
    variant = (metadata["rotation_type"], metadata.get("query_estimator"))
    return variant == ("fast", "raw_query")


def outline_of(dataset: lance.LanceDataset, segment: Any) -> Outline:
    storage_file = _open(dataset, segment, "auxiliary.idx")
    index_file = _open(dataset, segment, "index.idx")
    schemas = [storage_file.metadata().schema, index_file.metadata().schema]
    return Outline(
        index_version=segment.index_version,
        columns=[list(zip(schema.names, schema.types, strict=True)) for schema in schemas],
        metadata_keys=[set(schema.metadata) for schema in schemas],
        storage_keys=set(_storage_metadata(storage_file)),
    )


def graph_options(index: Any) -> dict[str, int]:
    """Return the options that the index's graphs were built with, or else Lance's defaults."""
    recorded = index.details.get("hnsw") or {}
    return {option: recorded.get(key) or HNSW[option] for option, key in _GRAPH_KEYS.items()}


def read_spec(dataset: lance.LanceDataset, index: Any, segment: Any = None) -> IndexSpec:
    """Return the model of one segment, by default the largest, with the index's settings."""
    segment = segment or _largest_segment(index)
    storage_file = _open(dataset, segment, "auxiliary.idx")
    index_file = _open(dataset, segment, "index.idx")
    metadata = _storage_metadata(storage_file)
    codebook = None
    if index.index_type.endswith("PQ"):
        codebook = _read_codebook(storage_file, metadata)
    bounds = metadata.get("bounds")
    flips = metadata.get("fast_rotation_signs")
    metric = index.details["metric_type"].lower()
    hints = index.details.get("runtime_hints") or {}
    return IndexSpec(
        name=index.name,
        index_type=index.index_type,
        metric=metric,
        centroids=messages.values_of(layout_of(index_file).centroids),
        codebook=codebook,
        shaping=shaping_in(hints, codebook, metric),
        num_bits=metadata.get("num_bits") or metadata.get("nbits"),
        bounds=None if bounds is None else (bounds["start"], bounds["end"]),
        flips=None if flips is None else np.array(flips, np.uint8),
        hnsw=graph_options(index),
        target_partition_size=index.details.get("target_partition_size", 0),
        hints=hints,
    )


def pq_codes(
    dataset: lance.LanceDataset, segment: Any, n_parts: int
) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.uint8]]]:
    """Yield the row ids and the codes of up to `n_parts` partitions, spread over a PQ segment."""
    file = _open(dataset, segment, "auxiliary.idx")
    layout = layout_of(file)
    is_transposed = _storage_metadata(file)["transposed"]
    partitions = zip(layout.offsets, layout.lengths, strict=True)
    nonempty = [(start, n_rows) for start, n_rows in partitions if n_rows]
    stride = len(nonempty) // n_parts + 1
    for start, n_rows in nonempty[::stride]:
        table = file.read_range(start, n_rows).to_table()
        flat = table["__pq_code"].combine_chunks().flatten().to_numpy()
        codes = flat.reshape(-1, n_rows).T if is_transposed else flat.reshape(n_rows, -1)
        yield table["_rowid"].to_numpy(), codes


def layout_of(file: LanceFileReader) -> Any:
    """Return a file's `Ivf` message, which says where each partition's rows are."""
    buffer_number = int(file.metadata().schema.metadata[b"lance:ivf"])
    return messages.Ivf.FromString(file.read_global_buffer(buffer_number))


def _read_codebook(file: LanceFileReader, metadata: Any) -> NDArray[Any]:
    tensor = messages.Tensor.FromString(file.read_global_buffer(metadata["codebook_position"]))
    n_codewords = 2 ** metadata["nbits"]
    return messages.values_of(tensor).reshape(metadata["num_sub_vectors"], n_codewords, -1)


def _largest_segment(index: Any) -> Any:
    return max(index.segments, key=lambda segment: segment.size_bytes or 0)


def _open(dataset: lance.LanceDataset, segment: Any, name: str) -> LanceFileReader:
    return file_session(dataset).open_reader(f"{segment_path(dataset, segment.uuid)}/{name}")


def _storage_metadata(file: LanceFileReader) -> Any:
    """Return the quantizer's metadata, which is stored as JSON text within a JSON list."""
    texts = json.loads(file.metadata().schema.metadata[b"storage_metadata"])
    return json.loads(texts[0])
