"""Evaluation sets, in the forms that XGBoost and aliquot each need."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot.trees import Table
from aliquot_xgboost import _host
from aliquot_xgboost._data.binning import Binning, Inputs
from aliquot_xgboost._data.categories import codes_of
from aliquot_xgboost._data.features import dense_parts
from aliquot_xgboost._data.prepared import Prepared, read_for_evaluation
from aliquot_xgboost._data.targets import on_host


@dataclass(frozen=True, eq=False)
class EvalSet:
    name: str
    data: Binning | xgb.DMatrix

    @classmethod
    def of(cls, data: Any, name: str, training: Prepared) -> "EvalSet":
        """Check one of `evals`."""
        if not isinstance(name, str):
            raise aliquot.InvalidTypeError("each of evals is (data, name), as in ((x, y), 'valid')")
        if isinstance(data, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix):
            raise aliquot.InvalidTypeError(
                f"the evaluation set {name!r} is binned on other cuts; give what it was built from"
            )
        if isinstance(data, xgb.DMatrix):
            return cls(name, data)
        like, named, called = training._binning, training._named, f"the evaluation set {name!r}"
        if isinstance(data, Prepared):
            if data._binning.reference is not like.reference:
                raise aliquot.InvalidValueError(f"prepare {called} with ref= the training data")
            return cls(name, data._binning)
        if isinstance(data, tuple) and len(data) == 2:
            data, named = data[0], {"label": data[1]}
        return cls(name, read_for_evaluation(Inputs(data, named), like, called))

    @cached_property
    def labels(self) -> xgb.DMatrix:
        """A matrix of its targets, and one blank feature."""
        if isinstance(given := self.data, Binning):
            return given.targets.without_features()
        matrix = xgb.DMatrix(np.full((n := given.num_row(), 1), np.nan, np.float32))
        edges = given.get_uint_info("group_ptr")
        matrix.set_info(
            label=given.get_label().reshape(n, -1) if n else None,
            weight=given.get_weight(),
            group=np.diff(edges) if len(edges) else None,
        )
        return matrix

    def matrix(self, ref: xgb.DMatrix) -> xgb.DMatrix:
        """Return it for XGBoost, beside the training matrix `ref`."""
        return self.data.matrix(ref) if isinstance(self.data, Binning) else self.data

    def margins(self, booster: xgb.Booster, rounds: int) -> NDArray[np.float32]:
        if isinstance(self.data, Binning):
            return self.data.margins(booster, rounds)
        return booster.predict(self.data, output_margin=True)

    def table(self, like: Binning) -> Table:
        """Return it binned `like` the training data."""
        if isinstance(given := self.data, Binning):
            return given.table
        return Table(self._values(given, like), given.num_row(), like.cuts(), like.backend)

    def _values(self, matrix: xgb.DMatrix, like: Binning) -> Iterator[NDArray[Any]]:
        """Yield the features as dense parts, with categories coded as in training."""
        if (width := matrix.num_col()) != len(like.source.names):
            message = f"{self.name!r} has {width} features, and training {len(like.source.names)}"
            raise aliquot.InvalidValueError(message)
        known, names = like.features.categories, like.features.names or []
        own = {n: c for n, c in _host.categories_of(matrix).items() if n in known}
        recoded = {
            names.index(n): np.append(codes_of(c, known[n], n), np.nan) for n, c in own.items()
        }
        for part in map(on_host, dense_parts(matrix.get_data())):
            for column, codes in recoded.items():
                part[:, column] = codes[np.nan_to_num(part[:, column], nan=-1).astype(int)]
            yield part
