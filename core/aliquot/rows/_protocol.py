"""The protocol of a row sampler: plan once for the whole table, then select from any block of rows.

A `RowSampler` turns a `Request` into a `Plan`, and the plan turns each `Block` into a `Sample`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend, Stream
from aliquot.backends._base import on_device_of

COLUMNS = ("label", "group", "weight", "grad", "hess")

_LEAST_PROBABILITY = 2.0**-32  # a row's random word has 32 bits, so no draw is rarer than this


@dataclass(frozen=True, eq=False)
class Block:
    """The rows `[start, stop)` of a table, with those of their columns that the caller has.

    Rows are numbered through the whole table, so `label[0]` belongs to row `start`. Each column is
    an array on the backend's device, or `None`. It must not change while the block is in use.

    Attributes:
        label: Each row's class or measured target.
        group: The id of each row's group, such as a query or a customer.
        weight: Each row's importance, which is not negative.
        grad: The gradient of the loss: `(rows,)`, or `(rows, targets)`.
        hess: The hessian of the loss, in the shape of `grad`.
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
        columns = {}
        for name in COLUMNS:
            column = getattr(self, name)
            if column is not None:
                columns[name] = column[rows]
        return replace(self, start=start, stop=stop, **columns)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a sampler chose. The arrays are on its device, and may be read-only."""

    indices: Array
    """The rows' numbers in the whole table: int64, ascending, with no repeats."""
    weights: Array
    """One over each row's inclusion probability, so that weighted sums are unbiased: float64."""

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def ranges(self) -> Array:
        """The same rows as `(start, stop)` pairs, as few as can be: int64 `(n, 2)`."""
        rows = self.indices
        with on_device_of(rows):
            before_gaps = (rows[1:] - rows[:-1] != 1).nonzero()[0]
            n_ranges = len(before_gaps) + 1
            # Repeating the first row allocates on its device, and gives no range if there is none.
            ranges = rows[:1].repeat(2 * n_ranges).reshape(-1, 2)
            ranges[1:, 0] = rows[before_gaps + 1]
            ranges[:-1, 1] = rows[before_gaps] + 1
            ranges[-1:, 1] = rows[-1:] + 1
        return ranges


Plan: TypeAlias = Callable[[Block], Sample]
"""A function that selects rows from any of the request's blocks, or from any part of one. Whether a
row is selected must not depend on where blocks begin, or on their order."""

Exchange: TypeAlias = Callable[[list[NDArray[np.int64]]], list[NDArray[np.int64]]]
"""An allgather: a function that takes this worker's arrays, and returns every worker's, in the
order of the workers' rows. For a single worker, it is `list`."""


