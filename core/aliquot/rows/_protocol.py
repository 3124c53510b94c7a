"""The two steps of every row sampler: plan what is global, then select from any block of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend, Stream

COLUMNS = ("label", "group", "weight", "grad", "hess")


@dataclass(frozen=True, eq=False)
class Block:
    """The rows `[start, stop)` of a table, with those of their columns that the host has."""

    start: int
    stop: int
    label: Array = None
    group: Array = None
    weight: Array = None
    grad: Array = None
    hess: Array = None

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int) -> "Block":
        """Return the rows `[start, stop)`, which are numbered through the table, as a block."""
        rows = slice(start - self.start, stop - self.start)
        held = {name: getattr(self, name) for name in COLUMNS}
        columns = {name: column[rows] for name, column in held.items() if column is not None}
        return replace(self, start=start, stop=stop, **columns)


@dataclass(frozen=True, eq=False)
class Sample:
    """Chosen rows. Its arrays are on the backend's device, and may be read-only."""

    indices: Array
    """Row numbers: int64, ascending, with no repeats."""
    weights: Array
    """One over each row's inclusion probability, so that weighted sums are unbiased: float64."""

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def ranges(self) -> Array:
        """The same rows as `(start, stop)` pairs, as few as can be: int64 `(n, 2)`."""
        rows = self.indices
        breaks = (rows[1:] - rows[:-1] != 1).nonzero()[0]
        ranges = rows[:1].repeat(2 * len(breaks) + 2).reshape(-1, 2)
        ranges[1:, 0], ranges[:-1, 1] = rows[breaks + 1], rows[breaks] + 1
        ranges[-1:, 1] = rows[-1:] + 1
        return ranges


@dataclass(frozen=True)
class Request:
    """What a host asks of a sampler. If it knows `n_rows`, it gives `size` and `rate` both."""

    n_rows: int | None
    size: int | None
    rate: float | None
    seed: int
    step: int
    backend: Backend
    reduce: Callable[[Callable[[Block], Array]], Array]
    """`reduce(count)` calls `count` on every block of every worker, and sums the integer arrays."""

    def stream(self, purpose: str) -> Stream:
        """Return this seed's and step's random bits for one purpose, such as a sampler's name."""
        return Stream(self.seed, purpose, self.step)


Plan: TypeAlias = Callable[[Block], Sample]
"""Selects from a block. A row's fate must not depend on where blocks begin, or on their order."""


class RowSampler(ABC):
    """Base class of row samplers. A sampler holds its options, and no state."""

    needs: Collection[str] = ()
    """What a host must supply: `"n_rows"`, `"rate"`, or the name of a column of `Block`."""

    @abstractmethod
    def plan(self, request: Request) -> Plan:
        """Settle all that depends on the whole table. Every worker must reach the same plan."""


def exact_size(request: Request) -> tuple[int, int]:
    """Return the row count and the sample's size, for a sampler that must know both."""
    if request.n_rows is None or request.size is None:
        raise InvalidValueError("a sample of exact size needs the row count, and a size or a rate")
    return request.n_rows, request.size


def equally_likely(backend: Backend, indices: Array, weight: float) -> Sample:
    """Return a sample whose rows share one weight, which is stored once."""
    return Sample(indices, backend.xp.broadcast_to(backend.to_device(weight), indices.shape))


def fixed_plan(request: Request, indices: Array) -> Plan:
    """Return the plan that deals out `indices`: ascending rows, which were equally likely."""
    n_rows, size = exact_size(request)
    backend = request.backend

    def select(block: Block) -> Sample:
        edges = backend.xp.searchsorted(indices, backend.to_device([block.start, block.stop]))
        low, high = backend.to_host(edges)
        return equally_likely(backend, indices[low:high], n_rows / max(size, 1))

    return select
