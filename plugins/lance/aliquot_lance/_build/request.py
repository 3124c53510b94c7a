"""A request for an index, checked as far as it can be without reading a row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import aliquot
from aliquot.hosts import check_choice, check_integer
from aliquot_lance import _host
from aliquot_lance._build.check import check_keywords, check_options
from aliquot_lance._build.options import Options
from aliquot_lance._build.support import why_lance_writes
from aliquot_lance._segments.details import hints_for
from aliquot_lance._segments.spec import HNSW
from aliquot_lance._segments.store import check_segment_id
from aliquot_lance._tables.column import VectorColumn, open_dataset

_WRITERS = ("auto", "lance")


@dataclass(frozen=True, repr=False)  # It has no repr, since `for_lance` may hold credentials.
class IndexRequest:
    """One checked call of `create_index`."""

    handle: Any
    """The dataset or table as the user gave it, which is moved to the new version afterwards."""
    column: VectorColumn
    name: str
    options: Options
    for_lance: dict[str, Any]
    """Options that go to Lance as they are."""
    asks_for_lance: bool
    """Whether the user gave `writer="lance"`."""

    @cached_property
    def why_lance_writes(self) -> str | None:
        """Why aliquot does not write the index's files itself, if it does not."""
        if self.asks_for_lance:
            return "writer='lance' is given"
        options = self.options
        return why_lance_writes(
            self.column, options.index_type, options.metric, options.num_bits, self.for_lance
        )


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
    """Check the arguments of `create_index`, and return them as one request."""
    _check_whole_build(keywords)
    for_lance = _options_for_lance(keywords) | {"storage_options": storage_options}
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    options = check_options(vectors, index_type, keywords, is_routed=is_routed)
    shuffling: dict[str, Any] = {option: for_lance.get(option) for option in _host.SHUFFLING}
    options.hints.update(hints_for(options.index_type, **shuffling))
    name = _check_name(vectors, name, replace)
    for_lance["index_uuid"] = check_segment_id(vectors.dataset, for_lance.get("index_uuid"))
    if "HNSW" in options.index_type:
        _check_graph_options(for_lance)
    writer = check_choice("writer", keywords.get("writer") or "auto", _WRITERS)
    return IndexRequest(
        handle=dataset,
        column=vectors,
        name=name,
        options=options,
        for_lance=for_lance,
        asks_for_lance=writer == "lance",
    )


def _check_whole_build(keywords: dict[str, Any]) -> None:
    """Refuse an unknown keyword, and one of Lance's that asks for less than a whole build."""
    check_keywords(keywords, [*_host.PASSED_THROUGH, *_host.NOT_A_WHOLE_BUILD, "train", "writer"])
    refused = [name for name in _host.NOT_A_WHOLE_BUILD if keywords.get(name) is not None]
    if not keywords.get("train", True):
        refused.append("train=False")
    if refused:
        raise aliquot.InvalidValueError(
            f"aliquot trains and writes a whole index; for {refused[0]}, "
            "call the dataset's own create_index"
        )


def _options_for_lance(keywords: dict[str, Any]) -> dict[str, Any]:
    """Check and return the options that go to Lance as they are."""
    options = {name: keywords.get(name) for name in _host.PASSED_THROUGH}
    options = {name: value for name, value in options.items() if value is not None}
    if str(options.get("index_file_version") or "V3").upper() != "V3":
        raise aliquot.InvalidValueError(
            "index_file_version must be V3, which Lance needs to take rows that aliquot has encoded"
        )
    for name in "m", "ef_construction", "max_level":
        if name in options:
            check_integer(name, options[name], 1, 2**16 - 1)
    for name in "streaming_sample_rate", "streaming_coreset_rate":
        if name in options:
            check_integer(name, options[name], 1)
    callback = options.get("progress_callback")
    if callback and not callable(callback):
        raise aliquot.InvalidTypeError("progress_callback must be a function")
    return options


def _check_graph_options(for_lance: dict[str, Any]) -> None:
    """Refuse an `m` under 4, or an `ef_construction` under `m`."""
    m = check_integer("m", for_lance.get("m", HNSW["m"]), 4)
    check_integer("ef_construction", for_lance.get("ef_construction", HNSW["ef_construction"]), m)


def _check_name(column: VectorColumn, name: str | None, replace: bool) -> str:
    """Return the index's name, or refuse now what Lance would refuse after all the work."""
    if name is None:
        name = _host.default_name(column.name)
    if not isinstance(name, str) or not name:
        raise aliquot.InvalidTypeError(f"name must be a string that is not empty, not {name!r}")
    for index in column.dataset.describe_indices():
        if index.name != name:
            continue
        if not column.is_indexed_by(index):
            raise aliquot.InvalidValueError(
                f"the index {name!r} belongs to column {index.field_names[0]!r}; give another name"
            )
        if not replace:
            raise aliquot.InvalidValueError(
                f"the index {name!r} exists; pass replace=True (--replace), or give another name"
            )
    return name
