"""Drawing one sample from a table that is all at hand."""

from collections.abc import Callable
from fractions import Fraction
from numbers import Real
from typing import Any, TypeAlias

from aliquot._errors import InvalidTypeError, InvalidValueError, PluginError, check_integer
from aliquot._registry import Registry
from aliquot.backends import Array, Backend
from aliquot.rows._function import FromProbabilities
from aliquot.rows._protocol import Block, Request, RowSampler, Sample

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
        raise InvalidTypeError(
            f"sampler must be a name, a RowSampler or a function, not {sampler!r}"
        )
    return FromProbabilities(sampler)


def sample(
    n_rows: int,
    size: int | None = None,
    sampler: SamplerLike = "uniform",
    seed: int = 0,
    step: int = 0,
    *,
    rate: float | None = None,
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
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    step = check_integer("step", step, 0, 2**64 - 1)
    size, rate = _size_and_rate(n_rows, size, rate)
    chosen = as_sampler(sampler, registry)
    offered = {"label": label, "group": group, "weight": weight, "grad": grad, "hess": hess}
    given = {name: column for name, column in offered.items() if column is not None}
    for need in chosen.needs:
        if {"n_rows": n_rows, "rate": rate, **given}.get(need) is None:
            wanted = "a size or rate" if need == "rate" else need
            raise InvalidValueError(f"the sampler {type(chosen).__name__} needs {wanted}=")

    backend = (registry or Registry.default()).backend(device, next(iter(given.values()), ()))
    columns = {name: backend.to_device(column) for name, column in given.items()}
    for name, column in columns.items():
        if column.shape[:1] != (n_rows,):
            raise InvalidValueError(f"{name} has shape {column.shape}, but n_rows is {n_rows:,}")
    block = Block(0, n_rows, **columns)
    request = Request(n_rows, size, rate, seed, step, backend, reduce=lambda count: count(block))
    drawn = chosen.plan(request)(block)
    if not type(chosen).__module__.startswith(f"{__package__}."):
        _check_outsider(chosen, drawn, n_rows)
    return drawn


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
    if isinstance(rate, bool) or not isinstance(rate, Real):
        raise InvalidTypeError(f"rate must be a number, not {rate!r}")
    if not 0 <= float(rate) <= 1:
        raise InvalidValueError(f"rate must lie between 0 and 1, not {rate}")
    return round(Fraction(float(rate)) * n_rows), float(rate)


def _check_outsider(sampler: RowSampler, drawn: Sample, n_rows: int) -> None:
    """Hosts index memory with these rows, so another author's sampler is not taken on trust."""
    rows: Array = getattr(drawn, "indices", None)
    if not (
        getattr(rows, "dtype", None) == "int64"
        and rows.shape == getattr(drawn.weights, "shape", None) == (rows.size,)
        and (rows[1:] > rows[:-1]).all()
        and (rows.size == 0 or (rows[0] >= 0 and rows[-1] < n_rows))
    ):
        raise PluginError(
            f"the sampler {type(sampler).__name__} must give a Sample of int64 indices that "
            f"ascend without repeats inside [0, {n_rows}), with a weight for each"
        )
