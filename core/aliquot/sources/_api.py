"""From what a user holds to a `Source`."""

from collections.abc import Sequence
from itertools import chain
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

    A caller that narrows it later can list as `needs` all that it will read: names, or lists of
    them. If there is nothing else among these, such as a position, plugins are told the names.
    """
    source = data
    if not isinstance(source, Source):
        hooks, wanted = (registry or Registry.default())._hooks, _names_in(needs or [columns])
        source = hooks.call.aliquot_open_source(data=data, columns=wanted)
    if not isinstance(source, Source | None):
        kind = f"{type(source).__module__}.{type(source).__qualname__}"
        raise PluginError(f"aliquot_open_source gave a {kind}, which does not subclass Source")
    if source is None:
        raise InvalidTypeError(
            f"cannot read rows from a {type(data).__name__}; give an array, a table, a path, "
            "an iterable of batches, or a function that returns one"
        )
    return source if columns is None else source.narrow(source.find(columns))


def _names_in(needs: Sequence[Any]) -> list[str] | None:
    lists = (each if isinstance(each, list | tuple) else [each] for each in needs)
    names = list(chain.from_iterable(lists))
    by_name = names and all(isinstance(name, str) for name in names)
    return list(dict.fromkeys(names)) if by_name else None
