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

_CHECKED_ROWS = 4096
_MOST_LEVELS = 64  # of a graph; each partition lists them all


def why_lance_writes(
    column: VectorColumn,
    index_type: str,
    metric: str,
    num_bits: int | None,
    options: Mapping[str, Any],
) -> str | None:
    """Return what keeps aliquot from writing such an index, if anything does."""
    dataset = column.dataset
    known = {*_host.PASSED_THROUGH, "storage_options"} - {*_host.ONLY_FOR_LANCES_WRITER}
    reasons = {
        "the dataset has the legacy file format": dataset.data_storage_version == "0.1",
        "the dataset is in memory": _host.is_in_memory(dataset),
        "a namespace manages the dataset": _host.is_in_namespace(dataset),
        f"max_level is over {_MOST_LEVELS}": options.get("max_level", 0) > _MOST_LEVELS,
        **{f"{name}= is given": name not in known and value for name, value in options.items()},
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    kind = IndexKind(index_type, metric, num_bits, column.dtype.name, dataset.data_storage_version)
    return reason or why_self_test_fails(kind)


def why_unreadable(column: VectorColumn, index: Any) -> str | None:
    """Return what keeps aliquot from reading this index's files and adding to them, if anything."""
    num_bits = (index.details.get("compression") or {}).get("num_bits")
    if reason := why_lance_writes(column, index.index_type, metric_of(index), num_bits, {}):
        return reason
    if any(segment.base_id is not None for segment in index.segments):
        return "the index is stored with the dataset that this one was cloned from"
    if column.dataset.stats.index_stats(index.name)["indices"][0].get("index_file_version") != "V3":
        return "the index has a legacy format"
    if index.index_type.endswith("RQ") and not has_usual_rabitq(column.dataset, index):
        return "the index has another kind of RaBitQ"
    return None


def why_lance_links(reader: VectorReader, spec: IndexSpec) -> str | None:
    """Return why aliquot's graph, which works at 16 bits a value, would not do for these rows."""
    if not spec.has_graph or reader.column.binary:
        return None
    rows, _ = SampleReader.in_chunks(reader, spec.seed).read(_CHECKED_ROWS)
    if builder_of(spec, reader.backend)._tells_apart(rows, reader.on_device(spec.centroids)):
        return None
    return "neighbours differ by less than aliquot's graphs can tell"


def why_lance_adds(reader: VectorReader, index: Any) -> str | None:
    """Return what keeps aliquot from adding rows to this index, if anything does."""
    column = reader.column
    return why_unreadable(column, index) or why_lance_links(
        reader, read_spec(column.dataset, index)
    )
