"""The fields of structs as columns, named `parent.field`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from aliquot.sources._source import Batch, Source, projected


def without_structs(source: Source) -> Source:
    has_structs = any(pa.types.is_struct(field.type) for field in source.schema or ())
    return Flattened(source) if has_structs else source


class Flattened(Source):
    """Some of the leaves of another source's columns. A filter sees the structs as they are."""

    def __init__(self, nested: Source, columns: Sequence[str] | None = None) -> None:
        self.nested = nested
        leaves = _flattened(nested.schema.empty_table()).schema
        self.schema = leaves if columns is None else projected(leaves, columns)
        self.names = self.schema.names
        self.n_rows = nested.n_rows
        self.repeatable = nested.repeatable
        self.on_disk = nested.on_disk
        self._doubt_of_order = nested._doubt_of_order
        self._row_bytes = max(nested.row_bytes, 8 * len(leaves))

    @property
    def row_bytes(self) -> float:
        return self._row_bytes

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        empty = self.nested.schema.empty_table()
        parents = [
            name
            for place, name in enumerate(self.nested.names)
            if {*_flattened(empty.select([place])).column_names} & {*columns}
        ]
        return Flattened(self.nested.narrow(parents, filter), columns)

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        return Flattened(self.nested.with_categories(categories), self.names)

    def split(self) -> Sequence[Source]:
        return [Flattened(part, self.names) for part in self.nested.split()]

    def batches(self, rows: int) -> Iterator[Batch]:
        for batch in self.nested.batches(rows):
            yield from _flattened(pa.table(batch)).select(self.names).to_batches()


def _flattened(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table
