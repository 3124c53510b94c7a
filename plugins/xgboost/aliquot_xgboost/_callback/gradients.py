"""The gradients of XGBoost's objectives, which no call of its own returns.

Where XGBoost grows the trees, on any device, samplers score rows by these array formulas. Tests
hold each to XGBoost's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot.backends import Array, Backend
from aliquot_xgboost import _host

GradientPair = tuple[Array, Array]


@dataclass(frozen=True)
class _Rows:
    """What a formula is given. It returns the gradients and hessians before any weighting.

    Each array is `(rows, 1)` or `(rows, outputs)`. Margins and labels are of one float type.
    """

    xp: Any
    margin: Array
    label: Array
    weight: Array
    options: Mapping[str, str]

    def option(self, name: str) -> Array:
        return self.xp.asarray(_host.numbers_in(self.options[name]))

    def sigmoid(self) -> Array:
        return 1 / (1 + self.xp.exp(-self.margin))

    def residual_scale(self) -> Array:
        """Return the scale by which XGBoost smooths the absolute and quantile losses."""
        roots = self.xp.sqrt(self.xp.abs(self.margin - self.label))
        weight = self.xp.broadcast_to(self.weight, (len(roots), 1))
        return ((roots * weight).sum(axis=0) / weight.sum()) ** 2 + 1e-300


def _squared_error(rows: _Rows) -> GradientPair:
    return rows.margin - rows.label, 1.0


def _squared_log_error(rows: _Rows) -> GradientPair:
    shifted = rows.xp.maximum(rows.margin + 1, 1e-6)
    residual = rows.xp.log(shifted / (rows.label + 1))
    grad = residual / shifted
    hess = rows.xp.maximum((1 - residual) / shifted**2, 1e-6)
    return grad, hess


def _squared_log1p_error(rows: _Rows) -> GradientPair:
    return rows.margin - rows.xp.log1p(rows.label), 1.0


def _normal(rows: _Rows) -> GradientPair:
    """The two outputs are a mean and the log of a variance."""
    xp = rows.xp
    residual = rows.margin[:, :1] - rows.label
    precision = xp.exp(-xp.clip(rows.margin[:, 1:], -80, 80))
    squared_z = (residual * residual + 2.0**-23) * precision
    grad = xp.concatenate([residual * precision, (1 - squared_z) / 2], axis=1)
    hess = xp.concatenate([precision, (1 + 2 * squared_z) / 6], axis=1)
    return grad, hess


def _logistic(rows: _Rows) -> GradientPair:
    probability = rows.sigmoid()
    hess = rows.xp.maximum(probability * (1 - probability), 1e-16)
    return probability - rows.label, hess


def _hinge(rows: _Rows) -> GradientPair:
    sign = 2 * rows.label - 1
    inside = rows.margin * sign < 1
    return -sign * inside, 1.0 * inside


def _softmax(rows: _Rows) -> GradientPair:
    xp = rows.xp
    probability = xp.exp(rows.margin - rows.margin.max(axis=1, keepdims=True))
    probability /= probability.sum(axis=1, keepdims=True)
    classes = xp.arange(probability.shape[1], dtype=probability.dtype)
    one_hot = (classes[:, None] == rows.label.T).T
    grad = probability - one_hot
    hess = xp.abs(grad) if _host.BOUNDS_STEPS else 2 * probability * (1 - probability)
    return grad, xp.maximum(hess, 1e-16)


def _pseudo_huber(rows: _Rows) -> GradientPair:
    residual = rows.margin - rows.label
    stretch = rows.xp.sqrt(1 + (residual / rows.option("huber_slope")) ** 2)
    power = -1 if _host.BOUNDS_STEPS else -3
    return residual / stretch, stretch**power


def _poisson(rows: _Rows) -> GradientPair:
    mean = rows.xp.exp(rows.margin)
    if _host.BOUNDS_STEPS:
        return mean - rows.label, (2 * mean + rows.label) / 3
    return mean - rows.label, mean * rows.xp.exp(rows.option("max_delta_step"))


def _gamma(rows: _Rows) -> GradientPair:
    ratio = rows.label * rows.xp.exp(-rows.margin)
    hess = (2 * ratio + 1) / 3 if _host.BOUNDS_STEPS else ratio
    return 1 - ratio, hess


def _tweedie(rows: _Rows) -> GradientPair:
    power = rows.option("tweedie_variance_power")
    label_term = rows.label * rows.xp.exp((1 - power) * rows.margin)
    mean_term = rows.xp.exp((2 - power) * rows.margin)
    grad = mean_term - label_term
    if _host.BOUNDS_STEPS:
        return grad, (power * label_term + (3 - power) * mean_term) / 3
    return grad, (2 - power) * mean_term - (1 - power) * label_term


def _absolute_error(rows: _Rows) -> GradientPair:
    if not _host.SMOOTHS_QUANTILES:
        return rows.xp.sign(rows.margin - rows.label), 1.0
    scale = rows.residual_scale()
    curvature = scale / rows.xp.hypot(scale, rows.margin - rows.label)
    return (rows.margin - rows.label) * curvature, curvature


def _quantile(rows: _Rows) -> GradientPair:
    xp = rows.xp
    alpha = rows.option("quantile_alpha")
    if not _host.SMOOTHS_QUANTILES:
        return (rows.margin >= rows.label) - alpha, 1.0
    scale = rows.residual_scale()
    residual = (rows.margin - rows.label) / (0.04 * scale)
    slope = xp.where(residual == 0, 1, xp.tanh(residual) / residual)
    grad = scale * ((xp.tanh(residual) + 1) / 2 - alpha)
    hess = 12.5 * xp.maximum(slope, 3e-4)
    return grad, hess


def _expectile(rows: _Rows) -> GradientPair:
    """Each expectile after the first is the one before it plus the softplus of its own margin."""
    xp = rows.xp
    alpha = rows.option("expectile_alpha")
    is_first = xp.arange(rows.margin.shape[1]) == 0
    steps = xp.where(is_first, rows.margin, xp.logaddexp(0, rows.margin))
    residual = xp.cumsum(steps, axis=1) - rows.label
    asymmetry = xp.where(residual >= 0, 1 - alpha, alpha)
    slope = xp.where(is_first, 1, rows.sigmoid())

    def sum_from_each_output_on(values: Array) -> Array:
        """A margin moves its own expectile and all the later ones."""
        return xp.cumsum(values[:, ::-1], axis=1)[:, ::-1]

    grad = slope * sum_from_each_output_on(asymmetry * residual)
    hess = slope**2 * sum_from_each_output_on(asymmetry)
    return grad, hess


FORMULAS: dict[str, Callable[[_Rows], GradientPair]] = {
    "binary:hinge": _hinge,
    "binary:logistic": _logistic,
    "binary:logitraw": _logistic,
    "count:poisson": _poisson,
    "multi:softmax": _softmax,
    "multi:softprob": _softmax,
    "reg:absoluteerror": _absolute_error,
    "reg:expectileerror": _expectile,
    "reg:gamma": _gamma,
    "reg:linear": _squared_error,
    "reg:logistic": _logistic,
    "reg:normal": _normal,
    "reg:pseudohubererror": _pseudo_huber,
    "reg:quantileerror": _quantile,
    "reg:squarederror": _squared_error,
    "reg:squaredlog1perror": _squared_log1p_error,
    "reg:squaredlogerror": _squared_log_error,
    "reg:tweedie": _tweedie,
}
# These formulas need all the rows at once. The others work on chunks, which stay in the cache.
_NEED_ALL_ROWS = (_absolute_error, _quantile)
_WORKING_BYTES_PER_MARGIN = 128


def gradients(
    backend: Backend,
    settings: _host.Settings,
    margin: Array,
    label: Array,
    weight: Array | None,
) -> GradientPair:
    """Return float32 `(rows, outputs)` gradients and hessians, times the rows' weights.

    They are computed in float64 and then rounded, since libraries differ in `exp`.
    """
    xp = backend.xp
    formula = FORMULAS[settings.objective]
    options = settings.objective_options
    scale_pos_weight = float(options.get("scale_pos_weight", 1))
    margin = by_row(backend.to_device(margin))
    label = by_row(backend.to_device(label))
    grad = xp.empty_like(margin, xp.float32)
    hess = xp.empty_like(margin, xp.float32)
    if formula in _NEED_ALL_ROWS:
        chunk_rows = max(len(margin), 1)
    else:
        chunk_rows = max(backend.batch_bytes() // (_WORKING_BYTES_PER_MARGIN * margin.shape[1]), 1)

    def fill_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_rows)
        scale = xp.ones((1, 1)) if weight is None else by_row(backend.to_device(weight[chunk]))
        rows = _Rows(
            xp,
            margin=margin[chunk].astype(np.float64, copy=False),
            label=label[chunk].astype(np.float64, copy=False),
            weight=scale,
            options=options,
        )
        if scale_pos_weight != 1:
            scale = xp.where(rows.label == 1, scale * scale_pos_weight, scale)
        with np.errstate(all="ignore"):
            unweighted_grad, unweighted_hess = formula(rows)
            xp.multiply(unweighted_grad, scale, out=grad[chunk])
            xp.multiply(unweighted_hess, scale, out=hess[chunk])

    for _ in backend.map(fill_chunk, range(0, len(margin), chunk_rows)):
        pass
    return grad, hess


def by_row(values: Array, n_rows: int | None = None) -> Array:
    """Return values as `(rows, outputs)`."""
    n_rows = len(values) if n_rows is None else n_rows
    return values.reshape(n_rows, values.size // n_rows if n_rows else 1)