@dataclass(frozen=True)
class Request:
    """What a caller asks of a sampler, with the tools to plan it.

    A caller that knows `n_rows` gives both `size` and `rate`, or neither.

    Attributes:
        n_rows: The number of rows in the whole table, over all workers, if it is known.
        size: The number of rows wanted from the whole table.
        rate: The fraction of the rows wanted, from 0 to 1.
        seed: The user's seed. Use it only through `stream`.
        step: The boosting round or the epoch. Each step has an independent sample.
        backend: The device to work on. Its `xp` is NumPy, or CuPy on a GPU.
        blocks: The rows that this worker holds, in order: at least one block, which may be empty.
        exchange: How workers share arrays. Use it through `gather` and `reduce`.
    """

    n_rows: int | None
    size: int | None
    rate: float | None
    seed: int
    step: int
    backend: Backend
    blocks: Sequence[Block]
    exchange: Exchange = list

    def stream(self, purpose: str) -> Stream:
        """Return this seed's and step's random bits for one purpose, such as a sampler's name.

        A stream has no state. `Backend.draw_rows` and `Backend.random_integers` read it by
        position, so a row gets the same bits in any block and on any worker.
        """
        return Stream(self.seed, purpose, self.step)

    def gather(self, describe: Callable[[Block], Array]) -> list[NDArray[np.int64]]:
        """Return the integers that `describe` gives for each block of every worker, in NumPy.

        Workers wait for each other here. So call it only in `RowSampler.plan`, and equally often
        on every worker, even one with no rows.
        """
        arrays = []
        for block in self.blocks:
            on_device = self.backend.to_device(describe(block))
            arrays.append(self.backend.to_host(on_device).astype(np.int64, casting="safe"))
        return self.exchange(arrays)

    def reduce(self, count: Callable[[Block], Array]) -> NDArray[Any]:
        """Return the sum of the integers that `count` gives for each block of every worker.

        The rules of `gather` apply. A sum of integers is the same in any order.
        """
        return np.asarray(np.sum(self.gather(count), axis=0))

    def independently(self, purpose: str, chances: Callable[[Block], Array | float]) -> Plan:
        """Return the plan that draws each row on its own, and works out the rows' weights.

        Args:
            purpose: The name of the random stream, which is usually the sampler's name.
            chances: A function that gives a probability for each row of a block, or one for all of
                them. A row whose probability is 1 or more is always drawn.
        """
        backend = self.backend
        xp = backend.xp
        stream = self.stream(purpose)

        def select(block: Block) -> Sample:
            probabilities = backend.to_device(chances(block), xp.float64)
            rows = backend.draw_rows(stream, block.start, block.stop, probabilities)
            drawn_probabilities = xp.broadcast_to(probabilities, (len(block),))[rows - block.start]
            return Sample(rows, 1 / xp.clip(drawn_probabilities, _LEAST_PROBABILITY, 1))

        return select


class RowSampler(ABC):
    """The base class of row samplers. A sampler holds its options, and no other state.

    A subclass lists what it `needs`, and implements `plan`. This one draws the rows whose label is
    not 0 at `boost` times the rate of the others:

        >>> from dataclasses import dataclass
        >>> import aliquot
        >>> from aliquot.rows import RowSampler
        >>> @dataclass(frozen=True)
        ... class FavourLabelled(RowSampler):
        ...     boost: float = 2.0
        ...     needs = ("n_rows", "rate", "label")
        ...
        ...     def plan(self, request):
        ...         xp = request.backend.xp
        ...         # Count over the whole table, of which this worker may hold only a part.
        ...         (n_labelled,) = request.reduce(lambda block: [int((block.label != 0).sum())])
        ...         total = request.n_rows + (self.boost - 1) * n_labelled
        ...         base = request.size / max(total, 1)
        ...
        ...         def probabilities(block):
        ...             return xp.where(block.label != 0, self.boost * base, base)
        ...
        ...         return request.independently("favour_labelled", probabilities)
        >>> sample = aliquot.sample(900, 300, FavourLabelled(), label=[1, 0] * 450)
        >>> sorted(set(sample.weights.tolist()))
        [2.25, 4.5]

    A plan that does not draw rows independently builds each block's `Sample` itself. It takes its
    random bits from `Request.stream`, never from a generator, so that threads, blocks, workers and
    devices make no difference.

    `aliquot.testing.check_row_sampler` tests a sampler against these rules. To let users choose it
    by name, return it from a plugin's `aliquot_row_samplers` hook.
    """

    needs: Collection[str] = ()
    """What the caller must supply: `"n_rows"`, `"rate"`, or the name of a column of `Block`.

    A size meets the need for `"rate"`. With `"grad"` comes `hess`, if the caller has it."""

    @abstractmethod
    def plan(self, request: Request) -> Plan:
        """Work out all that depends on the whole table, and return the function that selects rows.

        This is called once for each sample on every worker, and all must reach the same plan. It
        must cope with a table of no rows, and with rates of 0 and 1.
        """


def with_optional_columns(needs: Collection[str]) -> set[str]:
    """Return a sampler's `needs`, and the columns that it also reads if the caller has them."""
    names = set(needs)
    if "grad" in names:
        names.add("hess")
    return names
