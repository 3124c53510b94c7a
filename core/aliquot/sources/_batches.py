"""An iterable of batches, or a function that returns one, as a source."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.sources._source import Batch, Source
from aliquot.sources._tables import READ_ONCE


class Batches(Source):
    """Parts, each of which `open_part` makes a source of. Columns are matched by name."""

    def __init__(self, parts: Any, open_part: Callable[[Any], Source | None]) -> None:
        self._parts, self._open_part = parts, open_part
        self._made: object = None
        self.repeatable = not isinstance(parts, Iterator)
        sources = self._sources()
        if (first := next(sources, None)) is None:
            raise InvalidValueError("there are no batches; an iterator can be read only once")
        self._opened: Iterable[Source] | None = itertools.chain([first], sources)
        self.names, self.schema, self._row_bytes = first.names, first.schema, first.row_bytes

    @property
    def row_bytes(self) -> float:
        return self._row_bytes

    def _sources(self) -> Iterator[Source]:
        parts = self._parts
        if not isinstance(parts, Iterable):
            parts = parts()
            if isinstance(parts, Iterator) and parts is self._made:
                raise InvalidValueError(READ_ONCE)
            self._made = parts
            if hasattr(parts, "shape") or not isinstance(parts, Iterable) or isinstance(parts, str):
                parts = [parts]
        for part in parts:
            if isinstance(part, list | tuple) and part and isinstance(part[0], Real):
                raise InvalidTypeError("a list of numbers could be a row or a column; give arrays")
            if (source := self._open_part(part)) is None:
                raise InvalidTypeError(f"a batch must be an array or a table, not {type(part)}")
            yield source

    def batches(self, rows: int) -> Iterator[Batch]:
        sources, self._opened = self._opened, None
        if sources is None and not self.repeatable:
            raise InvalidValueError(READ_ONCE)
        for number, source in enumerate(sources or self._sources()):
            same_kind = (source.schema is None) == (self.schema is None)
            if not same_kind or len(source.names) != len(self.names):
                raise InvalidValueError(
                    f"part {number} has the columns {source.names}, but the first has {self.names}"
                )
            same = list(source.names) == list(self.names)
            yield from (source if same else source.narrow(source.find(self.names))).batches(rows)
