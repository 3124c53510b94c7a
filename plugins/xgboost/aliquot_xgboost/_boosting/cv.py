"""`cv`: `xgb.cv` runs the rounds and makes the table, on folds of one binned table."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xgboost as xgb

import aliquot
from aliquot.hosts import limit_threads
from aliquot.rows import SamplerLike
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.booster import GrowFolds
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.folds import FoldOptions, folds_of
from aliquot_xgboost._boosting.matrix_calls import cv_on_matrix
from aliquot_xgboost._boosting.request import Request, call_on_matrix, open_training
from aliquot_xgboost._boosting.trainer import Evals, Plan
from aliquot_xgboost._boosting.training import Training
from aliquot_xgboost._data.prepared import DataOptions, with_defaults


def cv(
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any,
    label: Any = None,
    num_boost_round: int = 200,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    seed: int = 0,
    shuffle: bool = True,
    metrics: str | Sequence[str] = (),
    obj: Any = None,
    custom_metric: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    callbacks: Sequence[xgb.callback.TrainingCallback] | None = None,
    rate: float | Mapping[Any, float] | None = None,
    sampler: SamplerLike | None = None,
    **options: Unpack[DataOptions],
) -> Any:
    """Return the table of `xgb.cv`, from any source, with each fold trained as by `train`.

    A source is binned once, so all folds share the cut points of all the rows. A `DMatrix` is
    split by `xgb.cv` itself, and takes the number of rounds in the place of `label`.
    Arguments from `nfold` to `callbacks` are as in `xgb.cv`, and the rest as in `train`.

    Args:
        folds: A scikit-learn splitter, or pairs of the rows to train on and to test on.
        seed: For the folds. The trees' is that of `params`.

    Keyword Args:
        group: Ids, or their column. Rows that share one are in one fold, as a query's are. A
            splitter is given them as its `groups`.
    """
    arguments = {
        "params": params,
        "num_boost_round": num_boost_round,
        "metrics": metrics,
        "obj": obj,
        "custom_metric": custom_metric,
        "maximize": maximize,
        "early_stopping_rounds": early_stopping_rounds,
        "as_pandas": as_pandas,
        "verbose_eval": verbose_eval,
        "show_stdv": show_stdv,
        "callbacks": list(callbacks or ()),
    }
    request = Request(data, label, with_defaults(options), arguments, rate, sampler)
    splits = FoldOptions(nfold, stratified, folds, seed, shuffle)
    if isinstance(data, xgb.DMatrix):
        call = call_on_matrix(request)
        return cv_on_matrix(replace(call, arguments=call.arguments | splits._asdict()))
    if xgb.collective.get_world_size() > 1:
        raise aliquot.InvalidValueError("cv takes a source on one worker only; give it a DMatrix")
    whole, table, settings = open_training(request, has_folds=folds is not None)
    trainings = []
    samplers = []
    for train_rows, test_rows in folds_of(splits, table.targets):
        train = table.take(train_rows)
        test = table.take(test_rows)
        evals = EvalSet("train", train), EvalSet("test", test)
        plan = replace(whole.plan, table=train, evals=evals)
        trainings.append(replace(whole, plan=plan))
        samplers.append(request.sampling_callbacks(settings, train.targets))
    return _cross_validate(trainings, samplers, seed)


def _cross_validate(trainings: list[Training], samplers: list[list[Any]], seed: int) -> Any:
    """Run `xgb.cv` on folds that are already made, each with its own sampling callbacks.

    `xgb.cv` insists on splitting a matrix. So it is given a blank one, and its `fpreproc` hook puts
    each fold's own matrices in the place of the pieces.
    """
    whole = trainings[0]
    loop_matrices = (training.loop_matrices() for training in trainings)

    def next_fold(blank_train: Any, blank_test: Any, params: Any) -> tuple[Any, Any, Any]:
        matrix, evals = next(loop_matrices)
        return matrix, _test_matrix(evals), params

    def plan_of(number: int, fold: Any) -> Plan | None:
        return None if whole.reason else trainings[number].plan

    grow = GrowFolds(plan_of)
    folds = _Folds([training.plan for training in trainings], samplers)
    callbacks = [grow, folds, *(whole.arguments.get("callbacks") or ())]
    with closing(grow), limit_threads(whole.threads):
        return _host.stock_cv(
            dtrain=xgb.DMatrix(np.zeros((1, 1)), nthread=1),
            folds=[([0], [0])] * len(trainings),
            fpreproc=next_fold,
            seed=seed,
            **whole.arguments | {"callbacks": callbacks},
        )


def _test_matrix(evals: Evals) -> xgb.DMatrix:
    return next(matrix for matrix, name in evals if name == "test")


class _Fold(xgb.training.CVPack):
    """A fold as callbacks see it. Its real matrices are built only if one asks for them."""

    def __init__(self, stock: xgb.training.CVPack, plan: Plan) -> None:
        self.bst = stock.bst
        self.watchlist = stock.watchlist
        self._loop_matrix = stock.dtrain
        self._plan = plan

    @property
    def dtrain(self) -> xgb.DMatrix:  # type: ignore[override]
        training, _ = self._plan.matrices()
        return training

    @property
    def dtest(self) -> xgb.DMatrix:  # type: ignore[override]
        _, evals = self._plan.matrices()
        return _test_matrix(evals)

    def update(self, iteration: int, fobj: Any) -> None:
        self.bst.update(self._loop_matrix, iteration, fobj)


class _Folds(xgb.callback.TrainingCallback):
    """Puts `_Fold` in the place of XGBoost's folds, and shows each booster to its own sampler."""

    def __init__(self, plans: list[Plan], samplers: list[list[Any]]) -> None:
        super().__init__()
        self._plans = plans
        self._samplers = samplers

    def before_training(self, model: Any) -> Any:
        model.cvfolds = list(map(_Fold, model.cvfolds, self._plans))
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for fold, samplers in zip(model.cvfolds, self._samplers, strict=True):
            for sampler in samplers:
                sampler.before_iteration(fold.bst, epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        for fold, samplers in zip(model.cvfolds, self._samplers, strict=True):
            for sampler in samplers:
                sampler.after_training(fold.bst)
        return model
