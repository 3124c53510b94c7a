"""The two steps of every row sampler: plan what is global, then select from any block of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend, Stream
from aliquot.backends._base import on_device_of

COLUMNS = ("label", "group", "weight", "grad", "hess")


@dataclass(frozen=True, eq=False)
class Block:
    """The rows `[start, stop)` of a table, with those of their columns that the host has.

    The columns must not change while the block is in use.
    """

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
        with on_device_of(rows):
            breaks = (rows[1:] - rows[:-1] != 1).nonzero()[0]
            ranges = rows[:1].repeat(2 * len(breaks) + 2).reshape(-1, 2)
            ranges[1:, 0], ranges[:-1, 1] = rows[breaks + 1], rows[breaks] + 1
            ranges[-1:, 1] = rows[-1:] + 1
        return ranges


Plan: TypeAlias = Callable[[Block], Sample]
"""Selects from the request's blocks, or from any parts of them. A row's fate must not depend on
where blocks begin, or on their order."""

Exchange: TypeAlias = Callable[[list[NDArray[np.int64]]], list[NDArray[np.int64]]]
"""Takes this worker's arrays, and returns every worker's, in the order of their rows."""


@dataclass(frozen=True)
class Request:
    """What a host asks of a sampler. If it knows `n_rows`, it gives `size` and `rate` both."""

    n_rows: int | None
    size: int | None
    rate: float | None
    seed: int
    step: int
    backend: Backend
    blocks: Sequence[Block]
    """The rows that this worker holds, in order: at least one block, which may be empty."""
    exchange: Exchange = list

    def stream(self, purpose: str) -> Stream:
        """Return this seed's and step's random bits for one purpose, such as a sampler's name."""
        return Stream(self.seed, purpose, self.step)

    def gather(self, describe: Callable[[Block], Array]) -> list[NDArray[np.int64]]:
        """Return the integers that `describe` gives for each block of every worker, on the host."""
        arrays = (self.backend.to_host(self.backend.to_device(describe(b))) for b in self.blocks)
        return self.exchange([array.astype(np.int64, casting="safe") for array in arrays])

    def reduce(self, count: Callable[[Block], Array]) -> NDArray[Any]:
        """Return the sum of what `gather` gives. Being of integers, it is the same in any order."""
        return np.asarray(np.sum(self.gather(count), axis=0))

    def independently(self, purpose: str, chances: Callable[[Block], Array | float]) -> Plan:
        """Return the plan that draws each row on its own, with the probability `chances` gives."""
        backend, xp, stream = self.backend, self.backend.xp, self.stream(purpose)

        def select(block: Block) -> Sample:
            given = backend.to_device(chances(block), xp.float64)
            rows = backend.draw_rows(stream, block.start, block.stop, given)
            drawn = xp.broadcast_to(given, (len(block),))[rows - block.start]
            return Sample(rows, 1 / xp.clip(drawn, 2.0**-32, 1))  # a word has 32 bits

        return select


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


def rate_of(request: Request) -> float:
    """Return the rate, for a sampler that must know it."""
    if request.rate is None:
        raise InvalidValueError("a sample of a table of unknown length needs rate=")
    return request.rate


def shares_before(request: Request, stream: Stream, edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return how many rows of the sample fall before each edge, by systematic rounding.

    Every edge's exact share is rounded down after one random shift. So the quotas between edges
    add up to the sample's size, and each is right on average.
    """
    (n_rows, size), backend = exact_size(request), request.backend
    shift = int(backend.random_integers(stream.fork("shift"), backend.xp.arange(1), n_rows)[0])
    exact = edges if n_rows * (size + 1) < 2**63 else edges.astype(object)
    return ((exact * size + shift) // n_rows).astype(np.int64)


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
