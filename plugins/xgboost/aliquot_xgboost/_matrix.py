"""Building a `QuantileDMatrix` from any source."""

import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot.sources import Source, open_source
from aliquot_xgboost import _host
from aliquot_xgboost._cuts import Survey, fixed_cuts, survey
from aliquot_xgboost._features import Features, choose_features
from aliquot_xgboost._feed import stream
from aliquot_xgboost._steady import Steady
from aliquot_xgboost._targets import Targets, column_names

_MEMORY_LIMIT = "512MB"  # XGBoost pays a fixed cost for each batch, so they are large


def matrix(
    data: Any,
    label: Any = None,
    max_bin: int | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    filter: Any = None,
    weight: Any = None,
    qid: Any = None,
    base_margin: Any = None,
    ref: xgb.DMatrix | None = None,
    cuts: Any = None,
    missing: float | None = None,
    external_memory: bool = False,
    memory_limit: int | str | None = None,
    eps: float | None = None,
    sketcher: str | Sketcher = "quantile",
    nthread: int | None = None,
    device: str | Backend = "auto",
    registry: aliquot.Registry | None = None,
) -> xgb.DMatrix:
    """Sketch a source, and stream it into a real `QuantileDMatrix` that has the sketch's cuts.

    Text and dictionary columns become categories, matched by value; the model keeps their names.

    Args:
        data: Any source that can be read more than once.
        label, weight, qid, base_margin: Arrays, or names of columns, which are then no features.
            `label` and `base_margin` may have several columns. Weights shape the cuts.
        max_bin: 256 by default, or that of `ref`. Training must be given the same.
        columns: The features, by name or position; by default all the other columns.
        filter: A pyarrow expression, or SQL for a Lance dataset, that chooses the rows.
        ref: A training matrix whose cuts and categories to use, for evaluation. A category that
            it lacks counts as missing.
        cuts: A sketch, or `{column: boundaries}` for some columns. They fix the inner boundaries;
            the minimum and maximum come from `data`, and cuts outside them are dropped.
        missing: A number that stands for a missing one, beside NaN and null; by default that
            of `ref`, or of the sketch in `cuts`.
        external_memory: Build an `ExtMemQuantileDMatrix`, paged to the temporary folder.
        memory_limit: For the batches being read; `"512MB"` by default.
        eps: The sketch's rank error; by default half a bin, and 0.002 at most.
        nthread: XGBoost's threads.
    """
    max_bin = _check_options(max_bin, ref, cuts, missing)
    memory_limit = _MEMORY_LIMIT if memory_limit is None else memory_limit
    whole = open_source(data, registry=registry)
    if not whole.repeatable:
        raise aliquot.InvalidValueError(
            "this source can be read only once, and a matrix takes several passes; give a table, "
            "a path, or a function that returns the batches anew"
        )
    whole = Steady(whole)
    if missing is None:
        inherited = getattr(cuts if ref is None else ref, "missing", None)
        missing = inherited if inherited == inherited else None
    given = {"label": label, "weight": weight, "qid": qid, "base_margin": base_margin}
    taken = [name for names in column_names(whole, given).values() for name in names]
    source = whole.narrow(choose_features(whole, columns, taken, ref), filter)
    fixed = fixed_cuts(cuts, source, max_bin)
    targets = Targets.read(whole, given, filter, memory_limit)
    if source.n_rows is not None:
        targets.check_rows(source.n_rows)

    absent = np.nan if missing is None else float(missing)
    if ref is None:
        found = survey(
            source,
            fixed,
            max_bin,
            weight=targets.weight,
            eps=min(0.002, 0.5 / max_bin if isinstance(sketcher, str) else 1)
            if eps is None
            else eps,
            missing=missing,
            sketcher=sketcher,
            memory_limit=memory_limit,
            device=device,
            registry=registry,
        )
        features = Features(_names(source), found.categories, absent)
        reference: xgb.DMatrix = _reference(found, features, max_bin)
    else:
        features = Features(list(ref.feature_names or ()) or None, _host.categories_of(ref), absent)
        reference = ref
    options = {"ref": reference, "max_bin": max_bin, "nthread": nthread}
    built = stream(source, features, memory_limit, external_memory, **options)
    targets.attach(built)
    built.missing = absent  # XGBoost was given NaN; this is for a matrix that takes this as `ref`
    if unseen := +features.unseen:
        listed = ", ".join(f"{name!r} ({rows:,} rows)" for name, rows in unseen.items())
        message = f"categories that ref lacks count as missing, in {listed}"
        warnings.warn(message, aliquot.AliquotWarning, stacklevel=2)
    return built


def _check_options(max_bin: Any, ref: Any, cuts: Any, missing: Any) -> int:
    """Return `max_bin`."""
    if not isinstance(ref, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix | None):
        raise aliquot.InvalidTypeError(f"ref must be a QuantileDMatrix, not {type(ref).__name__}")
    if ref is not None and cuts is not None:
        raise aliquot.InvalidValueError("ref brings its own cuts; give ref or cuts, not both")
    if not isinstance(missing, Real | None):
        raise aliquot.InvalidTypeError(f"missing must be a number, not {missing!r}")
    usual = (ref and ref.max_bin) or 256
    if max_bin is None:
        return usual
    if not isinstance(max_bin, Integral) or int(max_bin) < 2:
        raise aliquot.InvalidValueError(f"max_bin must be a whole number from 2, not {max_bin!r}")
    if ref is not None and int(max_bin) != usual:
        raise aliquot.InvalidValueError(f"max_bin is {max_bin}, but that of ref is {usual}")
    return int(max_bin)


def _names(source: Source) -> list[str] | None:
    return None if source.schema is None else list(source.names)


def _reference(found: Survey, features: Features, max_bin: int) -> xgb.QuantileDMatrix:
    """Return a tiny matrix that has the cuts, which is the only way to give them to XGBoost."""
    rows = features.assemble(list(np.ascontiguousarray(_host.reference_rows(found.boundaries).T)))
    return xgb.QuantileDMatrix(rows, max_bin=max_bin, enable_categorical=True, **features.options())
