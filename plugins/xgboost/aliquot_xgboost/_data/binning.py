"""Binning a source for aliquot's grower: one pass finds the cuts, and another encodes the rows."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._trees import (
    CAN_PAGE,
    BinnedMatrix,
    Cuts,
    Encoder,
    Shard,
    Values,
    find_cuts,
    survey_dense,
    survey_sparse,
)
from aliquot.sources import Source
from aliquot_xgboost._data.features import Features, check_finite
from aliquot_xgboost._data.inputs import ReadOptions
from aliquot_xgboost._data.small_tables import cuts_if_small
from aliquot_xgboost._data.table import SPARSE_DENSITY

# The memory limit is divided by each of these.
_HELD_DIVISOR = 8  # values up to that size are held, so that one read serves both passes
_UNPAGED_DIVISOR = 2  # bins beyond that size are paged, if the user has set the limit
_PAGE_DIVISOR = 4  # a page has that size, and so have the histograms

# Bytes for each value: as it is read, and at most or as a rule once it is binned.
_DENSE_VALUE_BYTES = 4
_SPARSE_VALUE_BYTES = 8
_DENSE_BIN_BYTES = 2
_SPARSE_BIN_BYTES = 10


@dataclass(eq=False)
class Binner:
    """Finds the cuts of a source's features, and encodes them as dense, sparse or paged bins."""

    source: Source
    features: Features
    shard: Shard
    options: ReadOptions
    is_in_memory: bool
    """Whether the source's batches stay as they are, so that they can be held without a copy."""
    whole: Binner | None = None
    """For a fold, the binner of all the rows."""
    _held: list[Values] | None = None
    """The batches that `find_cuts` has read, if they are small enough to keep for `encode`."""

    @cached_property
    def n_sparse_values(self) -> int | None:
        """The number of values that all the workers store, or `None` if the bins are dense.

        A fold has the number of all the rows.
        """
        if self.whole is not None:
            return self.whole.n_sparse_values
        if self.source.schema is not None:
            return None
        n_stored = 0
        has_dense_batch = False
        for batch in self.source.read(self.options.limit):
            if not hasattr(batch, "nnz"):
                has_dense_batch = True
                break
            n_stored += batch.nnz
        n_stored, n_dense_workers = self.shard.allreduce([n_stored, int(has_dense_batch)])
        n_cells = self.shard.n_all_rows * len(self.source.names)
        if n_dense_workers or n_stored >= SPARSE_DENSITY * n_cells:
            return None
        return int(n_stored)

    @property
    def is_sparse(self) -> bool:
        return self.n_sparse_values is not None

    @property
    def page_bytes(self) -> int | None:
        """The size of a page, or `None` if the bins stay in memory."""
        if self.n_sparse_values is None:
            size = _DENSE_BIN_BYTES * self.shard.n_rows * len(self.source.names)
        else:
            size = _SPARSE_BIN_BYTES * self.n_sparse_values // self.shard.n_workers
        options = self.options
        is_too_large = options.memory_limit is not None and size * _UNPAGED_DIVISOR > options.limit
        if CAN_PAGE and (options.external_memory or is_too_large):
            return options.limit // _PAGE_DIVISOR + 1
        return None

    def find_cuts(self, max_bin: int, weight: Any, fixed: Mapping[str, NDArray[Any]]) -> Cuts:
        """Return the cuts of all the workers' rows. `fixed` has some columns' inner boundaries."""
        names = self.source.names
        run_survey = survey_sparse if self.is_sparse else survey_dense
        survey = run_survey(self._batches_to_survey(), self.shard, len(names), max_bin, weight)
        is_categorical = np.array([name in self.features.categories for name in names])
        by_column = cuts_if_small(survey, is_categorical, max_bin)
        by_column |= {column: fixed[name] for column, name in enumerate(names) if name in fixed}
        cuts = find_cuts(survey, is_categorical, max_bin, by_column)
        has_infinity = np.isneginf(cuts.minimum) | np.isposinf(cuts.maximum)
        for column in np.flatnonzero(has_infinity).tolist():
            check_finite(names[column], [cuts.minimum[column], cuts.maximum[column]])
        return cuts

    def encode(self, cuts: Cuts, *, is_training: bool) -> BinnedMatrix:
        """Return the rows binned on `cuts`, and let go of any batches that were held."""
        encoder = Encoder(cuts, self.shard, is_training, self.page_bytes)
        held = self._held
        self._held = None
        if self.is_sparse:
            return encoder.encode_sparse(lambda: held or self._read())
        return encoder.encode_dense(held or self._read())

    def _batches_to_survey(self) -> Iterable[Any]:
        """Return one pass over the values. They are held for `encode` if they are small enough."""
        batches: Iterable[Any] = self._read()
        if self.n_sparse_values is None:
            size = _DENSE_VALUE_BYTES * self.shard.n_rows * len(self.source.names)
        else:
            size = _SPARSE_VALUE_BYTES * self.n_sparse_values
        if size * _HELD_DIVISOR > self.options.limit:
            return batches
        if self.is_sparse:
            batches = (batch.tocsc() for batch in batches)  # both passes read by columns
        elif not self.is_in_memory:
            batches = map(copy.deepcopy, batches)  # a stream may refill one buffer each time
        self._held = list(batches)
        return self._held

    def _read(self) -> Iterator[Values]:
        self.features.unseen.clear()
        for batch in self.features.read(self.source, self.options.limit):
            if self.is_sparse:
                yield self.features.convert(batch)
            else:
                yield from self.features.dense_parts(batch)
        self.features.warn_of_unseen()
