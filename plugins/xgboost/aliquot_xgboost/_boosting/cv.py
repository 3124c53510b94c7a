"""`cv`: `xgb.cv` runs the rounds and makes the table, on folds of one binned table."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xgboost as xgb

from aliquot.rows import SamplerLike
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.folds import FoldOptions, Rows, folds_of
from aliquot_xgboost._boosting.job import Job, Run
from aliquot_xgboost._boosting.request import Request, job_of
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

    The data is sketched and binned once, so all folds share the cut points of all the rows.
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
        "callbacks": callbacks,
    }
    job = job_of(Request(data, label, with_defaults(options), arguments, rate, sampler))
    splits = FoldOptions(nfold, stratified, folds, seed, shuffle)
    return cross_validate(job, folds_of(splits, job.binning.targets), seed)


def cross_validate(whole: Job, folds: list[tuple[Rows, Rows]], seed: int) -> Any:
    """`xgb.cv` splits a blank matrix, and its `fpreproc` puts each fold's own in that place."""
    jobs = []
    for rows in folds:
        train, test = map(whole.binning.take, rows)
        evals = EvalSet("train", train), EvalSet("test", test)
        jobs.append(replace(whole, binning=train, evals=evals))
    with ExitStack() as stack:
        runs = [stack.enter_context(job.start()) for job in jobs]
        matrices = ((run.matrix, run.evals[1][0]) for run in runs)
        callbacks = [_Folds(jobs, runs), *(whole.arguments.get("callbacks") or ())]
        return _host.stock_cv(
            dtrain=xgb.DMatrix(np.zeros((1, 1))),
            folds=[([0], [0])] * len(runs),
            fpreproc=lambda train, test, params: (*next(matrices), params),
            seed=seed,
            **whole.arguments | {"callbacks": callbacks},
        )


class _Fold(xgb.training.CVPack):
    """A fold as callbacks see it. Its real matrices are built only if one asks for them."""

    def __init__(self, booster: xgb.Booster, job: Job, run: Run) -> None:
        self.bst, self.watchlist, self._job, self._run = booster, run.evals, job, run

    @property
    def dtrain(self) -> xgb.DMatrix:  # type: ignore[override]
        return self._job.binning.matrix()

    @property
    def dtest(self) -> xgb.DMatrix:  # type: ignore[override]
        return self._job.evals[1].matrix(self.dtrain)

    def update(self, iteration: int, fobj: Any) -> None:
        self.bst.update(self._run.matrix, iteration, fobj)


class _Folds(xgb.callback.TrainingCallback):
    """Shows each fold's booster to that fold's driver."""

    def __init__(self, jobs: list[Job], runs: list[Run]) -> None:
        super().__init__()
        self._jobs, self._runs = jobs, runs

    def before_training(self, model: Any) -> Any:
        model.cvfolds = list(map(_Fold, _host.boosters_of(model), self._jobs, self._runs))
        self._tell("before_training", model)
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._tell("before_iteration", model, epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        self._tell("after_training", model)
        return model

    def _tell(self, event: str, model: Any, *arguments: Any) -> None:
        for booster, run in zip(_host.boosters_of(model), self._runs, strict=True):
            if run.driver:
                getattr(run.driver, event)(booster, *arguments)
