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
    """A series of parts, each of which `open_part` opens as a source. Columns match by name."""

    def __init__(self, parts: Any, open_part: Callable[[Any], Source | None]) -> None:
        self._parts = parts
        self._open_part = open_part
        self._last_returned: object = None  # by `parts`, if that is a function
        self.repeatable = not isinstance(parts, Iterator)
        sources = self._open_parts()
        first = next(sources, None)
        if first is None:
            raise InvalidValueError("there are no batches; an iterator can be read only once")
        # The pass that was begun to learn the columns serves as the first pass.
        self._begun_pass: Iterable[Source] | None = itertools.chain([first], sources)
        self.names = first.names
        self.schema = first.schema
        self._row_bytes = first.row_bytes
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
        def open_changed_part(part: Any) -> Source | None:
            source = self._open_part(part)
            return None if source is None else source._with_each_part(change)

        sources = (source._with_each_part(change) for source in self._next_pass())
        first = next(sources)
        changed = copy.copy(self)
        changed._open_part = open_changed_part
        changed._begun_pass = itertools.chain([first], sources)
        changed._first_spellings = first._spellings()
        changed.schema = first.schema
        return changed

    def batches(self, rows: int) -> Iterator[Batch]:
        for number, source in enumerate(self._next_pass()):
            is_same_kind = (source.schema is None) == (self.schema is None)  # array or table
            if not is_same_kind or len(source.names) != len(self.names):
                raise InvalidValueError(
                    f"part {number} has the columns {source.names}, but the first has {self.names}"
                )
            if list(source.names) != list(self.names):
                source = source.narrow(source.find(self.names))
            yield from source.batches(rows)

    def _next_pass(self) -> Iterable[Source]:
        """Return the sources of all the parts, for one pass over them."""
        begun_pass = self._begun_pass
        if begun_pass is not None:
            self._begun_pass = None
            return begun_pass
        if not self.repeatable:
            raise InvalidValueError(READ_ONCE)
        return self._open_parts()

    def _open_parts(self) -> Iterator[Source]:
        parts = self._parts if isinstance(self._parts, Iterable) else self._call_for_parts()
        for part in parts:
            if isinstance(part, list | tuple) and part and isinstance(part[0], Real):
                raise InvalidTypeError("a list of numbers could be a row or a column; give arrays")
            source = self._open_part(part)
            if source is None:
                raise InvalidTypeError(f"a batch must be an array or a table, not {type(part)}")
            yield source

    def _call_for_parts(self) -> Iterable[Any]:
        """Call the user's function, which returns several parts or only one."""
        returned = self._parts()
        if isinstance(returned, Iterator) and returned is self._last_returned:
            raise InvalidValueError(READ_ONCE)
        self._last_returned = returned
        is_one_part = hasattr(returned, "shape") or isinstance(returned, str)
        if isinstance(returned, Iterable) and not is_one_part:
            return returned
        return [returned]
