"""An iterable of batches, or a function that returns one, as a source."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.sources._source import Batch, Source, Spelling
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
        self._first_spellings = first._spellings()

    @property
    def row_bytes(self) -> float:
        return self._row_bytes

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        if not categories:
            return self
        return self._with_each_part(lambda part: part.with_categories(categories))

    def _spellings(self) -> Mapping[str, Spelling]:
        return self._first_spellings

    def _with_each_part(self, change: Callable[[Source], Source]) -> Source:
        def open_part(part: Any) -> Source | None:
            source = self._open_part(part)
            return None if source is None else source._with_each_part(change)

        sources = (source._with_each_part(change) for source in self._next_pass())
        first = next(sources)
        changed = copy.copy(self)
        changed._open_part = open_part
        changed._opened = itertools.chain([first], sources)
        changed._first_spellings = first._spellings()
        changed.schema = first.schema
        return changed

    def _next_pass(self) -> Iterable[Source]:
        sources, self._opened = self._opened, None
        if sources is None and not self.repeatable:
            raise InvalidValueError(READ_ONCE)
        return sources or self._sources()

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
        for number, source in enumerate(self._next_pass()):
            same_kind = (source.schema is None) == (self.schema is None)
            if not same_kind or len(source.names) != len(self.names):
                raise InvalidValueError(
                    f"part {number} has the columns {source.names}, but the first has {self.names}"
                )
            same = list(source.names) == list(self.names)
            yield from (source if same else source.narrow(source.find(self.names))).batches(rows)
