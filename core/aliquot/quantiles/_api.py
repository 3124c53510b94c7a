"""`aliquot.sketch`, which reads a whole source into a sketch, here or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aliquot._engines import Engine
from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.quantiles._inputs import check_weights, numeric_columns, with_weights
from aliquot.quantiles._protocol import Sketcher
from aliquot.quantiles._sketch import adopt_gpu_array
from aliquot.sources import Batch, Source, open_source
from aliquot.sources._numbers import as_numbers
from aliquot.sources._order import in_known_order
from aliquot.sources._source import as_bytes

_EPS = 0.002  # the default


class _ReadOptions(NamedTuple):
    """How a source is read into a sketch."""

    names: list[str]
    """The columns to sketch, which are the source's first."""
    weight: Any
    """The name of the column of weights, an array of weights, or `None`."""
    memory_limit: int | None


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
        data: An array, a table, a path, `sources.Files`, or batches; see `docs/guides/sources.md`.
        columns: Names or positions. By default, every column of numbers other than `weight`.
        weight: A column's name, or an array with a weight for each row.
        eps: The most that a quantile's rank may be out by, as a fraction of the column's weight.
        filter: A pyarrow expression, or SQL for a Lance dataset, that chooses the rows.
        missing: A value to skip, beside NaN and null.
        sketcher: A registered name, or an instance to add the rows to.
        memory_limit: The memory for the batches being read, such as `"64MB"`, which is the default.
        engine: `"ray"` sketches each file or fragment on a worker, and merges them in order.
        device: `"auto"` is where the data is; for data on disk, a GPU if one works.
    """
    registry = registry or Registry.default()
    weight_is_column = isinstance(weight, str)
    weight_is_array = weight is not None and not weight_is_column
    needs = [columns, weight] if weight_is_column else [columns]
    # A filter may read any column.
    source = open_source(data, needs=needs if filter is None else None, registry=registry)
    if weight_is_array:
        source = in_known_order(source, "an array of weights")

    local_device = "cpu" if engine else device
    result = _as_sketcher(sketcher, eps, missing, local_device, source, registry)
    memory_limit = None if memory_limit is None else as_bytes(memory_limit)
    if filter is not None and weight_is_array:
        raise InvalidTypeError("with filter=, give weight as a column, so that it is filtered too")

    weight_columns = source.find(weight) if weight_is_column else []
    if columns is None:
        names = numeric_columns(source, weight_columns, stacklevel=3)
    else:
        names = source.find(columns)
    unsketched = [name for name in weight_columns if name not in names]
    source = source.narrow([*names, *unsketched], filter)
    options = _ReadOptions(names, weight_columns[0] if weight_columns else weight, memory_limit)

    with registry.phase("sketch") as phase:
        result.update(_empty_batch(source, names))  # so that a source of no rows leaves its columns
        if engine is None:
            _add_source(result, source, options, phase.reach)
            return result
        if weight_is_array or not isinstance(sketcher, str) or not isinstance(device, str):
            raise InvalidTypeError("with engine=, give sketcher, device and weight by name")
        parts = source.split()
        cluster = Engine(engine, gpus=device != "cpu")
        factory = partial(registry._find("sketcher", sketcher).offer, eps=eps, missing=missing)
        device_kind = device.partition(":")[0]  # each worker has a device of its own
        work = partial(_sketch_on_worker, factory, options, device_kind)
        with closing(cluster.map(work, enumerate(parts))) as sketches:
            for n_done, part_sketch in enumerate(sketches, 1):
                result.merge(part_sketch)
                phase.reach(n_done / len(parts))
    return result


def _as_sketcher(
    sketcher: str | Sketcher,
    eps: float,
    missing: float | None,
    device: str | Backend,
    source: Source,
    registry: Registry,
) -> Sketcher:
    """Return a new sketcher of the given name, or the user's own instance once it is checked."""
    instance: Sketcher
    if isinstance(sketcher, str):
        # For data in memory, "auto" is left for the first rows to decide.
        if device != "auto" or source.on_disk:
            device = registry.backend(device)
        instance = registry._make("sketcher", sketcher, eps=eps, missing=missing, device=device)
    elif eps != _EPS or missing not in (None, getattr(sketcher, "missing", None)):
        raise InvalidValueError("a sketcher that is already made has its own eps and missing")
    else:
        instance = sketcher
    members = dir(instance)
    for member in vars(Sketcher):
        if not member.startswith("_") and member not in members:
            raise InvalidTypeError(
                f"sketcher must be a name or a Sketcher, and {sketcher!r} has no {member}"
            )
    return instance


def _add_source(
    sketcher: Sketcher, source: Source, options: _ReadOptions, progress: Callable[[float], None]
) -> None:
    """Add every row of the source, and tell `progress` the fraction that is done."""
    batches = source.read(options.memory_limit)
    if isinstance(options.weight, str):
        weighted_batches = _split_off_weights(batches, source, options.names, options.weight)
    else:
        weighted_batches = with_weights(batches, adopt_gpu_array(options.weight))
    n_rows = 0
    for batch, weights in weighted_batches:
        sketcher.update(batch, weights)
        n_rows += batch.shape[0]
        progress(n_rows / source.n_rows if source.n_rows else 0)


def _sketch_on_worker(
    factory: Callable[..., Sketcher],
    options: _ReadOptions,
    device: str,
    numbered_part: tuple[int, Source],
) -> Sketcher:
    """Return the sketch of one file or fragment."""
    number, source = numbered_part
    sketcher = factory(device=Registry.default().backend(device))
    try:
        _add_source(sketcher, source, options, progress=lambda fraction: None)
    except InvalidValueError as error:
        message = f"in file or fragment {number}, counting from 0, {error}"
        raise InvalidValueError(message) from error
    return sketcher


def _split_off_weights(
    batches: Iterator[Batch], source: Source, names: list[str], weight_name: str
) -> Iterator[tuple[Batch, Array]]:
    """Yield the columns `names` of each batch, which are its first, and its column of weights."""
    position = list(source.names).index(weight_name)
    first_row = 0
    for batch in batches:
        if source.schema is not None:
            rows = batch.select(names)
            weights = as_numbers(batch[weight_name], weight_name)
        else:
            rows = batch[:, : len(names)]
            weights = batch[:, position : position + 1]
            if hasattr(weights, "toarray"):
                weights = weights.toarray()
            weights = weights[:, 0]
        yield rows, check_weights(adopt_gpu_array(weights), first_row)
        first_row += batch.shape[0]


def _empty_batch(source: Source, names: list[str]) -> Any:
    """Return a batch with these columns and no rows. A column that holds no numbers is an error."""
    if source.schema is None:
        return np.empty((0, len(names)))
    table = source.schema.empty_table().select(names)
    for name in names:
        as_numbers(table[name].combine_chunks(), name)
    return table
