"""A source of rows, with its targets and its cuts, binned for aliquot's trees or for XGBoost's."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._columns import CATEGORIES, Meaning, held_to, in_known_order, meanings_of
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
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.sources import Source, as_bytes, open_source
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import find_categories
from aliquot_xgboost._data.classes import Classes
from aliquot_xgboost._data.cuts import fixed_cuts, sketch_boundaries
from aliquot_xgboost._data.features import Features, check_finite, choose_features
from aliquot_xgboost._data.iterator import build_matrix
from aliquot_xgboost._data.repeat_check import RepeatChecked
from aliquot_xgboost._data.rows import ArrayRows, TakenRows
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.small_tables import cuts_if_small
from aliquot_xgboost._data.table import SPARSE_DENSITY, Table
from aliquot_xgboost._data.targets import Targets, column_names, names_columns, on_host
from aliquot_xgboost._data.times import check_precision

Made = TypeVar("Made")

_MEMORY_LIMIT = "512MB"  # XGBoost pays a fixed cost for each batch, so they are large
_HELD_SHARE = 8  # values within this part of the limit are read once for both passes
_KEPT_SHARE = 2  # bins beyond this part of a given limit are paged
_PAGE_SHARE = 4  # a page has this part of the limit, and so have the histograms
_DENSE_BYTES, _SPARSE_BYTES = 2, 10  # what the bins take for each value, at most and as a rule


@dataclass(frozen=True, eq=False)
class Inputs:
    """The options of `matrix` that say what to read."""

    data: Any
    targets: Mapping[str, Any]
    """The label, the weight and so on, as arrays or as names of columns."""
    columns: Sequence[str | int] | None = None
    filter: Any = None
    cuts: Any = None
    classes: Classes | None = None
    """Those that text labels must be among."""
    by_position: bool = False
    """Whether the user's folds choose rows by their numbers."""

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.data, np.ndarray | ArrayRows) or hasattr(self.data, "iloc")


@dataclass(frozen=True)
class ReadOptions:
    """The options of `matrix` that say how to read and to bin, and not what."""

    missing: float | None
    external_memory: bool
    memory_limit: int | str | None
    nthread: int | None
    device: str | Backend
    registry: aliquot.Registry | None
    eps: float | None = None
    sketcher: str | Sketcher = "quantile"

    def __post_init__(self) -> None:
        if not isinstance(self.missing, Real | None):
            raise aliquot.InvalidTypeError(f"missing must be a number, not {self.missing!r}")

    @property
    def limit(self) -> int:
        return as_bytes(_MEMORY_LIMIT if self.memory_limit is None else self.memory_limit)

    @property
    def asks_for_sketch(self) -> bool:
        """Whether the user has chosen how the cuts are to be sketched."""
        return self.eps is not None or self.sketcher != "quantile"


