"""What aliquot relies on inside XGBoost's scikit-learn estimators."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import xgboost as xgb


def fit_through(
    method: Callable[..., Any], train: Callable[..., xgb.Booster]
) -> Callable[..., Any]:
    """Return a copy of a stock estimator's `fit` that builds no matrix, and calls `train`.

    `train` has the signature of `xgb.train`. In place of a matrix it is given a dict of the raw
    data, from which `matrices_of_fit` can still build the matrices. If a later XGBoost's `fit`
    works differently, `method` is returned as it is, and XGBoost trains.
    """
    # The copy is made from the code object because `fit` reaches both steps through globals of its
    # module, and not through methods or arguments. Each plainer way loses something:
    # - A `fit` of our own would have to repeat XGBoost's checks and bookkeeping, for each class
    #   and each version.
    # - Patching the two globals would affect other threads, and estimators that are not ours.
    # - A subclass can override `_create_dmatrix` and add a callback. But the matrices are due
    #   before the final parameters are handed over, and those decide whether XGBoost needs real
    #   ones. And under `enable`, the estimator is the user's own instance of a stock class.
    stock = inspect.unwrap(method)
    replaced = {"train": train, "_wrap_evaluation_matrices": _without_matrices}
    if not replaced.keys() <= set(stock.__code__.co_names):
        return method
    namespace = stock.__globals__ | replaced
    fit = types.FunctionType(stock.__code__, namespace, closure=stock.__closure__)
    fit.__kwdefaults__ = stock.__kwdefaults__
    return called_like(stock)(fit)


def _without_matrices(**data: Any) -> tuple[dict[str, Any], None]:
    """Return the raw data in place of the training matrix, and no evaluation sets."""
    return data, None


def called_like(stock: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that gives a method the signature and docstring of `stock`.

    As in XGBoost, keyword-only arguments may then also be given by position, with a warning.
    """
    by_keyword = xgb.core._deprecate_positional_args
    return lambda method: by_keyword(functools.wraps(stock)(method))


def was_saved_by_estimator(booster: xgb.Booster) -> bool:
    """Return whether a loaded model was saved by one of scikit-learn's estimators."""
    return booster.attr("scikit_learn") is not None


def matrices_of_fit(data: dict[str, Any]) -> tuple[xgb.DMatrix, list[tuple[xgb.DMatrix, str]]]:
    """Return the training matrix and the `evals` that the stock `fit` would have built."""
    return xgb.sklearn._wrap_evaluation_matrices(**data)


def plain_matrices_of_fit(data: dict[str, Any]) -> tuple[Any, list[tuple[xgb.DMatrix, str]]]:
    """Return the matrices of `fit` as plain `DMatrix` objects, which XGBoost does not sketch."""

    def create_dmatrix(ref: Any, **arguments: Any) -> xgb.DMatrix:
        return xgb.DMatrix(**arguments)

    return matrices_of_fit(data | {"create_dmatrix": create_dmatrix})


def without_qid(x: Any, qid: Any) -> tuple[Any, Any]:
    """Return a ranker's features and query ids. The ids may be a frame's column `qid`."""
    return xgb.sklearn._get_qid(x, qid)
