"""What every source of rows offers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot.backends._base import on_device_of

Batch: TypeAlias = Any
"""Some rows: an Arrow `RecordBatch`, a 2-D array on any device, or a SciPy CSR matrix."""

_DEFAULT_LIMIT = 64 << 20
_BATCHES_HELD = 8  # the reader's, the decoder's and the consumer's, with room to spare
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class Spelling(NamedTuple):
    """How a text file writes a column."""

    delimiter: str
    style: str | None
    """The decimal mark, an order such as `"dmy"`, or a date format. `None` if it is not shown."""
    zone: str | None
    """For times: `"none"`, `"utc"`, or `"other"` if they have an offset from UTC."""


class Source(ABC):
    """A table that is read in batches. A subclass sets the attributes and writes `batches`."""

    names: Sequence[str]
    """The columns' names. An array's are `f0`, `f1` and so on."""
    schema: Any = None
    """The Arrow schema, if the batches are record batches. Later ones may widen a type."""
    n_rows: int | None = None
    repeatable: bool = True
    """Whether it can be read again. If so, it gives the same rows in the same order."""
    on_disk: bool = False
    """Whether it is read from storage, and so is as near to one device as to another."""
    _doubt_of_order: str | None = None
    """Names two of its files, if their names and their numbers give different orders."""

    @abstractmethod
    def batches(self, rows: int) -> Iterator[Batch]:
        """Yield all the rows in order, about `rows` at a time. `read` cuts a longer batch."""

    @property
    def row_bytes(self) -> float:
        """Roughly the memory that a row takes."""
        return 8 * len(self.names)

    def narrow(self, columns: Sequence[str], filter: Any = None) -> "Source":
        """Return the source of these columns, in this order, and the rows that pass `filter`.

        This version reads everything and drops the rest. Override it to read less.
        """
        if filter is None and list(columns) == list(self.names):
            return self
        return _Narrowed(self, columns, filter)

    def with_categories(self, categories: Mapping[str, Any]) -> "Source":
        """Return this source, told which values, as Arrow arrays, some columns are known to take.

        Only a source that guesses types from text needs that: there `"01"` or `"NA"` may be a name.
        """
        return self

    def _spellings(self) -> Mapping[str, "Spelling"]:
        """Return how the numbers and times were written, if they were read from text."""
        return {}

    def _with_spellings(self, known: Mapping[str, "Spelling"]) -> "Source":
        """Return this source, told how an earlier file was read, for what it leaves in doubt."""
        return self

    def _with_each_part(self, change: Callable[["Source"], "Source"]) -> "Source":
        """Return this source changed, or if it is made of others, with each of those changed."""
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
            if 0 < (length := batch.shape[0]) <= rows:
                yield batch
            else:
                yield from (batch[start : start + rows] for start in range(0, length, rows))

    def find(self, columns: str | int | Sequence[str | int]) -> list[str]:
        """Return the names of columns, given by position, by name, or by name in another case."""
        wanted = (
            columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
        )
        exact, found, folded = Counter(self.names), [], dict[str, list[str]]()
        for name in exact:
            folded.setdefault(name.casefold(), []).append(name)
        for column in wanted:
            if not isinstance(column, str):
                column = self.names[check_integer("a column", column, 0, len(self.names) - 1)]
            if column not in exact:
                if len(alike := folded.get(column.casefold(), [])) != 1:
                    listed = ", ".join(map(repr, self.names[:30])) + " ..." * (len(exact) > 30)
                    raise InvalidValueError(f"there is no column {column!r}; there are {listed}")
                (column,) = alike
            found.append(column)
        for name, times in Counter(found).items():
            if max(times, exact[name]) > 1:
                raise InvalidValueError(f"the column {name!r} occurs more than once")
        return found


class _Narrowed(Source):
    def __init__(self, whole: Source, columns: Sequence[str], filter: Any) -> None:
        self._whole, self._filter = whole, filter
        self.names, self.repeatable = list(columns), whole.repeatable
        self.n_rows, self.on_disk = whole.n_rows if filter is None else None, whole.on_disk
        if whole.schema is not None:
            self.schema = projected(whole.schema, columns)
        if filter is not None:
            check_filter(whole.schema, filter)

    @property
    def row_bytes(self) -> float:
        return self._whole.row_bytes

    def split(self) -> list[Source]:
        return [_Narrowed(part, self.names, self._filter) for part in self._whole.split()]

    def batches(self, rows: int) -> Iterator[Batch]:
        places = {name: place for place, name in enumerate(self._whole.names)}
        picks = [places[name] for name in self.names]
        for batch in self._whole.batches(rows):
            if self.schema is None:
                with on_device_of(batch):
                    batch = batch[:, picks]
                yield batch
            elif self._filter is None:
                yield batch.select(picks)
            else:
                import pyarrow as pa

                yield from pa.table(batch).filter(self._filter).select(picks).to_batches()


def projected(schema: Any, columns: Sequence[str]) -> Any:
    """Return the schema of some columns."""
    import pyarrow as pa

    return pa.schema([schema.field(name) for name in columns])


def named_in(names: Sequence[str], columns: Sequence[str], filter: Any) -> list[str]:
    """Return those of `names` that are among `columns`, or that a filter may use."""
    wanted, text = set(columns), "" if filter is None else str(filter)
    return [name for name in names if name in wanted or (text and name in text)]


def check_filter(schema: Any, filter: Any) -> None:
    """Refuse a filter that pyarrow cannot apply to this schema."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if schema is None or not isinstance(filter, pc.Expression):
        raise InvalidTypeError(
            "filter= needs a table and a pyarrow expression, such as pc.field('x') > 0; "
            "only a Lance dataset takes SQL, and an array takes no filter"
        )
    try:
        schema.empty_table().filter(filter)
    except pa.ArrowException as error:
        raise InvalidValueError(f"bad filter: {str(error).splitlines()[0]}") from error


def as_bytes(limit: int | str) -> int:
    """Return the number of bytes in a `memory_limit=`, such as `"64MB"` or `"2GiB"`."""
    if isinstance(limit, str):
        if not (match := re.fullmatch(r"(\d+\.?\d*) *([kmg]i?|)b?", limit.strip().lower())):
            raise InvalidValueError(f"memory_limit must be a size such as '64MB', not {limit!r}")
        limit = int(float(match[1]) * _UNITS[match[2]])
    return check_integer("memory_limit", limit, 1)
