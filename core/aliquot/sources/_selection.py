"""Helpers for narrowing a source to some of its columns and rows."""

from collections.abc import Sequence
from typing import Any

from aliquot._errors import InvalidTypeError, InvalidValueError


def positions_of(columns: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the position of each of `columns` among all the `names`."""
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in columns]


def select_fields(schema: Any, columns: Sequence[str]) -> Any:
    """Return the Arrow schema of some columns, in the order given."""
    import pyarrow as pa

    return pa.schema([schema.field(name) for name in columns])


def columns_needed(names: Sequence[str], columns: Sequence[str], filter: Any) -> list[str]:
    """Return the `names` that are among `columns`, or that the filter may use.

    An expression does not list its columns, so any name that occurs in its text counts.
    """
    wanted = set(columns)
    if filter is not None:
        expression = str(filter)
        wanted.update(name for name in names if name in expression)
    return [name for name in names if name in wanted]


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
