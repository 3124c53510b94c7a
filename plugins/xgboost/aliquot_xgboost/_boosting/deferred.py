"""Letting `xgb.train` run its loop and its callbacks, while aliquot grows the trees.

A booster takes trees only by loading a whole model, which is too slow for every round. So while it
trains, its class is `_Deferred`, and it loads the new trees only when something needs them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import xgboost as xgb

from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.fallback import fallback_reason, left_to_xgboost
from aliquot_xgboost._boosting.own_trees import BoostingState
from aliquot_xgboost._data.binning import Binning

_KEY = "_aliquot_own_trees"
_FREE_LOADS, _ROUNDS_A_LOAD = 4, 8  # with more loads than these allow, XGBoost is the faster


class OwnTrees(xgb.callback.TrainingCallback):
    """It goes first among the callbacks. `xgb.train` is given placeholders for the matrices."""

    def __init__(
        self,
        binning: Binning,
        evals: Sequence[EvalSet],
        objective: Any,
        start: Callable[[xgb.Booster], BoostingState],
    ) -> None:
        super().__init__()
        self._binning, self._evals, self._objective = binning, evals, objective
        self._start = start
        self._booster: xgb.Booster | None = None
        self._boosting: BoostingState | None = None
        self._stale = False  # whether the booster lacks some of the trees
        self._loads = 0
        self._matrices: list[xgb.DMatrix] = []  # once XGBoost has taken over
        self._why: str | None = None  # it did
        self.grew = False
        """Whether aliquot grew any of the trees."""
        self.rounds: list[tuple[float, str]] = []
        """Each round's share of the rows, and the reason."""
        blank = binning.placeholder
        self.placeholders = [
            (blank if isinstance(e.data, Binning) else e.data, e.name) for e in evals
        ]
        """`evals` for `xgb.train`. It checks the columns of a user's own matrix."""

    def before_iteration(self, model: xgb.Booster, epoch: int, evals_log: Any) -> bool:
        if self._booster is None:
            self._booster, vars(model)[_KEY], model.__class__ = model, self, _Deferred
        return False

    def after_training(self, model: xgb.Booster) -> xgb.Booster:
        self.close()
        return model

    def close(self) -> None:
        """Leave the booster a plain one, with all its trees."""
        if (booster := self._booster) is not None:
            self._booster, booster.__class__ = None, xgb.Booster
            del vars(booster)[_KEY]
            self._load(booster)
        self._boosting, self._matrices = None, []

    def _load(self, booster: xgb.Booster) -> None:
        if self._stale and self._boosting:
            self._boosting.model.load_into(booster)
            self._stale, self._loads = False, self._loads + 1

    def _update(self, booster: xgb.Booster, iteration: int) -> None:
        settings = _host.Settings.of(booster)  # a callback may have changed them
        why = self._why or fallback_reason(settings, self._binning, self._objective)
        if self._loads > _FREE_LOADS + len(self.rounds) / _ROUNDS_A_LOAD:
            why = why or "a callback reads the model so often"
        if why is None:
            self._boosting = self._boosting or self._start(booster)
            self.rounds.append(self._boosting.add_round(settings, iteration))
            self._stale = self.grew = True
            return
        if not self._matrices:
            self._load(booster)
            self._boosting, self._why, whole = None, why, self._binning.matrix()
            self._matrices = [whole, *(each.matrix(whole) for each in self._evals)]
        booster.update(self._matrices[0], iteration, self._objective)
        self.rounds.append((settings.subsample, left_to_xgboost(why)))

    def _evaluate(self, booster: xgb.Booster, evals: Any, *options: Any) -> str:
        if list(evals) != self.placeholders:
            self._load(booster)
        elif self._boosting and evals:
            return self._boosting.evaluate(*options)
        elif self._matrices:
            evals = [(m, e.name) for m, e in zip(self._matrices[1:], self._evals, strict=True)]
        return booster.eval_set(evals, *options)


@contextmanager
def _plain(booster: xgb.Booster) -> Iterator[OwnTrees]:
    """Let the booster be a plain one for a while, with the trees that it has."""
    own_trees, booster.__class__ = vars(booster).pop(_KEY), xgb.Booster
    try:
        yield own_trees
    finally:
        vars(booster)[_KEY], booster.__class__ = own_trees, _Deferred


def _without_loading(name: str) -> Callable[..., Any]:
    def method(self: xgb.Booster, *arguments: Any, **keywords: Any) -> Any:
        with _plain(self):
            return getattr(self, name)(*arguments, **keywords)

    return method


def _after_loading(name: str) -> Callable[..., Any]:
    def method(self: xgb.Booster, *arguments: Any) -> Any:
        with _plain(self) as own_trees:
            own_trees._load(self)
            return getattr(self, name)(*arguments)

    return method


class _Deferred(xgb.Booster):
    @property
    def handle(self) -> Any:  # type: ignore[override]
        """Every call into XGBoost takes this, so none can see a model that lacks trees."""
        return _after_loading("__getattribute__")(self, "handle")

    def update(self, dtrain: xgb.DMatrix, iteration: int, fobj: Any = None) -> None:
        with _plain(self) as own_trees:
            own_trees._update(self, iteration)

    def eval_set(
        self, evals: Any, iteration: int = 0, feval: Any = None, output_margin: bool = True
    ) -> str:
        with _plain(self) as own_trees:
            return own_trees._evaluate(self, evals, iteration, feval, output_margin)

    def num_boosted_rounds(self) -> int:
        with _plain(self) as own_trees:
            return (
                own_trees._boosting.model.rounds
                if own_trees._boosting
                else self.num_boosted_rounds()
            )

    attr, set_attr, attributes = map(_without_loading, ("attr", "set_attr", "attributes"))
    set_param, save_config = map(_without_loading, ("set_param", "save_config"))
    __getstate__ = _after_loading("__getstate__")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (xgb.Booster,), self.__getstate__()
