"""`train`: check the request, sketch the data, choose who grows the trees, and boost."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.rows import SamplerLike
from aliquot_xgboost._boosting.request import Request, job_of


def train(
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any,
    label: Any = None,
    num_boost_round: int = 200,
    rate: float | Mapping[Any, float] | None = None,
    *,
    sampler: SamplerLike | None = None,
    seed: int | None = None,
    group: Any = None,
    evals: Sequence[tuple[Any, str]] | None = None,
    obj: Any = None,
    custom_metric: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[xgb.callback.TrainingCallback] | None = None,
    columns: Sequence[str | int] | None = None,
    filter: Any = None,
    weight: Any = None,
    qid: Any = None,
    base_margin: Any = None,
    cuts: Any = None,
    missing: float | None = None,
    external_memory: bool = False,
    memory_limit: int | str | None = None,
    max_bin: int | None = None,
    ref: xgb.DMatrix | None = None,
    eps: float | None = None,
    sketcher: str | Sketcher = "quantile",
    nthread: int | None = None,
    device: str | Backend = "auto",
    registry: aliquot.Registry | None = None,
) -> xgb.Booster:
    """Train as `xgb.train` does, from any source, to a model as good in less time.

    By default a tree's splits are searched on a sample that grows as the gains shrink, and its
    leaves come from all the rows. `report(booster)` says what was sampled, when, and why.
    Arguments from `evals` to `callbacks` are as in `xgb.train`, and the rest as in `matrix`.

    Args:
        data: Any source that can be read more than once, or what `prepare` made of one.
        label: For a classifier it may be text. The sorted labels are then its classes.
        rate: The share of the rows in a round. With it or a `sampler`, XGBoost grows each tree
            on a sample alone, which can cost accuracy. With 1, a sampler that takes a rate keeps
            all the rows.
        sampler: For a `rate`, it is by default disjoint random shards that take turns.
        seed: By default that of `params`.
        group: Ids, or their column. Rows that share one are in or out together. So without a
            `rate` or a `sampler`, every round uses all the rows.
        evals: `(data, name)` pairs. `data` is a `DMatrix`, prepared, a pair `(features, label)`,
            or a source with the columns named here as `label`, `weight`, `qid` and `base_margin`.
        obj: It must take its labels from the matrix that it is given, which may have only a
            sample of the rows, or no features.
    """
    options = {
        "columns": columns,
        "filter": filter,
        "weight": weight,
        "qid": qid,
        "base_margin": base_margin,
        "group": group,
        "cuts": cuts,
        "missing": missing,
        "external_memory": external_memory,
        "memory_limit": memory_limit,
        "max_bin": max_bin,
        "ref": ref,
        "eps": eps,
        "sketcher": sketcher,
        "nthread": nthread,
        "device": device,
        "registry": registry,
    }
    arguments = {
        "params": params,
        "num_boost_round": num_boost_round,
        "obj": obj,
        "custom_metric": custom_metric,
        "maximize": maximize,
        "early_stopping_rounds": early_stopping_rounds,
        "evals_result": evals_result,
        "verbose_eval": verbose_eval,
        "xgb_model": xgb_model,
        "callbacks": callbacks,
    }
    job = job_of(Request(data, label, options, arguments, rate, sampler, seed, evals or ()))
    return job.train()
