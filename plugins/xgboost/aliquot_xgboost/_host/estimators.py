"""XGBoost's scikit-learn estimators."""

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
    """Return a stock class's `fit`, such that it builds no matrix and calls `train`.

    In place of its matrix, `train` is given the argument of `matrices_of_fit`. This is the same
    code with two of its global names changed, so XGBoost's own module stays as it is.
    """
    stock = inspect.unwrap(method)
    names = {"train": train, "_wrap_evaluation_matrices": lambda **data: (data, None)}
    if not names.keys() <= {*stock.__code__.co_names}:  # a later XGBoost, which then trains
        return method
    fit = types.FunctionType(stock.__code__, stock.__globals__ | names, closure=stock.__closure__)
    fit.__kwdefaults__ = stock.__kwdefaults__
    return called_like(stock)(fit)


def called_like(stock: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a method the signature of an estimator's, whose keywords may also come by position."""
    by_keyword = xgb.core._deprecate_positional_args
    return lambda method: by_keyword(functools.wraps(stock)(method))


def is_estimators(booster: xgb.Booster) -> bool:
    """Return whether a loaded model was saved by one of scikit-learn's estimators."""
    return booster.attr("scikit_learn") is not None


def matrices_of_fit(data: dict[str, Any]) -> tuple[xgb.DMatrix, list[tuple[xgb.DMatrix, str]]]:
    """Return the training matrix and the `evals` that the stock `fit` would have built."""
    return xgb.sklearn._wrap_evaluation_matrices(**data)


def plain_matrices_of_fit(data: dict[str, Any]) -> tuple[Any, list[tuple[xgb.DMatrix, str]]]:
    """This is `matrices_of_fit` with plain matrices, which XGBoost does not sketch."""
    return matrices_of_fit(data | {"create_dmatrix": lambda ref, **given: xgb.DMatrix(**given)})


def without_qid(x: Any, qid: Any) -> tuple[Any, Any]:
    """Return a ranker's features and query ids, which may be a frame's column `qid`."""
    return xgb.sklearn._get_qid(x, qid)
