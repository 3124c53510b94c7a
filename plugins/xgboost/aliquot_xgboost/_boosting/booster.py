"""Letting XGBoost run its loop and its callbacks, while aliquot grows the trees.

A booster takes trees only by loading a whole model, which is too slow for every round. So the loop
is given a `GrowingBooster`, which loads the new trees only when something needs them.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xgboost as xgb

from aliquot_xgboost._boosting.trainer import Evals, Plan, Trainer
from aliquot_xgboost._callback.feed import FedBooster, Feed


def _without_trees(name: str) -> Callable[..., Any]:
    """Return a method that does not need the trees, and so goes straight to the plain booster."""

    def method(self: "GrowingBooster", *arguments: Any, **keywords: Any) -> Any:
        return getattr(self.trainer.booster, name)(*arguments, **keywords)

    return method


def _attribute_without_trees(name: str) -> Any:
    """Return a property that does not need the trees, and so is the plain booster's."""
    return property(
        lambda self: getattr(self.trainer.booster, name),
        lambda self, value: setattr(self.trainer.booster, name, value),
    )


def _changing_params(name: str) -> Callable[..., Any]:
    """Return a method of the plain booster, after which the parameters must be read again."""

    def method(self: "GrowingBooster", *arguments: Any, **keywords: Any) -> Any:
        self.trainer.note_new_params()
        return getattr(self.trainer.booster, name)(*arguments, **keywords)

    return method


def _changing_trees(name: str) -> Callable[..., Any]:
    """Return a method of the plain booster, after which the trees must be read again."""

    def method(self: "GrowingBooster", *arguments: Any, **keywords: Any) -> Any:
        self.trainer.discard_state()
        return getattr(self.trainer.booster, name)(*arguments, **keywords)

    return method


class GrowingBooster(FedBooster):
    """A view of a plain booster, which sends each round to a `Trainer`.

    The view and the plain booster share one `__dict__`, so an attribute that a callback sets on the
    view is on the booster that training returns. A callback may keep the view after training.
    """

    __slots__ = ("_evals", "_training", "trainer")

    def __init__(self, trainer: Trainer, training: xgb.DMatrix, evals: Evals) -> None:
        """`training` and `evals` are what XGBoost's loop holds, which may be placeholders."""
        self.__dict__ = vars(trainer.booster)
        self.trainer = trainer
        self._training: xgb.DMatrix | None = training
        self._evals: Evals | None = evals

    def __del__(self) -> None:
        """Free nothing, since the plain booster owns the model."""

    @property
    def handle(self) -> Any:  # type: ignore[override]
        """The booster's handle, with all the trees loaded. Every call into XGBoost reads it."""
        self.trainer.load_trees()
        return self.trainer.booster.handle

    def update(self, dtrain: xgb.DMatrix, iteration: int, fobj: Any = None) -> None:
        if dtrain is self._training and fobj is self.trainer.objective:
            self.trainer.update(iteration)
        else:
            self.trainer.discard_state()
            self.trainer.booster.update(dtrain, iteration, fobj)

    def eval_set(
        self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True
    ) -> str:
        if list(evals) == self._evals:
            return self.trainer.evaluate(iteration, feval, output_margin)
        line = self.trainer.evaluate_others(evals, iteration, feval, output_margin)
        return line or super().eval_set(evals, iteration, feval, output_margin)

    def predict(self, data: xgb.DMatrix, *arguments: Any, **options: Any) -> Any:
        if not arguments and options.keys() <= {"output_margin", "strict_shape"}:
            predictions = self.trainer.predict(data, **options)
            if predictions is not None:
                return predictions
        return super().predict(data, *arguments, **options)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        saved = self.trainer.saved_model() if raw_format == "ubj" else None
        return saved or super().save_raw(raw_format)

    def save_model(self, fname: Any) -> None:
        is_binary = isinstance(fname, str | os.PathLike) and Path(fname).suffix == ".ubj"
        saved = self.trainer.saved_model() if is_binary else None
        if saved:
            with suppress(OSError):  # XGBoost then raises its own error
                Path(fname).expanduser().write_bytes(saved)
                return
        super().save_model(fname)

    def num_boosted_rounds(self) -> int:
        return self.trainer.n_rounds

    def feed(self, feed: Feed) -> None:
        self.trainer.feed(feed)

    def reset(self) -> xgb.Booster:
        """Do nothing. Loading the trees leaves nothing to reset, and this would load them again."""
        return self

    def close(self) -> None:
        """End the training. The view's trees are still loaded only when they are needed."""
        self.trainer.close()
        self._training = None
        self._evals = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle and copy the view as a plain `xgb.Booster`, which loads without aliquot."""
        return object.__new__, (xgb.Booster,), self.__getstate__()

    feature_names = _attribute_without_trees("feature_names")
    feature_types = _attribute_without_trees("feature_types")
    attr = _without_trees("attr")
    attributes = _without_trees("attributes")
    num_features = _without_trees("num_features")
    set_attr = _without_trees("set_attr")
    load_config = _changing_params("load_config")
    set_param = _changing_params("set_param")
    boost = _changing_trees("boost")
    load_model = _changing_trees("load_model")


class Grow(xgb.callback.TrainingCallback):
    """Puts a `GrowingBooster` in the place of the loop's own. It goes first among the callbacks."""

    def __init__(self, plan: Plan, training: xgb.DMatrix, evals: Evals) -> None:
        super().__init__()
        self._plan = plan
        self._training = training
        self._evals = evals
        self.booster: GrowingBooster | None = None

    def before_training(self, model: xgb.Booster) -> GrowingBooster:
        self.booster = GrowingBooster(Trainer(model, self._plan), self._training, self._evals)
        return self.booster


class GrowAgain(xgb.callback.TrainingCallback):
    """Makes a new view if a callback has replaced the booster. It goes last among the callbacks."""

    def __init__(self, grow: Grow) -> None:
        super().__init__()
        self._grow = grow

    def before_training(self, model: xgb.Booster) -> xgb.Booster:
        if model is self._grow.booster:
            return model
        booster = self._grow.before_training(model)
        booster.trainer.discard_state()
        return booster


class GrowFolds(xgb.callback.TrainingCallback):
    """Puts a `GrowingBooster` in the place of each fold's booster in `xgb.cv`.

    `plan_of(number, fold)` returns a fold's plan, or `None` to leave the fold to XGBoost.
    """

    def __init__(self, plan_of: Callable[[int, Any], Plan | None]) -> None:
        super().__init__()
        self._plan_of = plan_of
        self._boosters: list[GrowingBooster] = []

    def before_training(self, model: Any) -> Any:
        for number, fold in enumerate(model.cvfolds):
            plan = self._plan_of(number, fold)
            if plan is not None:
                fold.bst = GrowingBooster(Trainer(fold.bst, plan), fold.dtrain, fold.watchlist)
                self._boosters.append(fold.bst)
        return model

    def close(self) -> None:
        for booster in self._boosters:
            booster.close()
