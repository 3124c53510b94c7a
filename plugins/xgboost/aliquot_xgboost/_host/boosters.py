"""Making a booster predict, start and update in ways that XGBoost has no call for."""

from __future__ import annotations

import inspect
import json
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot_xgboost._host.matrices import is_binned
from aliquot_xgboost._host.settings import Settings
from aliquot_xgboost._host.versions import VERSION
from aliquot_xgboost._lazy import sparse

# These are the functions that `enable` replaces, as they were.
stock_train = inspect.unwrap(xgb.training.train)
stock_cv = inspect.unwrap(xgb.training.cv)

_SHADOWED = ("update", "__getstate__")  # the methods that `intercept_update` shadows


def as_predictable(batch: Any) -> Any:
    """Return a batch for `inplace_predict`, which takes SciPy's `csr_matrix` but no `csr_array`."""
    return sparse.csr_matrix(batch) if sparse.issparse(batch) else batch


def predict_rows(
    booster: xgb.Booster,
    settings: Settings,
    rows: Any,
    base_margin: Any,
    *,
    output_margin: bool,
    rounds: tuple[int, int],
) -> Any:
    """Predict from numbers alone, which for a categorical column are the model's own codes."""
    if settings.tree_method == "gblinear":  # it cannot predict in place
        matrix = xgb.DMatrix(rows, base_margin=base_margin)
        return booster.predict(
            matrix, output_margin=output_margin, iteration_range=rounds, validate_features=False
        )
    return booster.inplace_predict(
        as_predictable(rows),
        predict_type="margin" if output_margin else "value",
        base_margin=base_margin,
        iteration_range=rounds,
        validate_features=False,
    )


def boosters_of(model: Any) -> list[xgb.Booster]:
    """Return the booster that a callback is given, or in `xgb.cv` that of each fold."""
    return [model] if isinstance(model, xgb.Booster) else [fold.bst for fold in model.cvfolds]


def intercept_update(
    booster: xgb.Booster, handler: Callable[[xgb.Booster, xgb.DMatrix, int, Any], None]
) -> None:
    """Send the booster's next `update` to `handler(booster, matrix, iteration, objective)`.

    XGBoost shows a callback the booster but never the training matrix, which only `update`
    receives. The booster is made by `xgb.train` or `xgb.cv`, so it cannot be of a subclass. A
    stand-in for it would have to share its handle, and every other callback would see the stand-in.
    So `update` is shadowed on this one instance, for one call, and is restored before `handler`
    runs. `__getstate__` is shadowed with it, so that a pickle made in the meantime is a plain
    booster's.
    """

    def update(dtrain: xgb.DMatrix, iteration: int, fobj: Any = None) -> None:
        release_update(booster)
        handler(booster, dtrain, iteration, fobj)

    def state() -> dict[str, Any]:
        stock = xgb.Booster.__getstate__(booster)
        return {name: value for name, value in stock.items() if name not in _SHADOWED}

    if "update" in vars(booster):
        raise aliquot.InvalidValueError("two callbacks sample the rows of one booster; keep one")
    vars(booster).update(update=update, __getstate__=state)


def release_update(booster: xgb.Booster) -> None:
    """Undo `intercept_update`, if it is in effect."""
    for name in _SHADOWED:
        vars(booster).pop(name, None)


def grow_stump(settings: Settings, matrix: xgb.DMatrix) -> str:
    """Update a scratch booster once, and return the intercept that XGBoost found for it."""
    signed_seed = (settings.seed + 2**63) % 2**64 - 2**63
    params: dict[str, Any] = {
        "objective": settings.objective,
        **settings.objective_options,
        "num_class": settings.num_class,
        "nthread": 1 if getattr(matrix, "nthread", None) == 1 else settings.threads,
        "device": settings.device,
        "validate_parameters": False,
        "seed": signed_seed,
    }
    if settings.tree_method == "gblinear":
        params["booster"] = "gblinear"
    else:
        params |= {"tree_method": settings.tree_method, "max_bin": settings.max_bin, "max_depth": 1}
    scratch = xgb.Booster(params, [matrix])
    scratch.update(matrix, 0)
    if VERSION < (3, 3):  # boosters share a random generator, which a new booster seeds again
        xgb.Booster({"seed": signed_seed, "num_feature": 1}).save_config()
    learner = json.loads(scratch.save_config())["learner"]
    return str(learner["learner_model_param"]["base_score"])


@contextmanager
def started_from(booster: xgb.Booster, settings: Settings, whole: xgb.DMatrix) -> Iterator[None]:
    """Let the first update in the block use the intercept and the cuts that all the rows give.

    XGBoost settles both in its first update, from the weights of the moment. So a scratch booster
    grows a stump first. A plain `DMatrix` keeps the cuts, and the intercept is copied over.
    """
    needs_intercept = settings.fits_intercept and not booster.num_boosted_rounds()
    if needs_intercept:
        booster.set_param("base_score", grow_stump(settings, whole))
        booster.save_config()  # this makes XGBoost apply the parameter
    elif not is_binned(whole):
        grow_stump(settings, whole)
    try:
        yield
    finally:
        if needs_intercept:  # setting `base_score` has switched this off
            booster.set_param("boost_from_average", "1")


@contextmanager
def on_one_thread(booster: xgb.Booster, threads: int) -> Iterator[None]:
    """Keep a booster to one thread in the block, and then give it `threads` again.

    Idle OpenMP threads would spin against ours.
    """
    booster.set_param({"nthread": 1, "n_jobs": 1})
    try:
        yield
    finally:
        booster.set_param({"nthread": threads, "n_jobs": threads})


def ready_to_predict(booster: xgb.Booster, matrix: xgb.DMatrix) -> None:
    """Let a booster with no trees predict. From 3.5 it must first have seen its columns."""
    if VERSION >= (3, 5) and not booster.num_boosted_rounds():
        booster.predict(matrix, training=True, validate_features=False)


def training_margins(booster: xgb.Booster, matrix: xgb.DMatrix) -> NDArray[np.float32]:
    """Return the margins that the next round starts from.

    Before 3.5, a model with no trees puts its intercept through the link only while it trains.
    """
    is_new = not booster.num_boosted_rounds()
    return booster.predict(matrix, output_margin=True, training=is_new, validate_features=False)


def boost_nothing(booster: xgb.Booster, matrix: xgb.DMatrix) -> None:
    """Add a round of trees that predict 0. The model then has the matrix's categories."""

    def zero_gradients(margin: NDArray[Any], _: xgb.DMatrix) -> tuple[Any, Any]:
        return np.zeros_like(margin), np.ones_like(margin)

    booster.update(matrix, 0, zero_gradients)


def sketch_when_asked(matrix: xgb.DMatrix, max_bin: int) -> None:
    """Let `get_quantile_cut` answer as it does once XGBoost has trained on the matrix.

    A plain `DMatrix` has no cuts until XGBoost sketches it, and sketching it now would cost the
    time that aliquot saves. The matrix is the user's, so it cannot be of a subclass. The method is
    therefore shadowed on this one instance, until its first call.
    """
    owner = weakref.ref(matrix)  # a cycle would keep the matrix's memory until a collection

    def get_quantile_cut() -> Any:
        asked: Any = owner()
        del asked.get_quantile_cut
        scratch = xgb.Booster({"max_bin": max_bin, "max_depth": 1}, [asked])
        boost_nothing(scratch, asked)
        return asked.get_quantile_cut()

    vars(matrix)["get_quantile_cut"] = get_quantile_cut
