"""XGBoost's scikit-learn estimators, trained by aliquot.

The classes share no base of their own, because XGBoost's `get_params` finds the parameters by
following each class's first base.
"""

import copy
import functools
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost import _host
from aliquot_xgboost._data.arrays import arrow_ids, is_one_column, to_numpy
from aliquot_xgboost._data.attributes import check_pickle_version
from aliquot_xgboost._data.classes import Classes, encode_classes, listed, refuse_weighted_majority
from aliquot_xgboost._data.schema import Schema
from aliquot_xgboost._routing.fit import fit_with_aliquot

Stock = TypeVar("Stock", bound=xgb.XGBModel)

_PICKLE_KEY = "aliquot_state"  # the one entry that aliquot adds to XGBoost's pickled state
_PICKLE_VERSION = 1
_MAX_EXACT_INTEGER = 2**53  # in float64

_FITS = {
    stock: fit_with_aliquot(stock.fit, lambda reason: None, saves_report=True)
    for stock in (xgb.XGBModel, xgb.XGBClassifier, xgb.XGBRanker)
}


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
        return _as_stock(self, xgb.XGBRegressor)

    def __getstate__(self) -> dict[str, Any]:
        return _versioned_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_attributes_in(state, self))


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
        return _as_stock(self, xgb.XGBRanker)

    def __getstate__(self) -> dict[str, Any]:
        return _versioned_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_attributes_in(state, self))


