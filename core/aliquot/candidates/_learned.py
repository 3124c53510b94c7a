"""The candidate sampler that learns its weights from the ids it sees, and its stored form."""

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
from aliquot.candidates._distribution import MAX_WEIGHTED_IDS, Distribution
from aliquot.candidates._sampler import CandidateSamplerBase

_FORMAT = "aliquot_learned_unigram"
_VERSION = 1
_MAX_TOTAL_WEIGHT = 2**53  # up to here, float64 adds whole numbers exactly, and so in any order


class LearnedUnigram(CandidateSamplerBase):
    """Draws each of up to 2**30 ids in proportion to 1 plus the times that `update` has seen it.

    An update and a draw each cost `log(range_max)` for an id. Threads may do both at once: a draw
    sees an update whole or not at all. The weights stay on `device`, by default the CPU.
    """

    __module__ = "aliquot.candidates"

    _PRIVATE_ATTRIBUTES = (
        *CandidateSamplerBase._PRIVATE_ATTRIBUTES,
        "_backend",
        "_sums",
        "_total_weight",
    )
    _PICKLED_FIELDS = (*CandidateSamplerBase._PICKLED_FIELDS, "observed")

    def __init__(
        self,
        range_max: int,
        seed: int = 0,
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        range_max = check_integer("range_max", range_max, 1, MAX_WEIGHTED_IDS)
        super().__init__(range_max, seed, device, registry)

    def _open(self, device: str | Backend, registry: Registry | None) -> None:
        super()._open(device, registry)
        self._backend = self._default_library.backend
        self._total_weight = self.range_max  # every id starts with a weight of 1
        xp = self._backend.xp
        with self._backend.active():
            self._sums = _sum_tree.build(xp, xp.ones(self.range_max))

    def update(self, ids: Any, times: Any = None) -> None:
        """Observe each of `ids` once, or as often as `times` says. An error changes nothing."""
        backend = self._backend
        with backend.active():
            ids = self._checked_ids(ids, "ids", backend)
            if times is None:
                amounts = backend.xp.ones(ids.shape)
            else:
                amounts = self._checked_times(times, ids.shape)
            with self._lock:
                self._add_weights(ids.reshape(-1), amounts.reshape(-1))

    def merge(self, other: "LearnedUnigram") -> None:
        """Add the observations of another sampler of the same range. The initial 1s count once."""
        if not isinstance(other, LearnedUnigram):
            raise InvalidTypeError(f"only a LearnedUnigram can be merged, not {type(other)}")
        if other.range_max != self.range_max:
            raise InvalidValueError(f"cannot merge {other.range_max:,} ids into {self.range_max:,}")
        ids, counts = other._observations()
        self.update(ids, counts)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the observations, the seed and the step, whole or not at all, as an `.npz`."""
        with self._lock:
            ids, counts = self._observations()
            step = self.step
        arrays: dict[str, Any] = {
            _FORMAT: np.uint64(_VERSION),
            "range_max": np.uint64(self.range_max),
            "seed": np.uint64(self.seed),
            "step": np.uint64(step),
            "ids": ids,
            "counts": counts,
        }
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> Self:
        """Return the sampler that `save` wrote, to go on where it was. Loading runs no code."""
        with stored_arrays(path, "a LearnedUnigram", _FORMAT, _VERSION) as stored:
            range_max = stored["range_max"].item()
            sampler = cls(range_max, stored["seed"].item(), device=device, registry=registry)
            sampler.update(stored["ids"], stored["counts"])
            sampler.step = stored["step"].item()
        return sampler

    def _checked_times(self, times: Any, shape: tuple[int, ...]) -> Array:
        """Return the argument `times` as float64 on the device, if it has a count for each id."""
        counts = self._backend.to_device(self._library_of(times).import_array(times, "times"))
        are_counts = not counts.size or (counts.dtype.kind in "iu" and int(counts.min()) >= 0)
        if counts.shape != shape or not are_counts:
            raise InvalidValueError("times must be a whole number, not negative, for each id")
        return counts.astype(np.float64)

    def _add_weights(self, ids: Array, amounts: Array) -> None:
        """Add all the amounts to their ids' weights, or else none. The caller holds the lock."""
        total_weight = self._total_weight + int(amounts.sum())
        if total_weight >= _MAX_TOTAL_WEIGHT:
            raise InvalidValueError("a LearnedUnigram holds under 2**53 observations")
        weights = _sum_tree.leaves(self._sums)
        weights_before = weights[ids]
        try:
            self._distribution(self._backend).add_weights(ids, amounts)
            self._total_weight = total_weight
        except BaseException:  # such as Ctrl-C, which may leave the tree half updated
            weights[ids] = weights_before
            self._sums[:] = _sum_tree.build(self._backend.xp, weights)
            raise

    def _observations(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the ids that have been observed, and how often, in main memory."""
        backend = self._backend
        weights = _sum_tree.leaves(self._sums)
        with backend.active(), self._lock:
            ids = backend.xp.flatnonzero(weights > 1)
            counts = backend.to_host(weights[ids]).astype(np.int64) - 1
            return backend.to_host(ids), counts

    def _distribution_on(self, backend: Backend) -> Distribution:
        sums = self._sums
        table = IdTable("tree", self.range_max, sums)
        return Distribution(backend, table, self.range_max, lambda: sums)

    def _backend_for(self, library: ArrayLibrary) -> Backend:
        return self._backend

    def _hold_weights(self) -> AbstractContextManager[Any]:
        return self._lock

    def _get_fields(self) -> dict[str, Any]:
        fields = super()._get_fields()
        fields["observed"] = self._observations()
        return fields

    def _set_fields(self, fields: dict[str, Any]) -> None:
        super()._set_fields(fields)
        ids, counts = fields["observed"]
        self.update(ids, counts)
