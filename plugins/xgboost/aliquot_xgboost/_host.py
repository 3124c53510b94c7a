"""What aliquot knows of XGBoost beyond its documented interface.

Each fact is held by a test in `tests/xgboost_plugin/`.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import json
import re
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot._trees import Shard
from aliquot_xgboost._lazy import pa, sparse

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

FORBIDDEN_IN_NAMES = "[]<"

_VERSION = tuple(map(int, re.findall(r"\d+", xgb.__version__)[:2]))

SMOOTHS_QUANTILES = _VERSION >= (3, 4)
"""Whether the quantile and absolute losses have smooth gradients, and no refitted leaves."""

BOUNDS_STEPS = _VERSION >= (3, 5)
"""Whether several losses have, in place of their hessian, a curvature that bounds a leaf's step."""

IGNORES_LIGHT_SUMS = _VERSION < (3, 4)
"""Whether a root or a category under `min_child_weight` has a weight of 0."""

SORTS_PENALIZED = _VERSION < (3, 5)
"""Whether categories are sorted by their values as leaves, and not by gradient over hessian."""

LIMITED_GAIN_HAS_ALPHA = _VERSION >= (3, 4)
"""Whether a gain counts `alpha` when there is a `max_delta_step` or a monotone constraint too."""

HAS_FULL_VECTOR_LEAVES = _VERSION >= (3, 4)
"""Whether trees with vector leaves take categories, and limit their weights as other trees do.

Before, `min_child_weight` forbids no split, and only gives a light output a weight of 0.
"""

GARBLES_NAMES = _VERSION < (3, 4)
"""Whether pandas' categories are cut from their UTF-8 by their lengths in characters."""

NDCG_TOP = 32 if _VERSION < (3, 5) else 2**31 - 1
"""The number of a query's ranks that the metric `ndcg` counts."""

GROWS_AS_TESTED = _VERSION <= (3, 5)
"""Whether our tests have covered this XGBoost. A newer one must pass the self-test."""

# Before 3.5, an objective of these classes is given the round as its first argument.
Objective: Any
TreeObjective: Any
if _VERSION < (3, 5):
    Objective, TreeObjective = xgb.objective.Objective, xgb.objective.TreeObjective
else:
    Objective = TreeObjective = type("NoSuchObjective", (), {})

# `enable` replaces `xgb.train` and `xgb.cv`, and leaves these.
stock_train, stock_cv = xgb.training.train, xgb.training.cv

_LEFT_OUT = ("_constraints", "eval_metric", "verbosity")  # of a booster that has no matrix yet
_INT64, _FLOAT64 = 7, 2  # the codes of the C interface
_SHADOWED = ("update", "__getstate__")


def apart_from_workers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let one worker call a function without the others.

    Making a matrix, or configuring a booster, waits for all the workers. But each thread has its
    own communicator, and a new thread has none.
    """

    @functools.wraps(function)
    def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if xgb.collective.get_world_size() == 1:
            return function(*arguments, **keywords)
        configure = functools.partial(xgb.set_config, **xgb.get_config())
        with ThreadPoolExecutor(1, initializer=configure) as thread:
            return thread.submit(function, *arguments, **keywords).result()

    return run


class _Shard(Shard):
    def check(self) -> None:
        xgb.core._check_call(-self.has_failed)


def shard_of(n_rows: int) -> Shard:
    """Return this worker's rows among those of all, whose kernels call XGBoost's allreduce."""
    core: Any = xgb.core
    shard = _Shard(
        n_rows=n_rows,
        rank=xgb.collective.get_rank(),
        n_workers=xgb.collective.get_world_size(),
        allreduce=ctypes.cast(core._LIB.XGCommunicatorAllreduce, ctypes.c_void_p).value,
        int64_code=_INT64,
        float64_code=_FLOAT64,
        sum_code=xgb.collective.Op.SUM,
    )
    counts = shard.counts(n_rows)
    shard.first_row = int(counts[: shard.rank].sum())
    shard.n_all_rows = int(counts.sum())
    return shard


def as_frame(columns: Mapping[str, NDArray[Any]], categories: Mapping[str, pa.Array]) -> Any:
    """Return float32 columns as a table from which XGBoost takes the categories' names.

    A categorical column holds codes, with NaN for missing. XGBoost reads Arrow buffers from their
    first byte, so every array is made anew. It takes names other than text only from pandas.
    """
    if all(pa.types.is_string(names.type) for names in categories.values()):
        arrays = {name: pa.array(values) for name, values in columns.items()}
        for name, names in categories.items():
            codes = pa.array(columns[name], from_pandas=True).cast(pa.int32())
            arrays[name] = pa.DictionaryArray.from_arrays(codes, pa.array(names.to_pylist()))
        return pa.table(arrays)
    import pandas

    frame: dict[str, Any] = dict(columns)
    for name, names in categories.items():
        codes = np.nan_to_num(columns[name], nan=-1).astype(np.int32)
        frame[name] = pandas.Categorical.from_codes(codes, names.to_numpy(zero_copy_only=False))
    return pandas.DataFrame(frame, copy=False)


def as_predictable(batch: Any) -> Any:
    """Return a batch that `inplace_predict` takes, which sparse matrices are and arrays are not."""
    return sparse.csr_matrix(batch) if sparse.issparse(batch) else batch


def predict_rows(
    booster: xgb.Booster, settings: Settings, rows: Any, base: Any, *, margin: bool, rounds: Any
) -> Any:
    """Predict from numbers alone, which for a categorical column are the model's own codes."""
    options = {"iteration_range": rounds, "validate_features": False}
    if settings.tree_method == "gblinear":  # it cannot predict in place
        return booster.predict(xgb.DMatrix(rows, base_margin=base), output_margin=margin, **options)
    kind = "margin" if margin else "value"
    return booster.inplace_predict(
        as_predictable(rows), predict_type=kind, base_margin=base, **options
    )


