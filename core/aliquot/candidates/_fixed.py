"""The sampler of given weights."""

import functools
import math
import os
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Backend, IdTable
from aliquot.candidates import _sum_tree
from aliquot.candidates._alias import alias_entries
from aliquot.candidates._distribution import MOST_WEIGHTS, Distribution
from aliquot.candidates._sampler import CandidateSamplerBase
from aliquot.candidates._series import relative_powers
from aliquot.sources import Files


class FixedUnigram(CandidateSamplerBase):
    """Each id in proportion to `weight**distortion`, in constant time. A weight of 0 stays 0.

    Args:
        weights: One for each id: finite, not negative, and up to 2**30 of them. Results are of
            their kind, when a call has no array of its own.
        distortion: 1 keeps the weights, 0 makes them even, and word2vec takes 0.75.
        num_reserved_ids: So many ids of weight 0 come first.
        num_shards, shard: Hold only the ids with `id % num_shards == shard`, renumbered from 0.
    """

    def __init__(
        self,
        weights: Any,
        distortion: float = 1.0,
        num_reserved_ids: int = 0,
        num_shards: int = 1,
        shard: int = 0,
        seed: int = 0,
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        if not (isinstance(distortion, Real) and math.isfinite(distortion)):
            raise InvalidValueError(f"distortion must be a finite number, not {distortion!r}")
        reserved = check_integer("num_reserved_ids", num_reserved_ids, 0, MOST_WEIGHTS)
        shard = check_integer("shard", shard, 0, check_integer("num_shards", num_shards, 1) - 1)
        super().__init__(0, seed, device, registry)
        library = self._library_of(weights)
        given = _checked(library.backend.to_host(library.take(weights, "weights")))
        size = len(range(shard, reserved + len(given), num_shards))
        check_integer("the number of ids, with those that are reserved,", size, 0, MOST_WEIGHTS)
        own = given[(shard - reserved) % num_shards :: num_shards]
        held = np.append(np.zeros(size - len(own)), own)
        if not held.any():
            whose = f"shard {shard} has no id" if num_shards > 1 else "there is no id"
            raise InvalidValueError(f"{whose} with a weight above 0")
        powers, self._range_max = relative_powers(held, float(distortion)), len(held)
        self._probabilities: NDArray[np.float64] = powers / powers.sum()
        self._entries: NDArray[np.int64] = alias_entries(self._probabilities)
        self._default_library = self._default_library if library.namespace is np else library

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        distortion: float = 1.0,
        *,
        delimiter: str | None = None,
        skip_rows: int = 0,
        skip_footer: int | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8",
        **options: Any,
    ) -> Self:
        """Read a vocabulary: an id to a line, with its weight as the last field.

        Empty lines are skipped. Fields are separated by commas, unless most lines end in a tab, a
        semicolon or a space and then a number. The options from `delimiter` to `encoding` are
        those of `sources.Files`, and the others the constructor's.
        """
        from aliquot.sources._csv._vocabulary import read_weights  # which imports pyarrow

        marks = Files(path, delimiter=delimiter, decimal=decimal, encoding=encoding)
        file = replace(marks, skip_rows=skip_rows, skip_footer=skip_footer)
        return cls(read_weights(file), distortion, **options)

    def _distribution_on(self, backend: Backend) -> Distribution:
        chances = backend.to_device(self._probabilities)
        table = IdTable("alias", self.range_max, backend.to_device(self._entries))
        tree = functools.cache(lambda: _sum_tree.build(backend.xp, chances))
        support = int(np.count_nonzero(self._probabilities))
        return Distribution(backend, table, support, tree, chances)


def _checked(weights: NDArray[Any]) -> NDArray[np.float64]:
    if weights.dtype.kind not in "fiub" or weights.ndim != 1:
        raise InvalidTypeError(
            f"weights must be a list of numbers, not {weights.dtype} of shape {weights.shape}; "
            "for a file, call FixedUnigram.from_file"
        )
    check_integer("the number of weights", len(weights), 1, MOST_WEIGHTS)
    if len(bad := np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))):
        raise InvalidValueError(
            f"weight {bad[0]} is {weights[bad[0]]}; it must be finite and not negative"
        )
    return weights.astype(np.float64)
