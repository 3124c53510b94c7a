"""Building a `QuantileDMatrix` from any source."""

from collections.abc import Sequence
from typing import Any

import xgboost as xgb

import aliquot
from aliquot.backends import Backend
from aliquot.quantiles import Sketcher
from aliquot_xgboost import _host
from aliquot_xgboost._data.classes import listed
from aliquot_xgboost._data.inputs import Inputs, ReadOptions
from aliquot_xgboost._data.opening import open_table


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
        external_memory: Build an `ExtMemQuantileDMatrix`, paged to the temporary directory.
        memory_limit: For the batches being read; `"512MB"` by default.
        eps: The sketch's rank error; by default half a bin, and 0.002 at most.
        nthread: XGBoost's threads.
    """
    max_bin = check_options(max_bin, ref, cuts)
    read_options = ReadOptions(
        missing=missing,
        external_memory=external_memory,
        memory_limit=memory_limit,
        nthread=nthread,
        device=device,
        registry=registry,
        eps=eps,
        sketcher=sketcher,
    )
    targets = {"label": label, "weight": weight, "qid": qid, "base_margin": base_margin}
    inputs = Inputs(data, targets, columns, filter, cuts)
    table = open_table(inputs, read_options, max_bin, ref=ref)
    classes = table.targets.classes
    if classes:
        raise aliquot.InvalidTypeError(
            f"the label holds text ({listed(classes)}), not numbers; a matrix cannot keep classes, "
            "and train can"
        )
    return table.build()


def check_options(max_bin: Any, ref: Any, cuts: Any) -> int:
    """Check that `max_bin`, `ref` and `cuts` go together, and return the `max_bin` to use."""
    if not isinstance(ref, xgb.QuantileDMatrix | xgb.ExtMemQuantileDMatrix | None):
        raise aliquot.InvalidTypeError(f"ref must be a QuantileDMatrix, not {type(ref).__name__}")
    if ref is not None and cuts is not None:
        raise aliquot.InvalidValueError("ref brings its own cuts; give ref or cuts, not both")
    default = _host.DEFAULT_MAX_BIN if ref is None else _host.max_bin_of(ref)
    if max_bin is None:
        return default
    asked = aliquot.hosts.check_integer("max_bin", max_bin, 2)
    if ref is not None and asked != default:
        raise aliquot.InvalidValueError(f"max_bin is {max_bin}, but that of ref is {default}")
    return asked