def fit_through(owner: type[xgb.XGBModel], train: Callable[..., xgb.Booster]) -> Callable[..., Any]:
    """Return a stock class's `fit`, such that it builds no matrix and calls `train`.

    In place of its matrix, `train` is given the argument of `matrices_of_fit`. This is the same
    code with two of its global names changed, so XGBoost's own module stays as it is.
    """
    stock = inspect.unwrap(owner.fit)
    names = {"train": train, "_wrap_evaluation_matrices": lambda **data: (data, None)}
    if not names.keys() <= {*stock.__code__.co_names}:  # a later XGBoost, which then trains
        return owner.fit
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


def categories_of(matrix: xgb.DMatrix | xgb.Booster | None) -> dict[str, pa.Array]:
    """Return the names of the categories in each of a matrix's categorical columns."""
    if matrix is None or "c" not in (matrix.feature_types or ()):
        return {}
    found = matrix.get_categories(export_to_arrow=True).to_arrow()
    categories = {name: names for name, names in found if names is not None}
    for name, names in categories.items():
        try:
            names.validate(full=True)
        except pa.ArrowInvalid:
            raise aliquot.InvalidValueError(
                f"XGBoost has garbled the categories of {name!r}. Before 3.4 it does so to names "
                "from pandas that are not ASCII; train with a newer one"
            ) from None
    return categories


def may_be_garbled(names: pa.Array) -> bool:
    """The first byte that is not ASCII always survives, though the rest may be valid text."""
    is_text = pa.types.is_string(names.type)
    return GARBLES_NAMES and is_text and not "".join(names.to_pylist()).isascii()


def between_ends(
    cuts: NDArray[np.float32], least: np.float32, greatest: np.float32
) -> NDArray[np.float32]:
    """Return a column of `reference_rows`, for ascending cuts in `(least, greatest]`.

    With bins to spare, XGBoost makes a cut of the last value too. So that is put just above the
    maximum, where it parts no rows.
    """
    values = np.append(least, cuts)
    above = np.nextafter(greatest, np.finfo(np.float32).max)
    return values if values[-1] == greatest else np.append(values, above)


