"""`train`: check the request, open the data, choose who grows the trees, and boost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.rows import SamplerLike
from aliquot_xgboost._boosting.matrix_calls import train_on_matrix
from aliquot_xgboost._boosting.request import Request, call_on_matrix, open_training
from aliquot_xgboost._data.schema import SaveSchema, Schema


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

    `report(booster)` says who grew the trees, and on how many of the rows. Arguments from `evals`
    to `callbacks` are as in `xgb.train`, and the rest as in `matrix`.

    Args:
        params: XGBoost's parameters. With `"split_search": "exact"` among them, every bin of every
            column is searched on all the rows, as XGBoost does.
        data: Any source that can be read more than once, what `prepare` made of one, or a
            `DMatrix`. With a `DMatrix` the arguments go on as in `xgb.train`: rounds, then `evals`.
        label: For a classifier it may be text. The sorted labels are then its classes.
        rate: The fraction of the rows that a tree's splits are searched on, which can cost
            accuracy. Leaves still come from all the rows. With 1, all the rows are searched.
        sampler: It draws those rows. By default they are drawn by the size of their gradients.
        seed: By default that of `params`.
        group: Ids, or their column. Rows that share one are in or out together. So without a
            `rate` or a `sampler`, every round uses all the rows.
        evals: `(data, name)` pairs. `data` is a `DMatrix`, prepared, a pair `(features, label)`,
            or a source with the columns named here as `label`, `weight`, `qid` and `base_margin`.
        memory_limit: Bins that would take over half of it are paged from the temporary directory.
        external_memory: Page them whatever their size.
        obj: It must take its labels from the matrix that it is given, which may have no features.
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
        "callbacks": list(callbacks or ()),
    }
    request = Request(data, label, options, arguments, rate, sampler, seed, evals or ())
    if isinstance(data, xgb.DMatrix):
        schema = Schema.of(data)
        if xgb_model is not None and schema.columns:
            schema.check_kinds(Schema.of(xgb.Booster(model_file=xgb_model)))
        if schema != Schema():
            arguments["callbacks"] = [SaveSchema(schema), *(callbacks or ())]
        return train_on_matrix(call_on_matrix(request), saves_report=True)
    training, table, settings = open_training(request)
    sampling = request.sampling_callbacks(settings, table.targets)
    callbacks = [SaveSchema(table.schema), *sampling, *training.arguments["callbacks"]]
    arguments = training.arguments | {"callbacks": callbacks}
    return replace(training, arguments=arguments).train(saves_report=True)
