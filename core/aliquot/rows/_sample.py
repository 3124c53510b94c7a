"""Drawing one sample from a table that is all at hand."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from aliquot._errors import (
    InvalidTypeError,
    InvalidValueError,
    PluginError,
    check_integer,
    check_rate,
)
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.rows._balanced import Balanced
from aliquot.rows._function import FromProbabilities
from aliquot.rows._protocol import Block, Exchange, Request, RowSampler, Sample

SamplerLike: TypeAlias = str | RowSampler | Callable[[Block], Array]
"""A registered name, a `RowSampler`, or a function from a block to its rows' probabilities."""

Rate: TypeAlias = float | Mapping[Any, float]
"""A share of the rows, or for `balanced` a share of each class."""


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
    if _is_ours(chosen) and not isinstance(chosen, FromProbabilities) and given.keys() - read:
        raise InvalidValueError(
            f"the sampler {type(chosen).__name__} does not read {min(given.keys() - read)}=; "
            "leave it out, or choose a sampler that does"
        )
    block = Block(0, n_rows, **columns)
    return draw(chosen, block, backend, size=size, rate=rate, seed=seed, step=step)


def draw(
    sampler: RowSampler,
    block: Block,
    backend: Backend,
    *,
    size: int | None = None,
    rate: Rate | None = None,
    seed: int = 0,
    step: int = 0,
    n_rows: int | None = None,
    exchange: Exchange = list,
) -> Sample:
    """Check a request, plan it and select from `block`: `sample`, for a host.

    A host that samples the same block at each step spares the sampler from reading its columns
    again. Where workers share a table of `n_rows`, each calls this with its own block.
    """
    n_rows = block.stop if n_rows is None else n_rows
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    step = check_integer("step", step, 0, 2**64 - 1)
    if isinstance(rate, Mapping) and sampler == Balanced():
        sampler, rate = Balanced(rate), None
    size, rate = _size_and_rate(n_rows, size, rate)
    for need in sampler.needs:
        if {"n_rows": n_rows, "rate": rate, **vars(block)}.get(need) is None:
            wanted = "a size or rate" if need == "rate" else need
            raise InvalidValueError(f"the sampler {type(sampler).__name__} needs {wanted}=")
    with backend.active():
        request = Request(n_rows, size, rate, seed, step, backend, [block], exchange)
        drawn = sampler.plan(request)(block)
        if not _is_ours(sampler):
            _check_outsider(sampler, drawn, block)
    return drawn


def _is_ours(sampler: RowSampler) -> bool:
    return type(sampler).__module__.startswith(f"{__package__}.")


def _column(backend: Backend, name: str, given: Any, n_rows: int) -> Array:
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise InvalidValueError(f"the {name} of row {np.argwhere(given.mask)[0, 0]} is missing")
    column = backend.to_device(given)
    if column.shape[:1] != (n_rows,):
        raise InvalidValueError(f"{name} has shape {column.shape}, but n_rows is {n_rows:,}")
    return column


def _size_and_rate(n_rows: int, size: Any, rate: Any) -> tuple[int | None, float | None]:
    if rate is None:
        if size is None:
            return None, None
        if isinstance(size, float) and 0 < size < 1:
            raise InvalidTypeError(f"size is a count of rows; for a fraction, pass rate={size}")
        size = check_integer("size", size, 0, n_rows)
        return size, size / max(n_rows, 1)
    if size is not None:
        raise InvalidValueError("give size or rate, not both")
    rate = check_rate("rate", rate)
    return round(Fraction(rate) * n_rows), rate


def _check_outsider(sampler: RowSampler, drawn: Sample, block: Block) -> None:
    """Hosts index memory with these rows, so another author's sampler is not taken on trust."""
    rows: Array = getattr(drawn, "indices", None)
    if not (
        getattr(rows, "dtype", None) == "int64"
        and rows.shape == getattr(drawn.weights, "shape", None) == (rows.size,)
        and (rows[1:] > rows[:-1]).all()
        and (rows.size == 0 or (rows[0] >= block.start and rows[-1] < block.stop))
        and ((drawn.weights >= 0) & (drawn.weights < np.inf)).all()
    ):
        raise PluginError(
            f"the sampler {type(sampler).__name__} must give a Sample of int64 indices that "
            f"ascend without repeats inside [{block.start}, {block.stop}), with a finite "
            "weight for each"
        )
