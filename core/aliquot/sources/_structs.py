"""Reading the fields of struct columns as columns of their own, named `parent.field`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from aliquot.sources._selection import select_fields
from aliquot.sources._source import Batch, Source


def flatten_structs(source: Source) -> Source:
    """Return a source whose structs are flattened, or the same source if it has none."""
    if source.schema is not None and _has_structs(source.schema):
        return Flattened(source)
    return source


class Flattened(Source):
    """A source whose every struct, at any depth, is replaced by its fields.

    Only `columns` of the result are kept, if they are given. A filter applies to the `nested`
    source, and so sees the structs as they are.
    """

    def __init__(self, nested: Source, columns: Sequence[str] | None = None) -> None:
        self.nested = nested
        flat_schema = _flatten(nested.schema.empty_table()).schema
        self.schema = flat_schema if columns is None else select_fields(flat_schema, columns)
        self.names = self.schema.names
        self.n_rows = nested.n_rows
        self.repeatable = nested.repeatable
        self.on_disk = nested.on_disk
        self._disputed_files = nested._disputed_files
        # A struct is read whole, so its other fields take memory too.
        self._row_bytes = max(nested.row_bytes, 8 * len(flat_schema))

    @property
    def row_bytes(self) -> float:
        return self._row_bytes

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        empty = self.nested.schema.empty_table()
        wanted = set(columns)
        parents = []  # the nested source's columns that hold a wanted one
        for position, name in enumerate(self.nested.names):
            flat_names = _flatten(empty.select([position])).column_names
            if wanted.intersection(flat_names):
                parents.append(name)
        return Flattened(self.nested.narrow(parents, filter), columns)

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        return Flattened(self.nested.with_categories(categories), self.names)

    def split(self) -> Sequence[Source]:
        return [Flattened(part, self.names) for part in self.nested.split()]

    def batches(self, rows: int) -> Iterator[Batch]:
        for batch in self.nested.batches(rows):
            yield from _flatten(pa.table(batch)).select(self.names).to_batches()


def _flatten(table: pa.Table) -> pa.Table:
    while _has_structs(table.schema):  # Arrow flattens one level at a time
        table = table.flatten()
    return table


def _has_structs(schema: pa.Schema) -> bool:
    return any(map(pa.types.is_struct, schema.types))
