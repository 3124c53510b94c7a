"""Running a sampler on one block: checking the request, planning it, and checking the result."""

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
from aliquot.rows._built_in import is_built_in
from aliquot.rows._protocol import Block, Exchange, Request, RowSampler, Sample

Rate: TypeAlias = float | Mapping[Any, float]
"""A fraction of the rows, or for the sampler `balanced` a fraction of each class."""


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
    """Check a request, plan it, and select from `block`. This is `aliquot.sample` for plugins.

    A caller that passes the same block at each step spares the sampler from reading its columns
    again. Where workers share a table of `n_rows`, each calls this with its own block.
    """
    if n_rows is None:
        n_rows = block.stop
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    step = check_integer("step", step, 0, 2**64 - 1)
    if isinstance(rate, Mapping) and sampler == Balanced():
        sampler = Balanced(rates=rate)
        rate = None
    size, rate = _size_and_rate(n_rows, size, rate)
    _check_needs(sampler, {"n_rows": n_rows, "rate": rate, **vars(block)})
    with backend.active():
        request = Request(n_rows, size, rate, seed, step, backend, [block], exchange)
        select = sampler.plan(request)
        sample = select(block)
        # Hosts index memory with these rows, so another author's sampler is not taken on trust.
        if not is_built_in(sampler) and not _is_well_formed(sample, block):
            raise PluginError(
                f"the sampler {type(sampler).__name__} must give a Sample of int64 indices that "
                f"ascend without repeats inside [{block.start}, {block.stop}), with a finite "
                "weight for each"
            )
    return sample


def _size_and_rate(n_rows: int, size: Any, rate: Any) -> tuple[int | None, float | None]:
    """Return the sample's size and its rate, from whichever of the two the caller gave."""
    if size is None and rate is None:
        return None, None
    if size is not None and rate is not None:
        raise InvalidValueError("give size or rate, not both")
    if size is None:
        rate = check_rate("rate", rate)
        return round(Fraction(rate) * n_rows), rate
    if isinstance(size, float) and 0 < size < 1:
        raise InvalidTypeError(f"size is a count of rows; for a fraction, pass rate={size}")
    size = check_integer("size", size, 0, n_rows)
    return size, size / max(n_rows, 1)


def _check_needs(sampler: RowSampler, supplied: Mapping[str, Any]) -> None:
    for need in sampler.needs:
        if supplied.get(need) is None:
            argument = "a size or rate" if need == "rate" else need
            raise InvalidValueError(f"the sampler {type(sampler).__name__} needs {argument}=")


def _is_well_formed(sample: Sample, block: Block) -> bool:
    """Return whether a plan's result, which may be any object, is a valid sample of `block`."""
    rows: Array = getattr(sample, "indices", None)
    if getattr(rows, "dtype", None) != "int64" or rows.ndim != 1:
        return False
    if getattr(sample.weights, "shape", None) != rows.shape:
        return False
    if not (rows[1:] > rows[:-1]).all():
        return False
    if rows.size and (rows[0] < block.start or rows[-1] >= block.stop):
        return False
    return bool(((sample.weights >= 0) & (sample.weights < np.inf)).all())
