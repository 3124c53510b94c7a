"""The candidate sampler whose weights are given once, and drawn from an alias table."""

import functools
import math
import os
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Backend, IdTable
from aliquot.candidates import _sum_tree
from aliquot.candidates._alias import alias_entries
from aliquot.candidates._distribution import MAX_WEIGHTED_IDS, Distribution
from aliquot.candidates._sampler import CandidateSamplerBase
from aliquot.candidates._series import relative_powers
from aliquot.sources import Files


class FixedUnigram(CandidateSamplerBase):
    """Draws each id in proportion to `weight**distortion`, in constant time.

    An id of weight 0 is never drawn, whatever the distortion.

    Args:
        weights: One for each id: finite, not negative, and up to 2**30 of them. A call that is
            given no array answers in the array library, and on the device, of the weights.
        distortion: 1 keeps the weights, 0 makes them even, and word2vec takes 0.75.
        num_reserved_ids: The number of ids of weight 0 that come before those of `weights`.
        num_shards, shard: Hold only the ids with `id % num_shards == shard`, renumbered from 0.
    """

    __module__ = "aliquot.candidates"

    _PRIVATE_ATTRIBUTES = (
        *CandidateSamplerBase._PRIVATE_ATTRIBUTES,
        "_probabilities",
        "_alias_entries",
    )
    _PICKLED_FIELDS = (*CandidateSamplerBase._PICKLED_FIELDS, "probabilities", "alias_entries")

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
        n_reserved = check_integer("num_reserved_ids", num_reserved_ids, 0, MAX_WEIGHTED_IDS)
        num_shards = check_integer("num_shards", num_shards, 1)
        shard = check_integer("shard", shard, 0, num_shards - 1)
        super().__init__(0, seed, device, registry)  # the range is known once the weights are read

        library = self._library_of(weights)
        weights = _checked_weights(
            library.backend.to_host(library.import_array(weights, "weights"))
        )
        weights = _weights_of_shard(weights, n_reserved, num_shards, shard)
        powers = relative_powers(weights, float(distortion))
        self._range_max = len(weights)
        self._probabilities: NDArray[np.float64] = powers / powers.sum()
        self._alias_entries: NDArray[np.int64] = alias_entries(self._probabilities)
        if library.namespace is not np:
            self._default_library = library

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
        those of `sources.Files`. Any others are passed to the constructor.
        """
        from aliquot.sources._csv._vocabulary import read_weights  # pyarrow is slow to import

        file = Files(
            path,
            delimiter=delimiter,
            skip_rows=skip_rows,
            skip_footer=skip_footer,
            decimal=decimal,
            encoding=encoding,
        )
        return cls(read_weights(file), distortion, **options)

    def _distribution_on(self, backend: Backend) -> Distribution:
        probabilities = backend.to_device(self._probabilities)
        table = IdTable("alias", self.range_max, backend.to_device(self._alias_entries))
        tree = functools.cache(lambda: _sum_tree.build(backend.xp, probabilities))
        support = int(np.count_nonzero(self._probabilities))
        return Distribution(backend, table, support, tree, probabilities)

    def _get_fields(self) -> dict[str, Any]:
        fields = super()._get_fields()
        fields["probabilities"] = self._probabilities
        fields["alias_entries"] = self._alias_entries
        return fields

    def _set_fields(self, fields: dict[str, Any]) -> None:
        super()._set_fields(fields)
        self._probabilities = fields["probabilities"]
        self._alias_entries = fields["alias_entries"]


def _checked_weights(weights: NDArray[Any]) -> NDArray[np.float64]:
    """Return the weights as float64, or name the first one that is not valid."""
    if weights.dtype.kind not in "fiub" or weights.ndim != 1:
        raise InvalidTypeError(
            f"weights must be a list of numbers, not {weights.dtype} of shape {weights.shape}; "
            "for a file, call FixedUnigram.from_file"
        )
    check_integer("the number of weights", len(weights), 1, MAX_WEIGHTED_IDS)
    invalid = np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))
    if len(invalid):
        raise InvalidValueError(
            f"weight {invalid[0]} is {weights[invalid[0]]}; it must be finite and not negative"
        )
    return weights.astype(np.float64)


def _weights_of_shard(
    weights: NDArray[np.float64], n_reserved: int, num_shards: int, shard: int
) -> NDArray[np.float64]:
    """Return the weight of each of a shard's ids, where `n_reserved` ids of weight 0 come first."""
    n_ids = len(range(shard, n_reserved + len(weights), num_shards))
    check_integer("the number of ids, with those that are reserved,", n_ids, 0, MAX_WEIGHTED_IDS)
    first = (shard - n_reserved) % num_shards
    unreserved = weights[first::num_shards]
    if not unreserved.any():
        if num_shards > 1:
            raise InvalidValueError(f"shard {shard} has no id with a weight above 0")
        raise InvalidValueError("there is no id with a weight above 0")
    return np.append(np.zeros(n_ids - len(unreserved)), unreserved)
