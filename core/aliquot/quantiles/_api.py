"""Sketching a whole source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from aliquot._engines import Engine
from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.quantiles._inputs import check_weights, numeric_columns, with_weights
from aliquot.quantiles._protocol import Sketcher
from aliquot.quantiles._sketch import adopted
from aliquot.sources import Batch, Source, as_bytes, as_numbers, open_source
from aliquot.sources._order import in_known_order

_EPS = 0.002


def sketch(
    data: Any,
    columns: Sequence[str | int] | None = None,
    weight: Any = None,
    eps: float = _EPS,
    *,
    filter: Any = None,
    missing: float | None = None,
    sketcher: str | Sketcher = "quantile",
    memory_limit: int | str | None = None,
    engine: str | None = None,
    device: str | Backend = "auto",
    registry: Registry | None = None,
) -> Any:
    """Read any source once, and return the sketch of its columns: a `QuantileSketch` by default.

    Args:
        data: An array, a table, a path, `sources.Files`, or batches; see `docs/sources.md`.
        columns: Names or positions. By default, every column of numbers other than `weight`.
        weight: A column's name, or an array with a weight for each row.
        eps: The most that a quantile's rank may be out by.
        filter: A pyarrow expression, or SQL for a Lance dataset, that chooses the rows.
        missing: A value to skip, beside NaN and null.
        sketcher: A registered name, or an instance to add the rows to.
        memory_limit: For the batches being read, such as `"64MB"`, which is the default.
        engine: `"ray"` sketches each file or fragment on a worker, and merges them in order.
        device: `"auto"` is where the data is; for data on disk, a GPU if one works.
    """
    registry = registry or Registry.default()
    by_column = isinstance(weight, str)
    needs = None if filter is not None else [columns, *[weight] * by_column]
    source = open_source(data, needs=needs, registry=registry)
    if weight is not None and not by_column:
        source = in_known_order(source, "an array of weights")
    if isinstance(sketcher, str):
        here = "cpu" if engine else device
        on = here if here == "auto" and not source.on_disk else registry.backend(here)
        made = registry._make("sketcher", sketcher, eps=eps, missing=missing, device=on)
    elif eps != _EPS or missing not in (None, getattr(sketcher, "missing", None)):
        raise InvalidValueError("a sketcher that is already made has its own eps and missing")
    else:
        made = sketcher
    if lacks := [m for m in vars(Sketcher) if m[0] != "_" and m not in dir(made)]:
        message = f"sketcher must be a name or a Sketcher, and {sketcher!r} has no {lacks[0]}"
        raise InvalidTypeError(message)
    memory_limit = None if memory_limit is None else as_bytes(memory_limit)
    if filter is not None and weight is not None and not by_column:
        raise InvalidTypeError("with filter=, give weight as a column, so that it is filtered too")

    extra = source.find(weight) if by_column else []
    names = numeric_columns(source, extra) if columns is None else source.find(columns)
    source = source.narrow([*names, *(name for name in extra if name not in names)], filter)
    add = partial(_add, names=names, weight=extra[0] if extra else weight, limit=memory_limit)
    with registry.phase("sketch") as phase:
        made.update(_nothing(source, names))  # so that a source with no rows leaves its columns
        if engine is None:
            add(made, source, phase.reach)
            return made
        if not (isinstance(sketcher, str) and isinstance(device, str)) or not (
            weight is None or extra
        ):
            raise InvalidTypeError("with engine=, give sketcher, device and weight by name")
        parts, cluster = source.split(), Engine(engine, gpus=device != "cpu")
        make = partial(registry._find("sketcher", sketcher).offer, eps=eps, missing=missing)
        work = partial(_on_worker, make, add, device.partition(":")[0])
        with closing(cluster.map(work, enumerate(parts))) as sketches:
            for done, part in enumerate(sketches, 1):
                made.merge(part)
                phase.reach(done / len(parts))
    return made


def _add(
    made: Sketcher,
    source: Source,
    progress: Callable[[float], None],
    *,
    names: list[str],
    weight: Any,
    limit: int | str | None,
) -> None:
    batches, done = source.read(limit), 0
    by_column, weight = isinstance(weight, str), adopted(weight)
    pairs = (
        _unpacked(batches, source, names, weight) if by_column else with_weights(batches, weight)
    )
    for batch, weights in pairs:
        made.update(batch, weights)
        done += batch.shape[0]
        progress(done / source.n_rows if source.n_rows else 0)


def _on_worker(
    make: Callable[..., Sketcher], add: Callable[..., None], device: str, part: tuple[int, Source]
) -> Sketcher:
    made = make(device=Registry.default().backend(device))
    try:
        add(made, part[1], lambda done: None)
    except InvalidValueError as error:
        raise InvalidValueError(
            f"in file or fragment {part[0]}, counting from 0, {error}"
        ) from error
    return made


def _unpacked(
    batches: Iterator[Batch], source: Source, names: list[str], weight: str
) -> Iterator[tuple[Batch, Array]]:
    """Yield the columns `names` of each batch, which are its first, and its column of weights."""
    done, place = 0, list(source.names).index(weight)
    for batch in batches:
        if source.schema is not None:
            rows, weights = batch.select(names), as_numbers(batch[weight], weight)
        else:
            rows, weights = batch[:, : len(names)], batch[:, place : place + 1]
            weights = (weights.toarray() if hasattr(weights, "toarray") else weights)[:, 0]
        yield rows, check_weights(adopted(weights), done)
        done += batch.shape[0]


def _nothing(source: Source, names: list[str]) -> Any:
    if source.schema is None:
        return np.empty((0, len(names)))
    table = source.schema.empty_table().select(names)
    for name in names:  # refuses a column that was asked for and holds no numbers
        as_numbers(table[name].combine_chunks(), name)
    return table
