"""A source, sketched once, from which any number of matrices are built on the same cuts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.sources import Source, as_bytes, open_source
from aliquot.trees import Table
from aliquot_xgboost import _host
from aliquot_xgboost._data.classes import Classes
from aliquot_xgboost._data.cuts import FeatureSummary, fixed_cuts, summarize_features
from aliquot_xgboost._data.features import Features, choose_features
from aliquot_xgboost._data.iterator import build_matrix
from aliquot_xgboost._data.repeat_check import RepeatChecked
from aliquot_xgboost._data.rows import TakenRows
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.targets import Targets, column_names, names_columns, on_host

_MEMORY_LIMIT = "512MB"  # XGBoost pays a fixed cost for each batch, so they are large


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


@dataclass(frozen=True, eq=False)
class Binning:
    source: Source
    """The features alone."""
    features: Features
    targets: Targets
    reference: xgb.DMatrix
    max_bin: int
    read_options: ReadOptions
    density: float = 1
    """The share of the values that are not missing."""
    complete: Sequence[int] = ()
    """The columns that are known to have no missing value."""
    chosen_from: Sequence[str] | None = None
    """All the columns of the data, if `columns=` chose among them."""
    taken_from: "tuple[Binning, NDArray[np.int64]] | None" = None
    """For a fold, all the data, and which rows of it these are."""
    _matrices: dict[xgb.DMatrix | None, xgb.DMatrix] = field(default_factory=dict, init=False)
    _intercepts: dict[str, str] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        read_options: ReadOptions,
        max_bin: int,
        model: xgb.Booster | xgb.DMatrix | None = None,
        ref: xgb.DMatrix | None = None,
    ) -> "Binning":
        """Read the targets, and take the cuts from `ref` or from a sketch.

        The columns and categories are those of `ref`, or of a `model` that is to be followed.
        """
        given, columns, filter, cuts = inputs.targets, inputs.columns, inputs.filter, inputs.cuts
        needs = [columns, *(each for each in given.values() if names_columns(each))]
        needs = needs if filter is None else []
        whole = open_source(inputs.data, needs=needs, registry=read_options.registry)
        if not whole.repeatable:
            raise aliquot.InvalidValueError(
                "this source can be read only once, and a matrix takes several passes; give a "
                "table, a path, or a function that returns the batches anew"
            )
        known = {} if (like := ref or model) is None else _host.categories_of(like)
        whole, missing = RepeatChecked(whole.with_categories(known)), read_options.missing
        if missing is None:
            inherited = getattr(cuts if ref is None else ref, "missing", None)
            missing = inherited if inherited == inherited else None
        taken = [name for names in column_names(whole, given).values() for name in names]
        owner = "xgb_model" if isinstance(model, xgb.Booster) else "ref"
        source = whole.narrow(choose_features(whole, columns, taken, like, owner), filter)
        fixed = fixed_cuts(cuts, source, max_bin)
        targets = Targets.read(whole, given, filter, read_options.limit, inputs.classes)
        if source.n_rows is not None:
            targets.check_rows(source.n_rows)

        absent = np.nan if missing is None else float(missing)
        if ref is not None:
            names = list(ref.feature_names or ()) or None
            features = Features(names, known, absent, sketched=False)
            return cls(source, features, targets, ref, max_bin, read_options)
        usual = min(0.002, 0.5 / max_bin if isinstance(read_options.sketcher, str) else 1)
        found = summarize_features(
            source,
            fixed,
            max_bin,
            known,
            weight=targets.weight,
            eps=usual if read_options.eps is None else read_options.eps,
            missing=missing,
            sketcher=read_options.sketcher,
            memory_limit=read_options.limit,
            device=read_options.device,
            registry=read_options.registry,
        )
        targets.check_rows(found.n_rows)
        names = None if source.schema is None else list(source.names)
        features = Features(names, found.categories, absent)
        reference = _reference(found, features, max_bin)
        density = np.mean([found.counts.get(n, found.n_rows) for n in source.names]) / max(
            found.n_rows, 1
        )
        complete = [i for i, n in enumerate(source.names) if found.counts.get(n) == found.n_rows]
        facts = float(density), complete, None if columns is None else whole.names
        return cls(source, features, targets, reference, max_bin, read_options, *facts)

    def take(self, rows: NDArray[np.int64]) -> "Binning":
        """Return some rows, which are sorted and whole queries, on the same cuts."""
        group = None if (ids := self.targets.group) is None else on_host(ids).reshape(-1)[rows]
        targets = replace(self.targets.take(rows, None), group=group)
        return replace(
            self, source=TakenRows(self.source, rows), targets=targets, taken_from=(self, rows)
        )

    @cached_property
    def table(self) -> Table:
        """The rows, binned for aliquot's own trees."""
        if self.taken_from is not None:
            whole, rows = self.taken_from
            return whole.table.take(rows)
        return Table(
            self._values(), len(self.targets.label), self.cuts(), self.backend, self.complete
        )

    @property
    def backend(self) -> Backend:
        return (self.read_options.registry or aliquot.Registry.default()).backend("cpu")

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        """Return the rows, binned for XGBoost, and keep them. `ref` is the training matrix."""
        if ref is not None and ref is self._matrices.get(None):
            return ref
        if ref not in self._matrices:
            self._matrices.setdefault(ref, self.build(ref=ref))
        return self._matrices[ref]

    def build(
        self,
        source: Source | None = None,
        targets: Targets | None = None,
        ref: xgb.DMatrix | None = None,
    ) -> xgb.DMatrix:
        """Return the matrix of all the rows, or of some that were taken from them."""
        read_options, features = self.read_options, self.features
        options = {
            "ref": ref or self.reference,
            "max_bin": self.max_bin,
            "nthread": read_options.nthread,
        }
        built = build_matrix(
            source or self.source,
            features,
            read_options.limit,
            read_options.external_memory,
            **options,
        )
        (targets or self.targets).attach(built)
        built.missing = features.missing  # XGBoost was given NaN; this is for `ref=built`
        features.warn_of_unseen()
        return built

    def intercept(self, settings: _host.Settings) -> str:
        """Return XGBoost's `base_score` for the targets, which it checks, and keep it."""
        key = repr((settings.objective, settings.objective_options, settings.classes))
        if key not in self._intercepts:
            self._intercepts[key] = _host.grow_stump(settings, self.targets.without_features())
        return self._intercepts[key]

    def cuts(self) -> list[NDArray[np.float32] | int]:
        """Return each column's inner boundaries, or else its number of categories."""
        known, found = self.features.categories, _host.inner_cuts(self.reference)
        return [
            len(known[n]) if n in known else c
            for n, c in zip(self.source.names, found, strict=True)
        ]

    def _values(self) -> Iterator[NDArray[Any]]:
        """Yield the features as dense parts, with NaN for what is missing."""
        self.features.unseen.clear()
        for batch in self.features.read(self.source, self.read_options.limit):
            yield from self.features.values(batch)
        self.features.warn_of_unseen()

    def margins(
        self, booster: xgb.Booster, rounds: int, done: int = 0, base: Any = None
    ) -> NDArray[np.float32]:
        """Return every row's margin after `rounds`, given as `base` what `done` rounds made it."""
        base = self.targets.base_margin if base is None else base
        if not rounds:  # DART cannot predict in place without a tree
            intercept = booster.predict(self.reference, output_margin=True)[:1]
            return intercept.repeat(len(self.targets.label), axis=0) if base is None else base
        parts, start = [], 0
        for batch in self.features.read(self.source, self.read_options.limit):
            rows = slice(start, start := start + batch.shape[0])
            parts.append(
                booster.inplace_predict(
                    _host.as_predictable(self.features.convert(batch)),
                    iteration_range=(done, rounds),
                    predict_type="margin",
                    validate_features=False,
                    base_margin=None if base is None else base[rows],
                )
            )
        return np.concatenate([on_host(part) for part in parts])

    @cached_property
    def placeholder(self) -> xgb.DMatrix:
        """A tiny matrix that tells a booster of the columns, cuts and targets."""
        matrix = self.reference
        matrix.set_label(np.zeros((matrix.num_row(), *self.targets.label.shape[1:])))
        matrix.missing = self.features.missing
        return matrix

    @property
    def positions(self) -> list[int]:
        """Of the features, among the columns that they were `chosen_from`."""
        places = {name: place for place, name in enumerate(self.chosen_from or ())}
        return [places[name] for name in self.source.names]

    @property
    def schema(self) -> Schema:
        missing = self.features.missing
        schema = Schema(missing if missing == missing else None, self.targets.classes)
        if self.features.names or self.chosen_from is None:
            return schema
        return replace(schema, positions=tuple(self.positions), width=len(self.chosen_from))


def _reference(found: FeatureSummary, features: Features, max_bin: int) -> xgb.QuantileDMatrix:
    """Return a tiny matrix that has the cuts, which is the only way to give them to XGBoost."""
    rows = features.assemble(list(np.ascontiguousarray(_host.reference_rows(found.boundaries).T)))
    return xgb.QuantileDMatrix(rows, max_bin=max_bin, enable_categorical=True, **features.options())