@dataclass(frozen=True, eq=False)
class Binning:
    """A `Table` whose rows are in a source. The features are read only when they are needed."""

    source: Source
    """The features alone."""
    features: Features
    targets: Targets
    max_bin: int
    read_options: ReadOptions
    fixed_cuts: Mapping[str, NDArray[np.float64]]
    """The inner boundaries that the user has set, by column."""
    ref: "Binning | xgb.DMatrix | None" = None
    """The training data, if this is an evaluation set that takes its cuts."""
    chosen_from: Sequence[str] | None = None
    """All the columns of the data, if `columns=` chose among them."""
    taken_from: "tuple[Binning, NDArray[np.int64]] | None" = None
    """For a fold, all the data, and which rows of it these are."""
    one_row: xgb.DMatrix | None = None
    """A `placeholder` that XGBoost has already made of the data."""
    is_in_memory: bool = False
    """Whether the source is an array or a frame, whose batches stay as they are."""
    _kept: dict[object, Any] = field(default_factory=dict, init=False)
    _lock: Any = field(default_factory=threading.RLock, init=False)

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        read_options: ReadOptions,
        max_bin: int,
        model: xgb.Booster | xgb.DMatrix | None = None,
        ref: "Binning | xgb.DMatrix | None" = None,
    ) -> "Binning":
        """Open the source, and read its targets and its categories.

        The columns and categories are those of `ref`, or of a `model` that is to be followed.
        """
        given = inputs.targets
        like = ref.placeholder if isinstance(ref, Binning) else ref or model
        known = ref.features.categories if isinstance(ref, Binning) else _host.categories_of(like)
        meanings = ref.features.meanings if isinstance(ref, Binning) else Schema.of(like).columns
        whole = _open(inputs, known, meanings, read_options.registry)
        found = None if whole.schema is None else meanings_of(whole)
        whole = whole if inputs.is_in_memory else RepeatChecked(whole)
        taken = [name for names in column_names(whole, given).values() for name in names]
        owner = "xgb_model" if isinstance(model, xgb.Booster) else "ref"
        chosen = choose_features(whole, inputs.columns, taken, like, owner)
        is_whole = inputs.filter is None and chosen == list(whole.names)
        source = whole if is_whole else whole.narrow(chosen, inputs.filter)
        fixed = fixed_cuts(inputs.cuts, source, max_bin)
        targets = Targets.read(whole, given, inputs.filter, read_options.limit, inputs.classes)
        if source.n_rows is not None:
            targets.check_rows(source.n_rows)

        missing = read_options.missing
        if missing is None:
            missing = getattr(inputs.cuts if ref is None else like, "missing", None)
        missing = np.nan if missing is None else float(missing)
        if ref is not None and like is not None:
            names = list(like.feature_names or ()) or None
            features = Features(names, known, missing, is_checked=False, meanings=meanings)
            return cls(source, features, targets, max_bin, read_options, fixed, ref)
        names = None if source.schema is None else list(source.names)
        categories = find_categories(source, known, read_options.limit)
        if found is not None and meanings is None:
            meanings = {name: found[name] for name in chosen}
            meanings |= dict.fromkeys(categories, Meaning(CATEGORIES))
        check_precision(source, max_bin, read_options.limit)
        features = Features(names, categories, missing, meanings=meanings)
        chosen_from = None if inputs.columns is None else whole.names
        origin: dict[str, Any] = {"chosen_from": chosen_from, "is_in_memory": inputs.is_in_memory}
        return cls(source, features, targets, max_bin, read_options, fixed, **origin)

    def take(self, rows: NDArray[np.int64]) -> "Binning":
        """Return some rows, which are whole queries, on the same cuts."""
        source = TakenRows(self.source, rows)
        return replace(
            self,
            source=source,
            targets=self.targets.take(rows),
            taken_from=(self, rows),
            one_row=self.placeholder,
        )

    @cached_property
    @_host.apart_from_workers
    def placeholder(self) -> xgb.DMatrix:
        matrix = self.one_row
        if matrix is None:
            row = np.zeros((1, len(self.source.names)), np.float32)
            row = self.features.assemble(list(row.T)) if self.features.categories else row
            matrix = xgb.DMatrix(row, enable_categorical=True, nthread=1, **self.features.options())
        matrix.set_label(np.zeros((1, *self.targets.label.shape[1:])))
        matrix.missing = self.features.missing
        return matrix

    @property
    def loop_matrix(self) -> xgb.DMatrix:
        return self.ref.placeholder if isinstance(self.ref, Binning) else self.placeholder

    @cached_property
    def shard(self) -> Shard:
        n_rows = len(self.targets.label)
        return _host.shard_of(n_rows) if self.ref is None else Shard.alone(n_rows)

    @property
    def feature_weights(self) -> None:
        return None

    @property
    def cuts(self) -> Cuts:
        if self.taken_from is not None:
            return self.taken_from[0].cuts
        return self._once("cuts", self._find_cuts)

    def binned(self, training: Table) -> BinnedMatrix:
        if self.taken_from is not None and self._n_stored is None and not self._page_bytes:
            whole, rows = self.taken_from
            return self._once("binned", lambda: whole.binned(whole).take(rows))
        return self._once("binned", lambda: self._encode(training.cuts))

    def margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        base = self.targets.base_margin
        parts = []
        start = 0
        for batch in self.features.read(self.source, self.read_options.limit):
            stop = start + batch.shape[0]
            part = booster.inplace_predict(
                _host.as_predictable(self.features.convert(batch)),
                predict_type="margin",
                validate_features=False,
                base_margin=None if base is None else base[start:stop],
            )
            parts.append(on_host(part))
            start = stop
        return np.concatenate(parts)

    def intercept(self, settings: _host.Settings) -> str:
        key = settings.objective_key if self.shard.n_workers == 1 else object()
        return self._once(key, lambda: _host.grow_stump(settings, self.targets.for_intercept()))

    def reread_targets(self) -> bool:
        return False

    def reread_base_margin(self) -> bool:
        return False

    def targets_matrix(self) -> xgb.DMatrix:
        return self._once("labels", self.targets.without_features)

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        if ref is None or ref is self._kept.get("training matrix"):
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

    @property
    def positions(self) -> list[int]:
        """The places of the features among the columns that they were `chosen_from`."""
        places = {name: place for place, name in enumerate(self.chosen_from or ())}
        return [places[name] for name in self.source.names]

    @property
    def schema(self) -> Schema:
        missing = self.features.missing
        missing_value = missing if missing == missing else None
        schema = Schema(missing_value, self.targets.classes, columns=self.features.meanings)
        if self.features.names or self.chosen_from is None:
            return schema
        return replace(schema, positions=tuple(self.positions), width=len(self.chosen_from))

    def _once(self, key: object, make: Callable[[], Made]) -> Made:
        """Return what `make` does, and keep it. Threads that share the data wait for the first."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            return cast(Made, self._kept[key])

    def _find_cuts(self) -> Cuts:
        names = self.source.names
        fixed: Mapping[str, NDArray[Any]] = self.fixed_cuts
        if self.read_options.asks_for_sketch:
            fixed = {name: values[1:] for name, values in self._sketched_boundaries().items()}
        n_rows = len(self.targets.label)
        batches: Any = self._values()
        is_sparse = self._n_stored is not None
        size = 4 * n_rows * len(names) if self._n_stored is None else 8 * self._n_stored
        if size * _HELD_SHARE <= self.read_options.limit:
            if is_sparse:
                batches = (batch.tocsc() for batch in batches)  # which both passes read
            elif not self.is_in_memory:
                batches = map(copy.deepcopy, batches)  # a stream may refill one buffer each time
            batches = self._kept["values"] = list(batches)
        survey = (survey_sparse if is_sparse else survey_dense)(
            batches, self.shard, len(names), self.max_bin, self.targets.weight
        )
        is_categorical = np.array([name in self.features.categories for name in names])
        by_place = cuts_if_small(survey, is_categorical, self.max_bin)
        by_place |= {place: fixed[name] for place, name in enumerate(names) if name in fixed}
        cuts = find_cuts(survey, is_categorical, self.max_bin, by_place)
        for place in np.flatnonzero(np.isneginf(cuts.minimum) | np.isposinf(cuts.maximum)).tolist():
            check_finite(names[place], [cuts.minimum[place], cuts.maximum[place]])
        if self.one_row is not None:  # an estimator's thresholds are XGBoost's
            return cuts
        # In a matrix, a value above the maximum joins the last bin. So it must in a prediction.
        return replace(cuts, last=np.maximum(cuts.last, np.finfo(np.float32).max))

    @cached_property
    def _n_stored(self) -> int | None:
        """The number of values that all the workers have, if they are kept as a sparse matrix.

        A fold has that of all the rows.
        """
        if self.taken_from is not None:
            return self.taken_from[0]._n_stored
        if self.source.schema is not None:
            return None
        n_stored = is_dense = 0
        for batch in self.source.read(self.read_options.limit):
            if not hasattr(batch, "nnz"):
                is_dense = 1
                break
            n_stored += batch.nnz
        n_stored, is_dense = self.shard.allreduce([n_stored, is_dense])
        n_values = self.shard.n_all_rows * len(self.source.names)
        return None if is_dense or n_stored >= SPARSE_DENSITY * n_values else n_stored

    @property
    def _page_bytes(self) -> int | None:
        """The size of a page, if the bins go to disk."""
        options = self.read_options
        size = _DENSE_BYTES * self.shard.n_rows * len(self.source.names)
        if self._n_stored is not None:
            size = _SPARSE_BYTES * self._n_stored // self.shard.n_workers
        is_too_large = options.memory_limit is not None and size * _KEPT_SHARE > options.limit
        is_paged = CAN_PAGE and (options.external_memory or is_too_large)
        return options.limit // _PAGE_SHARE + 1 if is_paged else None

    def _encode(self, cuts: Cuts) -> BinnedMatrix:
        encoder = Encoder(cuts, self.shard, self.ref is None, self._page_bytes)
        held = self._kept.pop("values", None)
        if self._n_stored is not None:
            return encoder.encode_sparse(lambda: held or self._values())
        return encoder.encode_dense(held or self._values())

    def _values(self) -> Iterator[Values]:
        self.features.unseen.clear()
        for batch in self.features.read(self.source, self.read_options.limit):
            if self._n_stored is None:
                yield from self.features.values(batch)
            else:
                yield self.features.convert(batch)
        self.features.warn_of_unseen()

    def _reference(self) -> xgb.DMatrix:
        """Return a tiny matrix that has the cuts, which is the only way to give them to XGBoost."""
        if self.taken_from is not None:
            return self.taken_from[0]._reference()
        if self.ref is not None:
            return self.ref._reference() if isinstance(self.ref, Binning) else self.ref
        return self._once("reference", self._build_reference)

    def _build_reference(self) -> xgb.DMatrix:
        features = self.features
        boundaries = self._sketched_boundaries()
        boundaries |= {n: np.arange(len(c), dtype="f4") for n, c in features.categories.items()}
        rows = _host.reference_rows([boundaries[name] for name in self.source.names])
        columns = features.assemble(list(np.ascontiguousarray(rows.T)))
        options = features.options()
        return _host.apart_from_workers(xgb.QuantileDMatrix)(
            columns, max_bin=self.max_bin, enable_categorical=True, **options
        )

    def _sketched_boundaries(self) -> dict[str, NDArray[np.float32]]:
        options = self.read_options
        missing = self.features.missing
        usual_eps = min(0.002, 0.5 / self.max_bin if isinstance(options.sketcher, str) else 1)
        return sketch_boundaries(
            self.source,
            self.features,
            self.fixed_cuts,
            self.max_bin,
            weight=self.targets.weight,
            eps=usual_eps if options.eps is None else options.eps,
            missing=missing if missing == missing else None,
            sketcher=options.sketcher,
            memory_limit=options.limit,
            device=options.device,
            registry=options.registry,
        )


def _open(
    inputs: Inputs,
    categories: Mapping[str, Any],
    meanings: Mapping[str, Meaning] | None,
    registry: Any,
) -> Source:
    named = [each for each in inputs.targets.values() if names_columns(each)]
    needs = [inputs.columns, *named] if inputs.filter is None else []
    whole = open_source(inputs.data, needs=needs, registry=registry)
    if not whole.repeatable:
        raise aliquot.InvalidValueError(
            "this source can be read only once, and a matrix takes several passes; give a "
            "table, a path, or a function that returns the batches anew"
        )
    arrays = [
        role
        for role, given in inputs.targets.items()
        if not (given is None or names_columns(given))
    ]
    if arrays or inputs.by_position:
        whole = in_known_order(whole, f"{arrays[0]}= as an array" if arrays else "folds=")
    whole = whole.with_categories(categories)
    return held_to(whole, meanings) if meanings else whole
