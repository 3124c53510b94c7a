"""The public calls on rows, which turn the names of samplers and devices into objects."""

import copyreg
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.rows._built_in import is_built_in
from aliquot.rows._draw import Rate, draw
from aliquot.rows._function import FromProbabilities
from aliquot.rows._protocol import Block, RowSampler, Sample, with_optional_columns

_MAX_PARTS = 2**24

SamplerLike: TypeAlias = str | RowSampler | Callable[[Block], Array]
"""A registered name, a `RowSampler`, or a function from a block to its rows' probabilities."""


def as_sampler(sampler: SamplerLike, registry: Registry | None = None) -> RowSampler:
    """Return the `RowSampler` that a user's `sampler=` argument stands for."""
    if isinstance(sampler, str):
        sampler = (registry or Registry.default()).row_sampler(sampler)
    if isinstance(sampler, RowSampler):
        return sampler
    if isinstance(sampler, type):
        raise InvalidTypeError(f"sampler is a class; pass an instance, {sampler.__name__}()")
    if not callable(sampler):
        message = f"sampler must be a name, a RowSampler or a function, not {sampler!r}"
        if isinstance(sampler, float):
            message += f"; for a fraction, pass rate={sampler}"
        raise InvalidTypeError(message)
    return FromProbabilities(sampler)


def _reduce_wrapped_function(wrapper: FromProbabilities) -> tuple[Any, tuple[Any]]:
    """Pickle the private class that wraps a function as the public call that makes it."""
    return as_sampler, (wrapper.function,)


as_sampler.__module__ = "aliquot.rows"
copyreg.pickle(FromProbabilities, _reduce_wrapped_function)


def sample(
    n_rows: int,
    size: int | None = None,
    sampler: SamplerLike = "uniform",
    seed: int = 0,
    step: int = 0,
    *,
    rate: Rate | None = None,
    label: Array = None,
    group: Array = None,
    weight: Array = None,
    grad: Array = None,
    hess: Array = None,
    device: str | Backend = "auto",
    registry: Registry | None = None,
) -> Sample:
    """Choose `size` of the rows `[0, n_rows)`, or the fraction `rate` of them.

    The same `seed` and `step` give the same rows, with any threads and on any device; another
    `step` gives an independent sample. A sampler of exact size rounds `rate * n_rows` to the
    nearest count. The columns `label` to `hess` are for the samplers that read them.
    `device="auto"` is the device that those columns are on, or else the CPU.
    """
    n_rows = check_integer("n_rows", n_rows, 0, 2**62)
    sampler = as_sampler(sampler, registry)
    arguments = {"label": label, "group": group, "weight": weight, "grad": grad, "hess": hess}
    given = {name: values for name, values in arguments.items() if values is not None}
    arrays = (values for values in given.values() if hasattr(values, "__dlpack_device__"))
    first_array = next(arrays, ())
    backend = (registry or Registry.default()).backend(device, first_array)
    columns = {name: _as_column(backend, name, values, n_rows) for name, values in given.items()}
    _refuse_unread_columns(sampler, columns)
    block = Block(0, n_rows, **columns)
    return draw(sampler, block, backend, size=size, rate=rate, seed=seed, step=step)


def _as_column(backend: Backend, name: str, values: Any, n_rows: int) -> Array:
    """Return the argument called `name` as an array with a value for each row."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InvalidValueError(f"the {name} of row {np.argwhere(values.mask)[0, 0]} is missing")
    column = backend.to_device(values)
    if isinstance(values, list | tuple) and _conversion_changed_values(name, values, column):
        column = np.array(values, object)
    if column.shape[:1] != (n_rows,):
        raise InvalidValueError(f"{name} has shape {column.shape}, but n_rows is {n_rows:,}")
    return column


def _conversion_changed_values(name: str, values: Collection[Any], column: Array) -> bool:
    """Return whether NumPy may have rounded long ids to floats, or has turned a NaN into text."""
    if column.dtype.kind == "f":
        return name in ("label", "group") and bool((abs(column) >= 2**53).any())
    if column.dtype.kind == "U":
        return any(value != value for value in values)
    return False


def _refuse_unread_columns(sampler: RowSampler, names: Collection[str]) -> None:
    """Refuse a column that a built-in sampler would ignore. A user's code may read any column."""
    if not is_built_in(sampler) or isinstance(sampler, FromProbabilities):
        return
    unread = set(names) - with_optional_columns(sampler.needs)
    if unread:
        raise InvalidValueError(
            f"the sampler {type(sampler).__name__} does not read {min(unread)}=; "
            "leave it out, or choose a sampler that does"
        )


def partition(
    indices: Array,
    keys: Array,
    n_parts: int,
    *,
    device: str | Backend = "auto",
    registry: Registry | None = None,
) -> list[Array]:
    """Return `n_parts` int64 arrays: part `k` has, in their order, the indices whose key is `k`.

    `keys[i]` belongs to `indices[i]`, and is a bool or an integer in `[0, n_parts)`. The parts are
    views of one new array. There may be up to 2**24 of them.
    """
    n_parts = check_integer("n_parts", n_parts, 1, _MAX_PARTS)
    backend = (registry or Registry.default()).backend(device, indices)
    with backend.active():
        indices = backend.to_device(indices)
        # The copy keeps another thread from changing the keys once they have been checked.
        keys = backend.to_device(keys).copy()
        _check_indices_and_keys(backend.xp, indices, keys, n_parts)
        indices = indices.astype(np.int64, copy=False)
        keys = keys.astype(np.int32, copy=False)
        ordered, edges = backend.partition(indices, keys, n_parts)
    return [ordered[start:stop] for start, stop in pairwise(backend.to_host(edges).tolist())]


def _check_indices_and_keys(xp: Any, indices: Array, keys: Array, n_parts: int) -> None:
    if indices.ndim != 1 or keys.shape != indices.shape:
        raise InvalidValueError(
            f"there must be one key for each index, not shapes {keys.shape} and {indices.shape}"
        )
    if not len(indices):  # an empty list becomes an array of floats, which does no harm
        return
    if indices.dtype.kind not in "iu":
        raise InvalidTypeError(f"indices must be integers, not {indices.dtype}")
    if keys.dtype.kind not in "iub":
        raise InvalidTypeError(f"keys must be integers, not {keys.dtype}")
    if int(keys.min()) < 0 or int(keys.max()) >= n_parts:
        position = int(xp.flatnonzero((keys < 0) | (keys >= n_parts))[0])
        raise InvalidValueError(
            f"keys[{position}] is {int(keys[position])}, outside [0, {n_parts})"
        )
    if indices.dtype == xp.uint64 and int(indices.max()) >= 2**63:
        raise InvalidValueError(f"the index {int(indices.max())} does not fit in int64")
