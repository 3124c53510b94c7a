"""`xgb.train` and `xgb.cv`, whose rows are in a `DMatrix`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost as xgb

from aliquot.sources import Batch, Source
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.cv import cross_validate
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.fallback import is_sparse
from aliquot_xgboost._boosting.folds import FoldOptions, folds_of
from aliquot_xgboost._boosting.job import Job
from aliquot_xgboost._data.features import densified
from aliquot_xgboost._routing import takeover
from aliquot_xgboost._routing.takeover import Notes, Rows, decline_if


def routed_train(notes: Notes) -> Callable[..., xgb.Booster]:
    @functools.wraps(_host.stock_train)
    def train(*given: Any, **keywords: Any) -> xgb.Booster:
        plan = functools.partial(_train_job, given, keywords)
        if isinstance(job := notes.attempt("xgb.train", plan), Job):
            return job.train()
        booster = _host.stock_train(*given, **keywords)
        return takeover.left_alone(
            booster, dict(zip(["params"], given, strict=False)) | keywords, job
        )

    return train


def routed_cv(notes: Notes) -> Callable[..., Any]:
    @functools.wraps(_host.stock_cv)
    def cv(*given: Any, **keywords: Any) -> Any:
        planned = notes.attempt("xgb.cv", functools.partial(_cv_job, given, keywords))
        return _host.stock_cv(*given, **keywords) if isinstance(planned, str) else planned()

    return cv


def _train_job(given: tuple[Any, ...], keywords: dict[str, Any]) -> Job:
    arguments = _by_name(_host.stock_train, given, keywords)
    matrix, evals, objective = (
        arguments.pop("dtrain"),
        arguments.pop("evals") or [],
        arguments["obj"],
    )
    settings = _settings_of(arguments, matrix)
    decline_if({"evals is no list": not isinstance(evals, list | tuple)})
    decline_if({"an evaluation set is binned": any(type(m) is not xgb.DMatrix for m, _ in evals)})
    if objective is not None:  # it may read anything of its matrix
        arguments["obj"] = lambda margin, _: objective(margin, matrix)
    job = takeover.job_of(arguments, settings, _rows_of(matrix))
    shared = matrix if arguments["custom_metric"] is None else None
    return replace(
        job, evals=[EvalSet(name, job.binning if m is shared else m) for m, name in evals]
    )


def _cv_job(given: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[[], Any]:
    arguments = _by_name(_host.stock_cv, given, keywords)
    matrix, options = arguments.pop("dtrain"), FoldOptions(*map(arguments.pop, FoldOptions._fields))
    settings = _settings_of(arguments, matrix, options.nfold)
    needs_features = "fpreproc", "obj", "custom_metric"
    decline_if({f"{name} may read a fold's features": arguments[name] for name in needs_features})
    decline_if({"its folds can be read only once": isinstance(options.folds, Iterator)})
    del arguments["fpreproc"]
    job = takeover.job_of(arguments, settings, _rows_of(matrix))
    folds = folds_of(options, job.binning.targets)
    return functools.partial(cross_validate, job, folds, options.seed)


def _by_name(stock: Callable[..., Any], given: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(stock).bind(*given, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


def _settings_of(arguments: dict[str, Any], matrix: Any, folds: int = 1) -> _host.Settings:
    kind = type(matrix)
    decline_if({f"a {kind.__name__} does not give its values back": kind is not xgb.DMatrix})
    shape = matrix.num_row(), matrix.num_col()
    settings = takeover.settings_of(arguments, shape, folds)
    decline_if(
        {
            "the table is sparse": is_sparse(matrix.num_nonmissing() / np.prod(shape)),
            "of feature_weights": len(matrix.get_float_info("feature_weights")),
            "the matrix has no label": not len(matrix.get_label()),
        }
    )
    return settings


def _rows_of(matrix: xgb.DMatrix) -> Rows:
    n_rows, sizes = matrix.num_row(), np.diff(matrix.get_uint_info("group_ptr"))
    weight, margin = matrix.get_weight(), matrix.get_base_margin()
    targets = {
        "label": matrix.get_label().reshape(n_rows, -1),
        "weight": weight if len(weight) else None,
        "base_margin": margin.reshape(n_rows, -1) if len(margin) else None,
        "qid": np.arange(len(sizes)).repeat(sizes) if len(sizes) else None,
    }
    return Rows(_MatrixSource(matrix), targets, matrix)


class _MatrixSource(Source):
    """The values of a `DMatrix`: a table if its columns have names, and else an array."""

    def __init__(self, matrix: xgb.DMatrix) -> None:
        self._matrix, self._categories = matrix, _host.categories_of(matrix)
        self.n_rows, width = matrix.num_row(), matrix.num_col()
        self.names = list(matrix.feature_names or (f"f{column}" for column in range(width)))
        if matrix.feature_names:
            self.schema = self._table(np.empty((0, width), np.float32)).schema

    def batches(self, rows: int) -> Iterator[Batch]:
        for start in range(0, n_rows := self._matrix.num_row(), rows):
            numbers = np.arange(start, min(start + rows, n_rows), dtype=np.int32)
            values = densified(self._matrix.slice(numbers, allow_groups=True).get_data())
            yield values if self.schema is None else self._table(values)

    def _table(self, values: Any) -> pa.RecordBatch:
        columns = dict(zip(self.names, np.asfortranarray(values).T, strict=True))
        for name, names in self._categories.items():
            codes = pa.array(columns[name], from_pandas=True).cast(pa.int32())
            columns[name] = pa.DictionaryArray.from_arrays(codes, names)
        return pa.record_batch(columns)
