"""Every reason why Lance, and not aliquot, writes an index's files."""

from collections.abc import Mapping
from typing import Any

from aliquot_lance import _host
from aliquot_lance._build.self_test import IndexKind, why_self_test_fails
from aliquot_lance._segments.graph import builder_of
from aliquot_lance._segments.read import has_usual_rabitq, read_spec
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.index import metric_of
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.sample_reader import SampleReader

_CHECKED_ROWS = 4096  # The size of the sample that tells whether aliquot's graph is precise enough.
_MAX_LEVELS = 64  # The limit on `max_level`, since each partition's graph lists every level.


def why_lance_writes(
    column: VectorColumn,
    index_type: str,
    metric: str,
    num_bits: int | None,
    options: Mapping[str, Any],
) -> str | None:
    """Return what keeps aliquot from writing such an index, if anything does.

    `options` are those that would go to Lance as they are.
    """
    dataset = column.dataset
    if dataset.data_storage_version == "0.1":
        return "the dataset has the legacy file format"
    if _host.is_in_memory(dataset):
        return "the dataset is in memory"
    if _host.is_in_namespace(dataset):
        return "a namespace manages the dataset"
    if options.get("max_level", 0) > _MAX_LEVELS:
        return f"max_level is over {_MAX_LEVELS}"
    supported = {*_host.PASSED_THROUGH, "storage_options"} - {*_host.ONLY_FOR_LANCES_WRITER}
    for name, value in options.items():
        if name not in supported and value:
            return f"{name}= is given"
    kind = IndexKind(index_type, metric, num_bits, column.dtype.name, dataset.data_storage_version)
    return why_self_test_fails(kind)


def why_unreadable(column: VectorColumn, index: Any) -> str | None:
    """Return what keeps aliquot from reading this index's files and adding to them, if anything."""
    compression = index.details.get("compression") or {}
    num_bits = compression.get("num_bits")
    reason = why_lance_writes(column, index.index_type, metric_of(index), num_bits, {})
    if reason:
        return reason
    if any(segment.base_id is not None for segment in index.segments):
        return "the index is stored with the dataset that this one was cloned from"
    first_segment = column.dataset.stats.index_stats(index.name)["indices"][0]
    if first_segment.get("index_file_version") != "V3":
        return "the index has a legacy format"
    if index.index_type.endswith("RQ") and not has_usual_rabitq(column.dataset, index):
        return "the index has another kind of RaBitQ"
    return None


def why_lance_builds_graphs(reader: VectorReader, spec: IndexSpec) -> str | None:
    """Return why Lance must build the graphs of these rows, if it must.

    aliquot's builder works at 16 bits a value, which is too coarse for some data.
    """
    if not spec.has_graph or reader.column.binary:
        return None
    rows, _ = SampleReader.in_chunks(reader, spec.seed).read(_CHECKED_ROWS)
    builder = builder_of(spec, reader.backend)
    if builder._tells_apart(rows, reader.on_device(spec.centroids)):
        return None
    return "neighbours differ by less than aliquot's graphs can tell"


def why_lance_adds(reader: VectorReader, index: Any) -> str | None:
    """Return what keeps aliquot from adding rows to this index, if anything does."""
    reason = why_unreadable(reader.column, index)
    if reason:
        return reason
    return why_lance_builds_graphs(reader, read_spec(reader.column.dataset, index))
