"""Checking a request, and having a sampler plan it and select from one block."""

from collections.abc import Mapping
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
from aliquot.backends import Array, Backend
from aliquot.rows._balanced import Balanced
from aliquot.rows._protocol import Block, Exchange, Request, RowSampler, Sample

Rate: TypeAlias = float | Mapping[Any, float]
"""A share of the rows, or for `balanced` a share of each class."""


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
        if not is_built_in(sampler):
            _check_outsider(sampler, drawn, block)
    return drawn


def is_built_in(sampler: RowSampler) -> bool:
    return type(sampler).__module__.startswith(f"{__package__}.")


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
