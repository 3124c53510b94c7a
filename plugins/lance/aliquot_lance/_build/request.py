"""A request for an index, checked as far as it can be without reading a row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import aliquot
from aliquot_lance import _host
from aliquot_lance._build.check import check_keywords, check_options
from aliquot_lance._build.options import Options
from aliquot_lance._build.support import why_lance_writes
from aliquot_lance._segments.details import hints_for
from aliquot_lance._segments.spec import HNSW
from aliquot_lance._segments.store import check_segment_id
from aliquot_lance._tables.column import VectorColumn, open_dataset

_WRITERS = ("auto", "lance")


@dataclass(frozen=True, repr=False)  # `for_lance` may hold credentials
class IndexRequest:
    handle: Any
    """The user's own, which is moved to the new version afterwards."""
    column: VectorColumn
    name: str
    options: Options
    for_lance: dict[str, Any]
    """Options that go to Lance as they are."""
    asks_for_lance: bool

    @cached_property
    def why_lance_writes(self) -> str | None:
        """Why aliquot does not write the index's files itself, if it does not."""
        if self.asks_for_lance:
            return "of writer='lance'"
        options = self.options
        kind = options.index_type, options.metric, options.num_bits
        return why_lance_writes(self.column, *kind, self.for_lance)


def check_request(
    dataset: Any,
    column: str,
    index_type: str | None,
    name: str | None,
    replace: bool,
    storage_options: dict[str, str] | None,
    keywords: dict[str, Any],
    *,
    is_routed: bool = False,
) -> IndexRequest:
    for_lance = _for_lance(keywords) | {"storage_options": storage_options}
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    options = check_options(vectors, index_type, keywords, is_routed=is_routed)
    shuffling: dict[str, Any] = {name: for_lance.get(name) for name in _host.SHUFFLING}
    options.hints.update(hints_for(options.index_type, **shuffling))
    name = _check_name(vectors, name, replace)
    for_lance["index_uuid"] = check_segment_id(vectors.dataset, for_lance.get("index_uuid"))
    if "HNSW" in options.index_type:
        m, ef = (for_lance.get(name, HNSW[name]) for name in ("m", "ef_construction"))
        aliquot.hosts.check_integer("ef_construction", ef, aliquot.hosts.check_integer("m", m, 4))
    writer = aliquot.hosts.check_choice("writer", keywords.get("writer") or "auto", _WRITERS)
    return IndexRequest(dataset, vectors, name, options, for_lance, writer == "lance")


def _check_name(column: VectorColumn, name: str | None, replace: bool) -> str:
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


def _for_lance(options: dict[str, Any]) -> dict[str, Any]:
    """Check the keywords, and return those that go to Lance as they are."""
    check_keywords(options, [*_host.PASSED_THROUGH, *_host.NOT_A_WHOLE_BUILD, "train", "writer"])
    refused = [name for name in _host.NOT_A_WHOLE_BUILD if options.get(name) is not None]
    if refused or not options.get("train", True):
        raise aliquot.InvalidValueError(
            f"aliquot trains and writes a whole index; for {(refused or ['train=False'])[0]}, "
            "call the dataset's own create_index"
        )
    if str(options.get("index_file_version") or "V3").upper() != "V3":
        raise aliquot.InvalidValueError(
            "index_file_version must be V3; Lance needs it for our rows"
        )
    for name in "m", "ef_construction", "max_level":
        if options.get(name) is not None:
            aliquot.hosts.check_integer(name, options[name], 1, 2**16 - 1)
    for name in "streaming_sample_rate", "streaming_coreset_rate":
        if options.get(name) is not None:
            aliquot.hosts.check_integer(name, options[name], 1)
    if not callable(options.get("progress_callback") or print):
        raise aliquot.InvalidTypeError("progress_callback must be a function")
    return {name: options[name] for name in _host.PASSED_THROUGH if options.get(name) is not None}
