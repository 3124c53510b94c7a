"""From what a user holds to a `Source`."""

from collections.abc import Iterable, Sequence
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
    wanted = _names_in(needs or [columns])

    def open_one(part: Any) -> Source | None:
        if not isinstance(part, Source):
            hooks = (registry or Registry.default())._hooks
            part = hooks.call.aliquot_open_source(data=part, columns=wanted)
        if not isinstance(part, Source | None):
            kind = f"{type(part).__module__}.{type(part).__qualname__}"
            raise PluginError(f"aliquot_open_source gave a {kind}, which does not subclass Source")
        return part

    source = open_one(data)
    if source is None and (isinstance(data, Iterable) or callable(data)):
        from aliquot.sources._batches import Batches  # which imports pyarrow

        source = Batches(data, open_one)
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
