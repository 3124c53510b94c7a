"""The sampler that learns its weights, and its stored form."""

import os
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._files import atomic_write, stored_arrays
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend, IdTable
from aliquot.candidates import _sum_tree
from aliquot.candidates._arrays import ArrayLibrary
from aliquot.candidates._distribution import MOST_WEIGHTS, Distribution
from aliquot.candidates._sampler import CandidateSamplerBase

_FORMAT = "aliquot_learned_unigram"
_VERSION = 1
_MOST_WEIGHT = 2**53  # up to here, float64 adds whole numbers exactly, and so in any order


class LearnedUnigram(CandidateSamplerBase):
    """Each of up to 2**30 ids in proportion to 1 plus the times that `update` has seen it.

    An update and a draw each cost `log(range_max)` for an id. Threads may do both at once: a draw
    sees an update whole or not at all. The weights stay on `device`, by default the CPU.
    """

    def __init__(
        self,
        range_max: int,
        seed: int = 0,
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        size = check_integer("range_max", range_max, 1, MOST_WEIGHTS)
        super().__init__(size, seed, device, registry)

    def _open(self, device: str | Backend, registry: Registry | None) -> None:
        super()._open(device, registry)
        self._backend, self._total = self._default_library.backend, self.range_max
        with self._backend.active():
            self._sums = _sum_tree.build(self._backend.xp, self._backend.xp.ones(self.range_max))

    def update(self, ids: Any, times: Any = None) -> None:
        """Observe each of `ids` once, or as often as `times` says. On an error, none is."""
        xp, weights = self._backend.xp, _sum_tree.leaves(self._sums)
        with self._backend.active():
            seen = self._ids(ids, "ids", self._backend)
            often = xp.ones(seen.shape) if times is None else self._times(times, seen.shape)
            seen, often = seen.reshape(-1), often.reshape(-1)
            with self._lock:
                if (total := self._total + int(often.sum())) >= _MOST_WEIGHT:
                    raise InvalidValueError("a LearnedUnigram holds under 2**53 observations")
                before = weights[seen]
                try:
                    self._distribution(self._backend).kernels.add_weights(seen, often)
                    self._total = total
                except BaseException:  # such as Ctrl-C
                    weights[seen] = before
                    self._sums[:] = _sum_tree.build(xp, weights)
                    raise

    def merge(self, other: "LearnedUnigram") -> None:
        """Add the observations of another sampler of the same range. The initial 1s count once."""
        if not isinstance(other, LearnedUnigram):
            raise InvalidTypeError(f"only a LearnedUnigram can be merged, not {type(other)}")
        if other.range_max != self.range_max:
            raise InvalidValueError(f"cannot merge {other.range_max:,} ids into {self.range_max:,}")
        self.update(*other._observed())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the observations, the seed and the step, whole or not at all, as an `.npz`."""
        numbers = {_FORMAT: _VERSION, "range_max": self.range_max, "seed": self._seed}
        with self._lock:
            (ids, counts), numbers["step"] = self._observed(), self.step
        arrays: dict[str, Any] = {name: np.uint64(number) for name, number in numbers.items()}
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays, ids=ids, counts=counts)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> Self:
        """Return the sampler that `save` wrote, to go on where it was. Nothing in it is run."""
        with stored_arrays(path, "a LearnedUnigram", _FORMAT, _VERSION) as stored:
            size, seed, step = (stored[name].item() for name in ("range_max", "seed", "step"))
            sampler = cls(size, seed, device=device, registry=registry)
            sampler.update(stored["ids"], stored["counts"])
            sampler.step = step
        return sampler

    def _times(self, given: Any, shape: tuple[int, ...]) -> Array:
        counts = self._backend.to_device(self._library_of(given).take(given, "times"))
        whole = counts.dtype.kind in "iu" and counts.size and int(counts.min()) >= 0
        if counts.shape != shape or (counts.size and not whole):
            raise InvalidValueError("times must be a whole number, not negative, for each id")
        return counts.astype(np.float64)

    def _observed(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the ids that have been seen, and how often, on the host."""
        backend, weights = self._backend, _sum_tree.leaves(self._sums)
        with backend.active(), self._lock:
            ids = backend.xp.flatnonzero(weights > 1)
            return backend.to_host(ids), backend.to_host(weights[ids]).astype(np.int64) - 1

    def _distribution_on(self, backend: Backend) -> Distribution:
        sums, size = self._sums, self.range_max
        return Distribution(backend, IdTable("tree", size, sums), size, lambda: sums)

    def _backend_for(self, library: ArrayLibrary) -> Backend:
        return self._backend

    def _unchanging(self) -> AbstractContextManager[Any]:
        return self._lock

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"observed": self._observed()}
        return {name: state[name] for name in state.keys() - {"_backend", "_sums", "_total"}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        observed = state.pop("observed")
        super().__setstate__(state)
        self.update(*observed)