def reference_rows(boundaries: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    """Return rows that XGBoost, sketching them, cuts at exactly these boundaries.

    Each column is `[minimum, *inner cuts, maximum]`, strictly ascending and padded with NaN. With
    any lower maximum, a row above it goes one way in training and another in prediction.
    """
    rows = np.full((max(1, *map(len, boundaries)), len(boundaries)), np.nan, np.float32)
    for column, values in enumerate(boundaries):
        rows[: len(values), column] = values
    return rows


def numbers_in(option: str) -> list[float]:
    """Return the numbers of a configuration's value, such as `"0.7"` or `"[0.1, 0.9]"`."""
    return [float(part) for part in option.strip("[]()").split(",") if part.strip()]


@dataclass(frozen=True)
class Settings:
    """What sampling must know of a booster, with XGBoost's aliases and defaults resolved."""

    objective: str
    objective_options: dict[str, str]
    classes: str
    seed: int
    threads: int
    device: str
    tree_method: str
    """`"gblinear"` for that booster."""
    max_bin: int
    tree_options: dict[str, str]
    subsample: float
    drops_trees: bool
    fits_intercept: bool
    metrics: list[dict[str, Any]]
    """The configuration of each metric. The default one is listed after the first evaluation."""

    @classmethod
    def of(cls, booster: xgb.Booster) -> Settings:
        learner = json.loads(booster.save_config())["learner"]
        context, model = learner["generic_param"], learner["learner_model_param"]
        objective, trees = _flat(learner["objective"]), _flat(learner["gradient_booster"])
        drops = (float(trees.get(name, 0)) for name in ("rate_drop", "one_drop"))
        return cls(
            objective=objective.pop("name"),
            objective_options=objective,
            classes=model["num_class"],
            seed=int(context["seed"]) % 2**64,
            threads=int(context["nthread"]),
            device=context["device"],
            tree_method=trees.get("tree_method", "gblinear").replace("auto", "hist"),
            max_bin=int(trees.get("max_bin", 256)),
            tree_options=learner["learner_train_param"] | trees,
            subsample=float(trees.get("subsample", 1)),
            drops_trees=any(drops) or learner["gradient_booster"]["name"] == "dart",
            fits_intercept=model["boost_from_average"] == "1",
            metrics=learner["metrics"],
        )

    @classmethod
    def expected(cls, params: Any, model: xgb.Booster | None) -> Settings:
        """Return the settings that `xgb.train` will have, before there is a matrix.

        They lack the constraints, which XGBoost cannot read without the columns.
        """
        pairs = params.items() if isinstance(params, Mapping) else params
        kept = [(name, value) for name, value in pairs if not name.endswith(_LEFT_OUT)]
        with xgb.config_context(verbosity=0):  # it is for training to warn, once
            some_columns = [] if model else [("num_feature", 1)]
            return cls.of(xgb.Booster([*kept, *some_columns], model_file=model))

    @property
    def objective_key(self) -> str:
        """All that the gradients and the intercept depend on, beside the targets."""
        return repr((self.objective, self.objective_options, self.classes))

    @property
    def has_vector_leaves(self) -> bool:
        return self.tree_options["multi_strategy"] == "multi_output_tree"

    @property
    def refits_leaves(self) -> bool:
        """Whether leaves are quantiles of their residuals, even under a custom objective."""
        return (
            self.objective in ("reg:absoluteerror", "reg:quantileerror") and not SMOOTHS_QUANTILES
        )

    @property
    def ranks(self) -> bool:
        return self.objective.startswith("rank:")

    @property
    def classifies(self) -> bool:
        return self.objective.startswith(("binary:", "multi:"))

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"


def _flat(config: dict[str, Any]) -> dict[str, str]:
    found = {name: value for name, value in config.items() if isinstance(value, str)}
    for part in config.values():
        found = (_flat(part) if isinstance(part, dict) else {}) | found
    return found


def boosters_of(model: Any) -> list[xgb.Booster]:
    """Return the booster that a callback is given, or in `xgb.cv` that of each fold."""
    return [model] if isinstance(model, xgb.Booster) else [fold.bst for fold in model.cvfolds]


def intercept_update(
    booster: xgb.Booster, handler: Callable[[xgb.Booster, xgb.DMatrix, int, Any], None]
) -> None:
    """Send the booster's next `update` to `handler`: the only way a callback can see the matrix.

    The booster is itself again by then, and a pickle made in the meantime shows no trace.
    """

    def update(dtrain: xgb.DMatrix, iteration: int, fobj: Any = None) -> None:
        release_update(booster)
        handler(booster, dtrain, iteration, fobj)

    def state() -> dict[str, Any]:
        return {k: v for k, v in xgb.Booster.__getstate__(booster).items() if k not in _SHADOWED}

    if "update" in vars(booster):
        raise aliquot.InvalidValueError("two callbacks sample the rows of one booster; keep one")
    vars(booster).update(zip(_SHADOWED, (update, state), strict=True))


def release_update(booster: xgb.Booster) -> None:
    for name in _SHADOWED:
        vars(booster).pop(name, None)


def grow_stump(settings: Settings, matrix: xgb.DMatrix) -> str:
    """Update a scratch booster once, and return the intercept that it found."""
    threads = 1 if getattr(matrix, "nthread", None) == 1 else settings.threads
    seed = {"seed": (settings.seed + 2**63) % 2**64 - 2**63}
    params: dict[str, Any] = {"objective": settings.objective, **settings.objective_options}
    params |= {"num_class": settings.classes, "nthread": threads}
    params |= {"device": settings.device, "validate_parameters": False, **seed}
    if settings.tree_method == "gblinear":
        params |= {"booster": "gblinear"}
    else:
        params |= {"tree_method": settings.tree_method, "max_bin": settings.max_bin}
        params |= {"max_depth": 1}
    scratch = xgb.Booster(params, [matrix])
    scratch.update(matrix, 0)
    if _VERSION < (3, 3):  # boosters share a generator, which a new one seeds again
        xgb.Booster(seed | {"num_feature": 1}).save_config()
    return str(json.loads(scratch.save_config())["learner"]["learner_model_param"]["base_score"])


@contextmanager
def started_from(booster: xgb.Booster, settings: Settings, whole: xgb.DMatrix) -> Iterator[None]:
    """Let the first update inside find the intercept and the cuts that all the rows give.

    XGBoost settles both in its first update, from the weights of the moment. So a scratch booster
    grows a stump first. A plain `DMatrix` keeps the cuts, and the intercept is copied over.
    """
    fits = settings.fits_intercept and not booster.num_boosted_rounds()
    intercept = grow_stump(settings, whole) if fits or not is_binned(whole) else None
    if fits:
        booster.set_param("base_score", intercept)
        booster.save_config()  # applies it
    try:
        yield
    finally:
        if fits:
            booster.set_param("boost_from_average", "1")


@contextmanager
def on_one_thread(booster: xgb.Booster, threads: int) -> Iterator[None]:
    """Keep a booster of so many threads to one. Idle OpenMP threads would spin against ours."""
    booster.set_param({"nthread": 1, "n_jobs": 1})
    try:
        yield
    finally:
        booster.set_param({"nthread": threads, "n_jobs": threads})


def ready_to_predict(booster: xgb.Booster, matrix: xgb.DMatrix) -> None:
    """Let a booster with no trees predict. From 3.5 it must first have seen its columns."""
    if _VERSION >= (3, 5) and not booster.num_boosted_rounds():
        booster.predict(matrix, training=True, validate_features=False)


def training_margins(booster: xgb.Booster, matrix: xgb.DMatrix) -> NDArray[np.float32]:
    """Return the margins that the next round starts from.

    Before 3.5, a model with no trees puts its intercept through the link only while it trains.
    """
    is_new = not booster.num_boosted_rounds()
    return booster.predict(matrix, output_margin=True, training=is_new, validate_features=False)


def boost_nothing(booster: xgb.Booster, matrix: xgb.DMatrix) -> None:
    """Add a round of trees that predict 0. The model then has the matrix's categories."""
    booster.update(matrix, 0, lambda margin, _: (np.zeros_like(margin), np.ones_like(margin)))


def is_binned(matrix: xgb.DMatrix) -> bool:
    return isinstance(matrix, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix)


@apart_from_workers
def one_row_like(matrix: xgb.DMatrix, n_targets: int) -> xgb.DMatrix:
    """Return a matrix of one row with the same columns and categories, and so many labels."""
    if matrix.num_row() and not is_binned(matrix):
        row = matrix.slice([0], allow_groups=True)
        row.set_info(weight=np.empty(0), base_margin=np.empty(0))
        return row
    values: Any = np.zeros((1, matrix.num_col()), np.float32)
    if categories := categories_of(matrix):
        values = as_frame(dict(zip(matrix.feature_names or (), values.T, strict=True)), categories)
    row = xgb.DMatrix(values, np.zeros((1, max(n_targets, 1))), enable_categorical=True, nthread=1)
    row.feature_names = matrix.feature_names
    row.feature_types = matrix.feature_types
    return row


class StoredValues(NamedTuple):
    """A matrix's values, under the names that SciPy gives the parts of a CSR matrix."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    data: NDArray[np.float32]
    shape: tuple[int, int]


def stored_values(matrix: xgb.DMatrix) -> StoredValues:
    """Return what `get_data` would, without the copies and checks that SciPy makes.

    A `QuantileDMatrix` gives a value in each bin, which is its lower edge but for the first bin.
    """
    n_stored = matrix.num_nonmissing()
    indptr = np.empty(matrix.num_row() + 1, np.int64)
    parts = indptr, np.empty(n_stored, np.int32), np.empty(n_stored, np.float32)
    addresses = (ctypes.c_void_p(part.ctypes.data) for part in parts)
    core: Any = xgb.core
    core._check_call(core._LIB.XGDMatrixGetDataAsCSR(matrix.handle, b"{}", *addresses))
    return StoredValues(*parts, (matrix.num_row(), matrix.num_col()))


class InfoWatch:
    """Tells whether one of a matrix's arrays, such as its labels, has changed.

    A getter copies the array and takes 25 microseconds, which is much of a small table's round.
    From 3.5, XGBoost also says where the array lies, so that it can be compared in place.
    """

    def __init__(self, matrix: xgb.DMatrix, field: str) -> None:
        self._matrix = matrix
        self._field = field
        self._place = b""
        self._view: NDArray[Any] = np.empty(0)
        self._seen = self._read().copy()

    def has_changed(self) -> bool:
        """Return whether the array differs from what it was at the last call."""
        current = self._read()
        if current.shape == self._seen.shape and (
            not current.size or (current == self._seen).all()
        ):
            return False
        self._seen = current.copy()
        return True

    def _read(self) -> NDArray[Any]:
        matrix = self._matrix
        if _VERSION < (3, 5):
            read = matrix.get_uint_info if self._field == "group_ptr" else matrix.get_float_info
            return read(self._field)
        core: Any = xgb.core
        place = ctypes.c_char_p()
        field = self._field.encode()
        core._check_call(core._LIB.XGDMatrixGetInfoRef(matrix.handle, field, ctypes.byref(place)))
        if place.value != self._place:
            self._place = place.value or b""
            interface = json.loads(self._place)
            interface |= {name: tuple(interface[name]) for name in ("data", "shape", "strides")}
            is_empty = 0 in interface["shape"]
            owner = types.SimpleNamespace(__array_interface__=interface)
            self._view = np.empty(0) if is_empty else np.asarray(owner)
        return self._view


def sketch_when_asked(matrix: xgb.DMatrix, max_bin: int) -> None:
    """Let `get_quantile_cut` answer as it does once XGBoost has trained on the matrix."""
    owner = weakref.ref(matrix)

    def get_quantile_cut() -> Any:
        asked: Any = owner()
        del asked.get_quantile_cut
        boost_nothing(xgb.Booster({"max_bin": max_bin, "max_depth": 1}, [asked]), asked)
        return asked.get_quantile_cut()

    vars(matrix)["get_quantile_cut"] = get_quantile_cut


@apart_from_workers
def targets_of(matrix: xgb.DMatrix) -> xgb.DMatrix:
    """Return a matrix of one blank feature, with all that a metric reads of this one."""
    n_rows = matrix.num_row()
    copy = xgb.DMatrix(np.full((n_rows, 1), np.nan, np.float32), nthread=1)
    if len(label := matrix.get_label()):
        copy.set_label(label.reshape(n_rows, -1))
    if len(edges := matrix.get_uint_info("group_ptr")):
        copy.set_group(np.diff(edges))
    for name in "weight", "label_lower_bound", "label_upper_bound":
        if len(values := matrix.get_float_info(name)):
            copy.set_float_info(name, values)
    return copy


def inner_cuts(matrix: xgb.DMatrix) -> list[NDArray[np.float32]]:
    """Return each column's boundaries between bins. XGBoost lists an end on either side too."""
    edges, values = matrix.get_quantile_cut()
    return [values[start + 1 : stop - 1] for start, stop in pairwise(edges.tolist())]


def last_cuts(matrix: xgb.DMatrix) -> NDArray[np.float32]:
    """Return each column's upper end, which lies above all its values."""
    edges, values = matrix.get_quantile_cut()
    return np.asarray(values[edges[1:] - 1])


def query_weights(weight: NDArray[Any], sizes: NDArray[Any], own: NDArray[Any]) -> NDArray[Any]:
    """Return rows' weights by query, with the sum of the user's `own`, which XGBoost caches."""
    by_query = np.where(sizes > 0, weight[np.cumsum(sizes) - 1], 0).astype(np.float64)
    by_query *= (own.sum(dtype=np.float64) if len(own) else len(sizes)) / (by_query.sum() or 1)
    return by_query