class XGBClassifier(xgb.XGBClassifier):
    """`xgboost.XGBClassifier`, with the same arguments. `report(model)` says how it was trained.

    Labels may also be text, or any whole numbers. `classes_` lists them, and `predict` gives them.
    """

    __module__ = "aliquot_xgboost"
    _classes: Classes | None = None  # it stays `None` if the labels are 0, 1, 2 and so on

    @_host.called_like(xgb.XGBClassifier.fit)
    def fit(self, X: Any, y: Any, **options: Any) -> Any:
        numbers, classes = _number_training_labels(y, options.get("xgb_model"))
        if classes is not None:
            self._check_classes(numbers, classes)
            refuse_weighted_majority(numbers, classes, self.scale_pos_weight)
            if options.get("eval_set"):
                options["eval_set"] = _number_eval_set(options["eval_set"], y, numbers, classes)
        earlier_classes = self._classes
        self._classes = None  # XGBoost's `fit` expects `classes_` to count from 0
        try:
            _fit(self, xgb.XGBClassifier, X, numbers, options, classes)
        except BaseException:
            self._classes = earlier_classes
            raise
        self._classes = classes
        return self

    def _check_classes(self, numbers: NDArray[Any], classes: Classes) -> None:
        n_classes = max(int(self.get_params().get("num_class") or len(classes)), 2)
        if len(classes) != n_classes:
            message = f"the model is to have {n_classes} classes, and y's are: {listed(classes)}"
            raise aliquot.InvalidValueError(message)
        absent = np.setdiff1d(np.arange(n_classes), numbers)
        if len(absent):
            message = f"y has no row of {classes[absent[0]]!r}, and XGBoost needs every class"
            raise aliquot.InvalidValueError(message)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `predict_proba`."""
        return super().classes_ if self._classes is None else np.array(self._classes)

    @_host.called_like(xgb.XGBClassifier.predict)
    def predict(self, X: Any, *, output_margin: bool = False, **options: Any) -> Any:
        predictions = super().predict(X, output_margin=output_margin, **options)
        if output_margin or self._classes is None:
            return predictions
        numbers = predictions.argmax(axis=1) if predictions.ndim > 1 else predictions
        return self.classes_[numbers]

    @functools.wraps(xgb.XGBClassifier.load_model)
    def load_model(self, fname: Any) -> None:
        self._classes = _load_model(self, fname).classes

    def to_stock(self) -> xgb.XGBClassifier:
        """Return a copy of XGBoost's own class, whose pickle opens without aliquot.

        It predicts the numbers of the classes, which are their places in `classes_`.
        """
        return _as_stock(self, xgb.XGBClassifier)

    def __getstate__(self) -> dict[str, Any]:
        return _versioned_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_attributes_in(state, self))


def _fit(
    model: Any, stock: Any, x: Any, y: Any, options: Any, classes: Classes | None = None
) -> Any:
    """Run the `fit` of the class `stock` with aliquot's trees, and save the model's schema."""
    _FITS[stock](model, x, y, **options)
    booster = model.get_booster()
    schema = replace(Schema.of(booster), classes=classes, missing=None, missing_code=None)
    is_nan = model.missing != model.missing
    if not is_nan:
        schema = replace(schema, missing=float(model.missing), missing_code=True)
    schema.save(booster)
    return model


def _load_model(model: Any, fname: Any) -> Schema:
    """Load a model and its value of `missing` into an estimator, and return its schema."""
    xgb.XGBModel.load_model(model, fname)
    schema = Schema.of(model.get_booster())
    if schema.missing is not None:
        model.missing = schema.missing
    return schema


def _as_stock(model: xgb.XGBModel, stock: type[Stock]) -> Stock:
    attributes = dict(vars(model))
    attributes.pop("_classes", None)
    plain = object.__new__(stock)
    plain.__dict__.update(copy.deepcopy(attributes))
    return plain


def _versioned_state(attributes: Any) -> dict[str, Any]:
    """Return the state to pickle: XGBoost's attributes as they are, and aliquot's under one key."""
    state = dict(attributes)
    state[_PICKLE_KEY] = {"version": _PICKLE_VERSION, "classes": state.pop("_classes", None)}
    return state


def _attributes_in(state: dict[str, Any], model: xgb.XGBModel) -> dict[str, Any]:
    """Return the attributes that a pickled state stands for."""
    if _PICKLE_KEY not in state:  # a release without versions pickled the attributes as they were
        return state
    attributes = dict(state)
    own = attributes.pop(_PICKLE_KEY)
    check_pickle_version(model, own["version"], _PICKLE_VERSION)
    if own["classes"] is not None:
        attributes["_classes"] = own["classes"]
    return attributes


def _number_training_labels(y: Any, xgb_model: Any) -> tuple[Any, Classes | None]:
    """Number the labels by their own classes, or by those of a model that training continues."""
    if xgb_model is None:
        return _number_labels(y, None)
    if isinstance(xgb_model, xgb.XGBModel):
        xgb_model = xgb_model.get_booster()
    known = Schema.of(xgb.Booster(model_file=xgb_model)).classes
    return _number_labels(y, known) if known else (y, None)


def _number_eval_set(eval_set: Any, y: Any, numbers: Any, classes: Classes) -> list[Any]:
    """Number the labels of each evaluation set. `numbers` are those of the training labels `y`."""
    numbered = []
    for features, labels in eval_set:
        if labels is y:  # XGBoost recognizes the training set by identity
            numbered.append((features, numbers))
        else:
            own_numbers, _ = _number_labels(labels, classes)
            numbered.append((features, own_numbers))
    return numbered


def _number_labels(y: Any, known: Classes | None) -> tuple[Any, Classes | None]:
    """Return the labels as XGBoost takes them, and the classes if they had to be numbered."""
    if hasattr(y, "__cuda_array_interface__"):
        return y, None
    labels = to_numpy(y)
    if not is_one_column(labels):
        return y, None
    if labels.dtype.kind == "f" and _are_whole(labels):
        labels = labels.astype(np.int64)
    is_text_or_integer = labels.dtype.kind in "OUTiu"
    if known is None and not is_text_or_integer:
        return y, None
    numbers, classes = encode_classes(arrow_ids(labels, "y"), known)
    if classes == tuple(range(len(classes))):
        return y, None
    return numbers, classes


def _are_whole(floats: NDArray[Any]) -> bool:
    return bool((abs(floats) < _MAX_EXACT_INTEGER).all() and (floats % 1 == 0).all())
