"""Reading what an index's files say, whoever wrote them."""

import json
from collections.abc import Iterator
from typing import Any

import lance
import numpy as np
from lance.file import LanceFileReader
from numpy.typing import NDArray

from aliquot_lance._segments import messages
from aliquot_lance._segments.details import shaping_in
from aliquot_lance._segments.spec import HNSW, IndexSpec
from aliquot_lance._segments.store import file_session, segment_path

_GRAPH_DETAILS = {
    "max_level": "max_level",
    "m": "max_connections",
    "ef_construction": "construction_ef",
}


def has_usual_rabitq(dataset: lance.LanceDataset, index: Any) -> bool:
    stored = _storage_metadata(_open(dataset, _largest(index), "auxiliary.idx"))
    return (stored["rotation_type"], stored.get("query_estimator")) == ("fast", "raw_query")


def outline_of(dataset: lance.LanceDataset, segment: Any) -> list[Any]:
    """Return what every segment of one kind has in common: its version, columns and keys."""
    files = [_open(dataset, segment, name) for name in ("auxiliary.idx", "index.idx")]
    schemas = [file.metadata().schema for file in files]
    columns = [[*zip(schema.names, schema.types, strict=True)] for schema in schemas]
    keys = [{*schema.metadata} for schema in schemas]
    return [segment.index_version, columns, keys, {*_storage_metadata(files[0])}]


def graph_options(index: Any) -> dict[str, int]:
    found = index.details.get("hnsw") or {}
    return {name: found.get(key) or HNSW[name] for name, key in _GRAPH_DETAILS.items()}


def read_spec(dataset: lance.LanceDataset, index: Any, segment: Any = None) -> IndexSpec:
    """Return the model of one segment, by default the largest, with the index's settings."""
    segment = segment or _largest(index)
    storage = _open(dataset, segment, "auxiliary.idx")
    centroids = messages.values_of(layout_of(_open(dataset, segment, "index.idx")).centroids)
    stored, codebook = _storage_metadata(storage), None
    if index.index_type.endswith("PQ"):
        words = messages.Tensor.FromString(storage.read_global_buffer(stored["codebook_position"]))
        codebook = messages.values_of(words).reshape(
            stored["num_sub_vectors"], 2 ** stored["nbits"], -1
        )
    bounds, flips = stored.get("bounds"), stored.get("fast_rotation_signs")
    metric = index.details["metric_type"].lower()
    hints = index.details.get("runtime_hints") or {}
    return IndexSpec(
        name=index.name,
        index_type=index.index_type,
        metric=metric,
        centroids=centroids,
        codebook=codebook,
        shaping=shaping_in(hints, codebook, metric),
        num_bits=stored.get("num_bits") or stored.get("nbits"),
        bounds=bounds and (bounds["start"], bounds["end"]),
        flips=flips and np.array(flips, np.uint8),
        hnsw=graph_options(index),
        target_partition_size=index.details.get("target_partition_size", 0),
        hints=hints,
    )


def pq_codes(
    dataset: lance.LanceDataset, segment: Any, n_parts: int
) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.uint8]]]:
    """Yield the row ids and the codes of some partitions, spread over a segment of a PQ index."""
    file = _open(dataset, segment, "auxiliary.idx")
    layout, is_transposed = layout_of(file), _storage_metadata(file)["transposed"]
    spans = [span for span in zip(layout.offsets, layout.lengths, strict=True) if span[1]]
    for start, count in spans[:: len(spans) // n_parts + 1]:
        table = file.read_range(start, count).to_table()
        flat = table["__pq_code"].combine_chunks().flatten().to_numpy()
        codes = flat.reshape(-1, count).T if is_transposed else flat.reshape(count, -1)
        yield table["_rowid"].to_numpy(), codes


def layout_of(file: LanceFileReader) -> Any:
    place = int(file.metadata().schema.metadata[b"lance:ivf"])
    return messages.Ivf.FromString(file.read_global_buffer(place))


def _largest(index: Any) -> Any:
    return max(index.segments, key=lambda segment: segment.size_bytes or 0)


def _open(dataset: lance.LanceDataset, segment: Any, name: str) -> LanceFileReader:
    return file_session(dataset).open_reader(f"{segment_path(dataset, segment.uuid)}/{name}")


def _storage_metadata(file: LanceFileReader) -> Any:
    return json.loads(json.loads(file.metadata().schema.metadata[b"storage_metadata"])[0])
