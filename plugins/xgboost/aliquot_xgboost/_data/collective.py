"""The workers that train one booster together, through `xgboost.collective`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xgboost import collective


@dataclass(frozen=True)
class Collective:
    """This worker's view of all the workers. Outside distributed training there is just one.

    Every worker must make the same calls in the same order, even one that has no rows.
    """

    rank: int
    size: int

    @classmethod
    def current(cls) -> "Collective":
        return cls(collective.get_rank(), collective.get_world_size())

    @classmethod
    def alone(cls) -> "Collective":
        """Return a collective of this worker only, whose calls wait for nobody."""
        return cls(rank=0, size=1)

    def allreduce(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of every worker's array."""
        if self.size == 1 or not values.size:
            return values
        return collective.allreduce(values, collective.Op.SUM).reshape(values.shape)

    def offset(self, count: int) -> tuple[int, int]:
        """Return where this worker's `count` items start among everyone's, and their total."""
        counts = np.zeros(self.size, np.int64)
        counts[self.rank] = count
        counts = self.allreduce(counts)
        return int(counts[: self.rank].sum()), int(counts.sum())

    def exchange(self, arrays: list[NDArray[np.int64]]) -> list[NDArray[np.int64]]:
        """Return every worker's one array, in order of rank. They have the same number of axes."""
        if self.size == 1:
            return arrays
        # Each worker fills its own part of an array of zeros, so that the sum has all the parts.
        (own,) = arrays
        shapes = np.zeros((self.size, own.ndim), np.int64)
        shapes[self.rank] = own.shape
        shapes = self.allreduce(shapes)
        edges = np.append(0, np.cumsum(shapes.prod(axis=1)))
        joined = np.zeros(edges[-1], np.int64)
        joined[edges[self.rank] : edges[self.rank + 1]] = own.reshape(-1)
        parts = np.split(self.allreduce(joined), edges[1:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def allgather(self, value: Any) -> list[Any]:
        """Return every worker's value, which may be anything. It is slow, and for setting up."""
        if self.size == 1:
            return [value]
        return [collective.broadcast([value], root)[0] for root in range(self.size)]

    def first(self, value: Any) -> Any:
        """Return the first of the workers' values that is not `None`, if there is one."""
        return next((each for each in self.allgather(value) if each is not None), None)

    def merge_sketches(self, own: Any) -> Any:
        """Return every worker's quantile sketch, merged in order of rank."""
        merged, *others = self.allgather(own)
        for other in others:
            merged.merge(other)
        return merged
