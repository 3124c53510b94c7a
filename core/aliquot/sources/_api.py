"""Turning whatever data a user holds into a `Source`."""

from collections.abc import Iterable, Sequence
from typing import Any

from aliquot._errors import InvalidTypeError, PluginError
from aliquot._plugins.registry import Registry
from aliquot.sources._source import Source


def open_source(
    data: Any,
    columns: Sequence[str | int] | None = None,
    *,
    needs: Sequence[Any] | None = None,
    registry: Registry | None = None,
) -> Source:
    """Return the `Source` that the first willing plugin makes of `data`, narrowed to `columns`.

    A caller that narrows the source later can list in `needs` every column that it will read, as
    names or lists of names. Plugins are told these names, unless `needs` also holds something
    else, such as a position.
    """
    needed_names = _names_in(needs or [columns])

    def open_part(part: Any) -> Source | None:
        if isinstance(part, Source):
            return part
        hooks = (registry or Registry.default())._hooks
        opened = hooks.call.aliquot_open_source(data=part, columns=needed_names)
        if opened is None or isinstance(opened, Source):
            return opened
        kind = f"{type(opened).__module__}.{type(opened).__qualname__}"
        raise PluginError(f"aliquot_open_source gave a {kind}, which does not subclass Source")

    source = open_part(data)
    if source is None and (isinstance(data, Iterable) or callable(data)):
        from aliquot.sources._batches import Batches  # it imports pyarrow, which is slow

        source = Batches(data, open_part)
    if source is None:
        raise InvalidTypeError(
            f"cannot read rows from a {type(data).__name__}; give an array, a table, a path, "
            "an iterable of batches, or a function that returns one"
        )
    return source if columns is None else source.narrow(source.find(columns))


def _names_in(needs: Sequence[Any]) -> list[str] | None:
    """Return the distinct names in `needs`, or `None` if it has none, or has anything else."""
    columns: list[Any] = []
    for need in needs:
        columns.extend(need if isinstance(need, list | tuple) else [need])
    if columns and all(isinstance(column, str) for column in columns):
        return list(dict.fromkeys(columns))
    return None
