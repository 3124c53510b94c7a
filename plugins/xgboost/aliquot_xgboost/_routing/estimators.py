"""XGBoost's scikit-learn estimators, trained by aliquot."""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost import _host
from aliquot_xgboost._data.classes import Classes, encode_classes, listed, refuse_weighted_majority
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._data.targets import arrow_ids, on_host
from aliquot_xgboost._routing.fit import fit_with_aliquot

_FITS = {
    owner: fit_with_aliquot(owner.fit, lambda reason: None, saves_report=True)
    for owner in (xgb.XGBModel, xgb.XGBClassifier, xgb.XGBRanker)
}


def _fit(
    model: Any, owner: Any, x: Any, y: Any, options: Any, classes: Classes | None = None
) -> Any:
    _FITS[owner](model, x, y, **options)
    missing = float(model.missing) if model.missing == model.missing else None
    booster = model.get_booster()
    code = None if missing is None else True
    replace(Schema.of(booster), missing=missing, classes=classes, missing_code=code).save(booster)
    return model


def _load_model(model: Any, fname: Any) -> Schema:
    xgb.XGBModel.load_model(model, fname)
    if (schema := Schema.of(model.get_booster())).missing is not None:
        model.missing = schema.missing
    return schema


def _as_stock(model: Any, stock: type) -> Any:
    plain: Any = object.__new__(stock)
    vars(plain).update(copy.deepcopy({k: v for k, v in vars(model).items() if k != "_classes"}))
    return plain


class XGBRegressor(xgb.XGBRegressor):
    """`xgboost.XGBRegressor`, with the same arguments. `report(model)` says how it was trained."""

    __module__ = "aliquot_xgboost"

    @_host.called_like(xgb.XGBRegressor.fit)
    def fit(self, X: Any, y: Any, **options: Any) -> Any:
        return _fit(self, xgb.XGBModel, X, y, options)

    @functools.wraps(xgb.XGBRegressor.load_model)
    def load_model(self, fname: Any) -> None:
        _load_model(self, fname)

    def to_stock(self) -> xgb.XGBRegressor:
        """Return a copy of XGBoost's own class, whose pickle opens without aliquot."""
        return _as_stock(self, xgb.XGBRegressor)  # type: ignore[no-any-return]


class XGBRanker(xgb.XGBRanker):
    """`xgboost.XGBRanker`, with the same arguments. `report(model)` says how it was trained."""

    __module__ = "aliquot_xgboost"

    @_host.called_like(xgb.XGBRanker.fit)
    def fit(self, X: Any, y: Any, **options: Any) -> Any:
        return _fit(self, xgb.XGBRanker, X, y, options)

    @functools.wraps(xgb.XGBRanker.load_model)
    def load_model(self, fname: Any) -> None:
        _load_model(self, fname)

    def to_stock(self) -> xgb.XGBRanker:
        """Return a copy of XGBoost's own class, whose pickle opens without aliquot."""
        return _as_stock(self, xgb.XGBRanker)  # type: ignore[no-any-return]


class XGBClassifier(xgb.XGBClassifier):
    """`xgboost.XGBClassifier`, with the same arguments. `report(model)` says how it was trained.

    Labels may also be text, or any whole numbers. `classes_` lists them, and `predict` gives them.
    """

    __module__ = "aliquot_xgboost"
    _classes: Classes | None = None  # unless they are 0, 1, 2 and so on

    @_host.called_like(xgb.XGBClassifier.fit)
    def fit(self, X: Any, y: Any, **options: Any) -> Any:
        earlier = options.get("xgb_model")
        earlier = earlier.get_booster() if isinstance(earlier, xgb.XGBModel) else earlier
        known = None if earlier is None else Schema.of(xgb.Booster(model_file=earlier)).classes
        numbers, classes = (y, None) if earlier is not None and not known else _numbered(y, known)
        if classes is not None:
            self._check_classes(numbers, classes)
            refuse_weighted_majority(numbers, classes, self.scale_pos_weight)
        if classes is not None and options.get("eval_set"):
            options["eval_set"] = [
                (rows, numbers if labels is y else _numbered(labels, classes)[0])
                for rows, labels in options["eval_set"]
            ]
        before, self._classes = self._classes, None  # XGBoost expects `classes_` to count from 0
        try:
            _fit(self, xgb.XGBClassifier, X, numbers, options, classes)
        except BaseException:
            self._classes = before
            raise
        self._classes = classes
        return self

    def _check_classes(self, numbers: NDArray[Any], classes: Classes) -> None:
        wanted = max(int(self.get_params().get("num_class") or len(classes)), 2)
        if len(classes) != wanted:
            message = f"the model is to have {wanted} classes, and y's are: {listed(classes)}"
            raise aliquot.InvalidValueError(message)
        if len(absent := np.setdiff1d(np.arange(wanted), numbers)):
            message = f"y has no row of {classes[absent[0]]!r}, and XGBoost needs every class"
            raise aliquot.InvalidValueError(message)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `predict_proba`."""
        return super().classes_ if self._classes is None else np.array(self._classes)

    @_host.called_like(xgb.XGBClassifier.predict)
    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Any:
        found = super().predict(X, output_margin=output_margin, **options)
        if output_margin or self._classes is None:
            return found
        return self.classes_[found.argmax(axis=1) if found.ndim > 1 else found]

    @functools.wraps(xgb.XGBClassifier.load_model)
    def load_model(self, fname: Any) -> None:
        self._classes = _load_model(self, fname).classes

    def to_stock(self) -> xgb.XGBClassifier:
        """Return a copy of XGBoost's own class, whose pickle opens without aliquot.

        It predicts the numbers of the classes, which are their places in `classes_`.
        """
        return _as_stock(self, xgb.XGBClassifier)  # type: ignore[no-any-return]


def _numbered(y: Any, known: Classes | None) -> tuple[Any, Classes | None]:
    """Return the labels as XGBoost takes them, and the classes if they had to be numbered."""
    if hasattr(y, "__cuda_array_interface__") or (labels := on_host(y)).shape[1:] not in ((), (1,)):
        return y, None
    if labels.dtype.kind == "f" and (abs(labels) < 2**53).all() and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    if not labels.ndim or (known is None and labels.dtype.kind not in "OUTiu"):
        return y, None
    numbers, classes = encode_classes(arrow_ids(labels, "y"), known)
    return (y, None) if classes == tuple(range(len(classes))) else (numbers, classes)
