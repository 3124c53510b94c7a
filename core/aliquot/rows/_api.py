"""The calls that take names of samplers and devices, and turn them into objects."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.rows._draw import Rate, draw, is_built_in
from aliquot.rows._function import FromProbabilities
from aliquot.rows._protocol import Block, RowSampler, Sample

_MOST_PARTS = 2**24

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
        hint = f"; for a fraction, pass rate={sampler}" * isinstance(sampler, float)
        raise InvalidTypeError(
            f"sampler must be a name, a RowSampler or a function, not {sampler!r}{hint}"
        )
    return FromProbabilities(sampler)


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
    chosen = as_sampler(sampler, registry)
    offered = {"label": label, "group": group, "weight": weight, "grad": grad, "hess": hess}
    given = {name: column for name, column in offered.items() if column is not None}
    arrays = (column for column in given.values() if hasattr(column, "__dlpack_device__"))
    backend = (registry or Registry.default()).backend(device, next(arrays, ()))
    columns = {name: _column(backend, name, column, n_rows) for name, column in given.items()}
    read = {*chosen.needs, *["hess"] * ("grad" in chosen.needs)}
    if is_built_in(chosen) and not isinstance(chosen, FromProbabilities) and given.keys() - read:
        raise InvalidValueError(
            f"the sampler {type(chosen).__name__} does not read {min(given.keys() - read)}=; "
            "leave it out, or choose a sampler that does"
        )
    block = Block(0, n_rows, **columns)
    return draw(chosen, block, backend, size=size, rate=rate, seed=seed, step=step)


def _column(backend: Backend, name: str, given: Any, n_rows: int) -> Array:
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise InvalidValueError(f"the {name} of row {np.argwhere(given.mask)[0, 0]} is missing")
    column = backend.to_device(given)
    is_converted = isinstance(given, list | tuple) and column.dtype.kind == "f"
    if name in ("label", "group") and is_converted and (abs(column) >= 2**53).any():
        column = np.array(given, object)  # NumPy has made floats of long integers
    is_text = isinstance(given, list | tuple) and column.dtype.kind == "U"
    if is_text and any(value != value for value in given):
        column = np.array(given, object)  # NumPy has made text of NaN
    if column.shape[:1] != (n_rows,):
        raise InvalidValueError(f"{name} has shape {column.shape}, but n_rows is {n_rows:,}")
    return column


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
    n_parts = check_integer("n_parts", n_parts, 1, _MOST_PARTS)
    backend = (registry or Registry.default()).backend(device, indices)
    with backend.active():
        # The keys are copied, so that what is checked and counted is what is moved by.
        given = _indices_and_keys(
            backend, backend.to_device(indices), backend.to_device(keys).copy(), n_parts
        )
        moved, edges = backend.partition(*given, n_parts)
    return [moved[low:high] for low, high in pairwise(backend.to_host(edges).tolist())]


def _indices_and_keys(
    backend: Backend, indices: Array, keys: Array, n_parts: int
) -> tuple[Array, Array]:
    xp = backend.xp
    if indices.ndim != 1 or keys.shape != indices.shape:
        raise InvalidValueError(
            f"there must be one key for each index, not shapes {keys.shape} and {indices.shape}"
        )
    for name, values, kinds in ("indices", indices, "iu"), ("keys", keys, "iub"):
        if len(values) and values.dtype.kind not in kinds:
            raise InvalidTypeError(f"{name} must be integers, not {values.dtype}")
    if len(keys) and not 0 <= int(keys.min()) <= int(keys.max()) < n_parts:
        at = int(xp.flatnonzero((keys < 0) | (keys >= n_parts))[0])
        raise InvalidValueError(f"keys[{at}] is {int(keys[at])}, outside [0, {n_parts})")
    if indices.dtype == xp.uint64 and len(indices) and int(indices.max()) >= 2**63:
        raise InvalidValueError(f"the index {int(indices.max())} does not fit in int64")
    return indices.astype(xp.int64, copy=False), keys.astype(xp.int32, copy=False)
