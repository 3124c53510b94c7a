"""What every source of rows offers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot.backends._base import on_device_of
from aliquot.sources._selection import check_filter, positions_of, select_fields

Batch: TypeAlias = Any
"""Some rows: an Arrow `RecordBatch`, a 2-D array on any device, or a SciPy CSR matrix."""

_DEFAULT_LIMIT = 64 << 20
# The limit is shared by this many batches: the reader's, the decoder's, the consumer's, and spares.
_BATCHES_HELD = 8
_NAMES_SHOWN = 30  # An error lists at most this many columns.
_SIZE = r"(\d+\.?\d*) *([kmg]i?|)b?"  # "64mb", "1.5 gib" or "4096"
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class Spelling(NamedTuple):
    """How a CSV file writes a column of numbers or times."""

    delimiter: str
    """The file's delimiter. A file with another one is taken to come from another program."""
    style: str | None
    """The decimal mark, an order such as `"dmy"`, or a date format, if the file shows one."""
    zone: str | None
    """The zone of times: `"none"`, `"utc"`, or `"other"` if any has an offset from UTC."""


class Source(ABC):
    """A table that is read in batches. A subclass sets the attributes and writes `batches`."""

    names: Sequence[str]
    """The columns' names. An array's are `f0`, `f1` and so on."""
    schema: Any = None
    """The Arrow schema, if the batches are record batches. A later batch may widen a type."""
    n_rows: int | None = None
    """The number of rows, if that is known without reading them."""
    repeatable: bool = True
    """Whether the source can be read again. If so, it gives the same rows in the same order."""
    on_disk: bool = False
    """Whether the rows are read from storage, and so are as near to one device as to another."""
    _disputed_files: tuple[PathLike[str], PathLike[str]] | None = None
    """Two files that sort one way by name and the other by number, if no order was chosen."""

    @abstractmethod
    def batches(self, rows: int) -> Iterator[Batch]:
        """Yield all the rows in order, about `rows` at a time. `read` cuts a longer batch."""

    @property
    def row_bytes(self) -> float:
        """The bytes of memory that a row takes, roughly."""
        return 8 * len(self.names)

    def narrow(self, columns: Sequence[str], filter: Any = None) -> "Source":
        """Return the source of these columns, in this order, and the rows that pass `filter`.

        This version reads everything and drops the rest. Override it to read less.
        """
        if filter is None and list(columns) == list(self.names):
            return self
        return _Narrowed(self, columns, filter)

    def with_categories(self, categories: Mapping[str, Any]) -> "Source":
        """Return a source that knows the categories of some columns, given as Arrow arrays.

        Only a source that guesses types from text needs them: there `"01"` or `"NA"` may be a name.
        """
        return self

    def _spellings(self) -> Mapping[str, Spelling]:
        """Return how the numbers and times were written, if they were read from text."""
        return {}

    def _with_spellings(self, earlier: Mapping[str, Spelling]) -> "Source":
        """Return a source that follows an earlier file's spellings where its own are in doubt."""
        return self

    def _with_each_part(self, change: Callable[["Source"], "Source"]) -> "Source":
        """Apply `change` to this source, or to each of its parts if it is a series of sources."""
        return change(self)

    def split(self) -> Sequence["Source"]:
        """Return parts that hold the rows in order, and can be pickled and read on any machine."""
        raise InvalidTypeError(
            "this source cannot be shared among machines; give files or a Lance dataset"
        )

    def read(self, memory_limit: int | str | None = None) -> Iterator[Batch]:
        """Yield batches, none empty, that keep reading under a limit such as `"64MB"`."""
        limit = as_bytes(_DEFAULT_LIMIT if memory_limit is None else memory_limit)
        rows = max(int(limit / _BATCHES_HELD / max(self.row_bytes, 1)), 1)
        for batch in self.batches(rows):
            length = batch.shape[0]
            if 0 < length <= rows:
                yield batch
            else:
                for start in range(0, length, rows):
                    yield batch[start : start + rows]

    def find(self, columns: str | int | Sequence[str | int]) -> list[str]:
        """Return the names of columns, given by position, by name, or by name in another case."""
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
        occurrences = Counter(self.names)
        names_by_folded: dict[str, list[str]] = {}
        for name in occurrences:
            names_by_folded.setdefault(name.casefold(), []).append(name)

        def name_of(column: str | int) -> str:
            if not isinstance(column, str):
                return self.names[check_integer("a column", column, 0, len(self.names) - 1)]
            if column in occurrences:
                return column
            alike = names_by_folded.get(column.casefold(), [])
            if len(alike) != 1:
                raise InvalidValueError(
                    f"there is no column {column!r}; there are {_listed(self.names)}"
                )
            return alike[0]

        found = [name_of(column) for column in columns]
        for name, times_wanted in Counter(found).items():
            if times_wanted > 1 or occurrences[name] > 1:
                raise InvalidValueError(f"the column {name!r} occurs more than once")
        return found


class _Narrowed(Source):
    """Some columns and rows of another source, which is read whole."""

    def __init__(self, whole: Source, columns: Sequence[str], filter: Any) -> None:
        self._whole = whole
        self._filter = filter
        self.names = list(columns)
        self.n_rows = whole.n_rows if filter is None else None
        self.repeatable = whole.repeatable
        self.on_disk = whole.on_disk
        self._disputed_files = whole._disputed_files
        if whole.schema is not None:
            self.schema = select_fields(whole.schema, columns)
        if filter is not None:
            check_filter(whole.schema, filter)

    @property
    def row_bytes(self) -> float:
        return self._whole.row_bytes

    def with_categories(self, categories: Mapping[str, Any]) -> Source:
        return _Narrowed(self._whole.with_categories(categories), self.names, self._filter)

    def _spellings(self) -> Mapping[str, Spelling]:
        return self._whole._spellings()

    def _with_each_part(self, change: Callable[[Source], Source]) -> Source:
        return _Narrowed(self._whole._with_each_part(change), self.names, self._filter)

    def split(self) -> list[Source]:
        return [_Narrowed(part, self.names, self._filter) for part in self._whole.split()]

    def batches(self, rows: int) -> Iterator[Batch]:
        positions = positions_of(self.names, self._whole.names)
        for batch in self._whole.batches(rows):
            if self.schema is None:
                with on_device_of(batch):
                    batch = batch[:, positions]
                yield batch
            elif self._filter is None:
                yield batch.select(positions)
            else:
                import pyarrow as pa

                yield from pa.table(batch).filter(self._filter).select(positions).to_batches()


def as_bytes(limit: int | str) -> int:
    """Return the number of bytes in a `memory_limit=`, such as `"64MB"` or `"2GiB"`."""
    if isinstance(limit, str):
        match = re.fullmatch(_SIZE, limit.strip().lower())
        if match is None:
            raise InvalidValueError(f"memory_limit must be a size such as '64MB', not {limit!r}")
        number, unit = match.groups()
        limit = int(float(number) * _UNITS[unit])
    return check_integer("memory_limit", limit, 1)


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    return f"{listed} ..." if len(names) > _NAMES_SHOWN else listed
