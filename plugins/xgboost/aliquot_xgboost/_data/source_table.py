"""A source of rows as a table to boost, whether aliquot or XGBoost grows the trees."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import BinnedMatrix, Cuts, Shard
from aliquot.sources import Source
from aliquot_xgboost import _host
from aliquot_xgboost._data.arrays import to_numpy
from aliquot_xgboost._data.binning import Binner
from aliquot_xgboost._data.cuts import reference_matrix, sketch_boundaries
from aliquot_xgboost._data.features import Features
from aliquot_xgboost._data.inputs import ReadOptions
from aliquot_xgboost._data.iterator import build_matrix
from aliquot_xgboost._data.rows import TakenRows
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.table import Table
from aliquot_xgboost._data.targets import Targets

Result = TypeVar("Result")


class Subset(NamedTuple):
    """Where the rows of a fold come from."""

    whole: SourceTable
    rows: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SourceTable:
    """A `Table` whose rows are in a source. `open_table` makes one, and threads may share it.

    The features are read only when cuts, bins or a matrix are first asked for. The members that
    have no docstring here are described in `Table`.
    """

    source: Source
    """The feature columns alone."""
    features: Features
    targets: Targets
    max_bin: int
    read_options: ReadOptions
    fixed_cuts: Mapping[str, NDArray[np.float64]]
    """The inner boundaries that the user has set, by column."""
    ref: SourceTable | xgb.DMatrix | None = None
    """The training data, if this is an evaluation set that takes its cuts."""
    chosen_from: Sequence[str] | None = None
    """All the columns of the data, if `columns=` chose among them."""
    subset: Subset | None = None
    """For a fold, the table of all the rows, and which of them the fold has."""
    one_row: xgb.DMatrix | None = None
    """A `placeholder` that already exists, as when XGBoost has read an estimator's first row."""
    is_in_memory: bool = False
    """Whether the source is an array or a frame, whose batches stay as they are."""
    _cache: dict[object, Any] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=threading.RLock, init=False)

    def take(self, rows: NDArray[np.int64]) -> SourceTable:
        """Return a fold: some rows, which are whole queries, on the same cuts."""
        return replace(
            self,
            source=TakenRows(self.source, rows),
            targets=self.targets.take(rows),
            subset=Subset(self, rows),
            one_row=self.placeholder,
        )

    @property
    def positions(self) -> list[int]:
        """The positions of the features among the columns that they were `chosen_from`."""
        position_of = {name: position for position, name in enumerate(self.chosen_from or ())}
        return [position_of[name] for name in self.source.names]

    @property
    def schema(self) -> Schema:
        """What a model must remember in order to read new data as this table was read."""
        schema = Schema(
            missing=self.features.missing_number,
            classes=self.targets.classes,
            columns=self.features.meanings,
        )
        if self.features.names or self.chosen_from is None:
            return schema
        return replace(schema, positions=tuple(self.positions), width=len(self.chosen_from))

    @cached_property
    @_host.apart_from_workers
    def placeholder(self) -> xgb.DMatrix:
        matrix = self.one_row
        if matrix is None:
            row = np.zeros((1, len(self.source.names)), np.float32)
            if self.features.categories:
                row = self.features.assemble(list(row.T))
            keywords = self.features.matrix_keywords()
            matrix = xgb.DMatrix(row, enable_categorical=True, nthread=1, **keywords)
        matrix.set_label(np.zeros((1, *self.targets.label.shape[1:])))
        matrix.missing = self.features.missing
        return matrix

    @property
    def loop_matrix(self) -> xgb.DMatrix:
        return self.ref.placeholder if isinstance(self.ref, SourceTable) else self.placeholder

    @cached_property
    def shard(self) -> Shard:
        n_rows = len(self.targets.label)
        return _host.shard_of(n_rows) if self.ref is None else Shard.alone(n_rows)

    @property
    def feature_weights(self) -> None:
        return None

    @property
    def cuts(self) -> Cuts:
        if self.subset is not None:
            return self.subset.whole.cuts
        return self._once("cuts", self._find_cuts)

    def binned(self, training: Table) -> BinnedMatrix:
        return self._once("binned", lambda: self._encode(training))

    def margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        base_margin = self.targets.base_margin
        parts = []
        start = 0
        for batch in self.features.read(self.source, self.read_options.limit):
            stop = start + batch.shape[0]
            part = booster.inplace_predict(
                _host.as_predictable(self.features.convert(batch)),
                predict_type="margin",
                validate_features=False,
                base_margin=None if base_margin is None else base_margin[start:stop],
            )
            parts.append(to_numpy(part))
            start = stop
        return np.concatenate(parts)

    def intercept(self, settings: _host.Settings) -> str:
        # Workers must all take the same steps, so among several, the key is never found again.
        key = settings.objective_key if self.shard.n_workers == 1 else object()
        return self._once(key, lambda: _host.grow_stump(settings, self.targets.for_intercept()))

    def reread_targets(self) -> bool:
        return False

    def reread_base_margin(self) -> bool:
        return False

    def targets_matrix(self) -> xgb.DMatrix:
        return self._once("targets matrix", self.targets.without_features)

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        if ref is None or ref is self._cache.get("training matrix"):
            return self._once("training matrix", self.build)
        return self._once(ref, lambda: self.build(ref))

    def build(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        """Return a new `QuantileDMatrix` of the rows, on the cuts of `ref` or else on their own."""
        options = self.read_options
        built = build_matrix(
            self.source,
            self.features,
            options.limit,
            options.external_memory,
            ref=ref or self._reference(),
            max_bin=self.max_bin,
            nthread=options.nthread,
        )
        self.targets.attach(built)
        built.missing = self.features.missing  # XGBoost was given NaN; this is for `ref=built`
        self.schema.attach(built)
        self.features.warn_of_unseen()
        return built

    def _once(self, key: object, compute: Callable[[], Result]) -> Result:
        """Return the result of `compute`, which runs once for a key. Other threads wait for it."""
        with self._lock:
            if key not in self._cache:
                self._cache[key] = compute()
            return cast(Result, self._cache[key])

    @property
    def _binner(self) -> Binner:
        def create() -> Binner:
            whole = None if self.subset is None else self.subset.whole._binner
            options = self.read_options
            return Binner(self.source, self.features, self.shard, options, self.is_in_memory, whole)

        return self._once("binner", create)

    def _find_cuts(self) -> Cuts:
        fixed: Mapping[str, NDArray[Any]] = self.fixed_cuts
        if self.read_options.asks_for_sketch:
            fixed = {name: boundaries[1:] for name, boundaries in self._sketch().items()}
        cuts = self._binner.find_cuts(self.max_bin, self.targets.weight, fixed)
        if self.one_row is not None:  # an estimator's thresholds must be those of XGBoost's `fit`
            return cuts
        # In a matrix, a value above the maximum joins the last bin. So it must in a prediction.
        return replace(cuts, last=np.maximum(cuts.last, np.finfo(np.float32).max))

    def _encode(self, training: Table) -> BinnedMatrix:
        binner = self._binner
        if self.subset is not None and not binner.is_sparse and binner.page_bytes is None:
            whole, rows = self.subset  # dense bins in memory are copied, without another pass
            return whole.binned(whole).take(rows)
        return binner.encode(training.cuts, is_training=self.ref is None)

    def _reference(self) -> xgb.DMatrix:
        """Return a matrix that has the cuts which XGBoost is to bin these rows on."""
        if self.subset is not None:
            return self.subset.whole._reference()
        if isinstance(self.ref, SourceTable):
            return self.ref._reference()
        if self.ref is not None:
            return self.ref
        return self._once("reference", self._build_reference)

    def _build_reference(self) -> xgb.DMatrix:
        return reference_matrix(self.source.names, self.features, self._sketch(), self.max_bin)

    def _sketch(self) -> dict[str, NDArray[np.float32]]:
        return sketch_boundaries(
            self.source,
            self.features,
            self.targets.weight,
            self.fixed_cuts,
            self.max_bin,
            self.read_options,
        )
