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
    """Each array is `(rows, 1)` or `(rows, outputs)`; margins and labels are of one float type."""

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
        roots = self.xp.sqrt(self.xp.abs(self.margin - self.label))
        weight = self.xp.broadcast_to(self.weight, (len(roots), 1))
        return ((roots * weight).sum(axis=0) / weight.sum()) ** 2 + 1e-300


def _squared_error(r: _Rows) -> GradientPair:
    return r.margin - r.label, 1.0


def _squared_log_error(r: _Rows) -> GradientPair:
    above = r.xp.maximum(r.margin + 1, 1e-6)
    gap = r.xp.log(above / (r.label + 1))
    return gap / above, r.xp.maximum((1 - gap) / above**2, 1e-6)


def _squared_log1p_error(r: _Rows) -> GradientPair:
    return r.margin - r.xp.log1p(r.label), 1.0


def _normal(r: _Rows) -> GradientPair:
    """The outputs are a mean and the log of a variance."""
    gap, precision = r.margin[:, :1] - r.label, r.xp.exp(-r.xp.clip(r.margin[:, 1:], -80, 80))
    square = (gap * gap + 2.0**-23) * precision
    grad, hess = [gap * precision, (1 - square) / 2], [precision, (1 + 2 * square) / 6]
    return r.xp.concatenate(grad, axis=1), r.xp.concatenate(hess, axis=1)


def _logistic(r: _Rows) -> GradientPair:
    p = r.sigmoid()
    return p - r.label, r.xp.maximum(p * (1 - p), 1e-16)


def _hinge(r: _Rows) -> GradientPair:
    sign = 2 * r.label - 1
    inside = r.margin * sign < 1
    return -sign * inside, 1.0 * inside


def _softmax(r: _Rows) -> GradientPair:
    p = r.xp.exp(r.margin - r.margin.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    error = p - (r.xp.arange(p.shape[1], dtype=p.dtype)[:, None] == r.label.T).T
    return error, r.xp.maximum(r.xp.abs(error) if _host.BOUNDS_STEPS else 2 * p * (1 - p), 1e-16)


def _pseudo_huber(r: _Rows) -> GradientPair:
    stretch = r.xp.sqrt(1 + ((r.margin - r.label) / r.option("huber_slope")) ** 2)
    return (r.margin - r.label) / stretch, stretch ** (-1 if _host.BOUNDS_STEPS else -3)


def _poisson(r: _Rows) -> GradientPair:
    mean = r.xp.exp(r.margin)
    if _host.BOUNDS_STEPS:
        return mean - r.label, (2 * mean + r.label) / 3
    return mean - r.label, mean * r.xp.exp(r.option("max_delta_step"))


def _gamma(r: _Rows) -> GradientPair:
    ratio = r.label * r.xp.exp(-r.margin)
    return 1 - ratio, (2 * ratio + 1) / 3 if _host.BOUNDS_STEPS else ratio


def _tweedie(r: _Rows) -> GradientPair:
    power = r.option("tweedie_variance_power")
    a, b = r.label * r.xp.exp((1 - power) * r.margin), r.xp.exp((2 - power) * r.margin)
    if _host.BOUNDS_STEPS:
        return b - a, (power * a + (3 - power) * b) / 3
    return b - a, (2 - power) * b - (1 - power) * a


def _absolute_error(r: _Rows) -> GradientPair:
    if not _host.SMOOTHS_QUANTILES:
        return r.xp.sign(r.margin - r.label), 1.0
    scale = r.residual_scale()
    curvature = scale / r.xp.hypot(scale, r.margin - r.label)
    return (r.margin - r.label) * curvature, curvature


def _quantile(r: _Rows) -> GradientPair:
    alpha = r.option("quantile_alpha")
    if not _host.SMOOTHS_QUANTILES:
        return (r.margin >= r.label) - alpha, 1.0
    scale = r.residual_scale()
    x = (r.margin - r.label) / (0.04 * scale)
    slope = r.xp.where(x == 0, 1, r.xp.tanh(x) / x)
    return scale * ((r.xp.tanh(x) + 1) / 2 - alpha), 12.5 * r.xp.maximum(slope, 3e-4)


def _expectile(r: _Rows) -> GradientPair:
    """Each output after the first is the softplus of its step up from the one before."""
    xp, alpha, first = r.xp, r.option("expectile_alpha"), r.xp.arange(r.margin.shape[1]) == 0
    gap = xp.cumsum(xp.where(first, r.margin, xp.logaddexp(0, r.margin)), axis=1) - r.label
    side, slope = xp.where(gap >= 0, 1 - alpha, alpha), xp.where(first, 1, r.sigmoid())
    grad, hess = (xp.cumsum(part[:, ::-1], axis=1)[:, ::-1] for part in (side * gap, side))
    return slope * grad, slope**2 * hess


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
_OF_ALL_ROWS = (_absolute_error, _quantile)  # the others work in pieces, which stay in the cache
_WORKING_BYTES = 128  # for each margin


def gradients(
    backend: Backend,
    settings: _host.Settings,
    margin: Array,
    label: Array,
    weight: Array | None,
) -> GradientPair:
    """Return float32 `(rows, outputs)` gradients and hessians, times the rows' weights.

    They are worked out in float64 and rounded, since libraries differ in `exp`.
    """
    xp, formula, options = backend.xp, FORMULAS[settings.objective], settings.objective_options
    margin, label = (by_row(backend.to_device(part)) for part in (margin, label))
    gpair = xp.empty_like(margin, xp.float32), xp.empty_like(margin, xp.float32)
    step = backend.batch_bytes() // (_WORKING_BYTES * margin.shape[1])
    step = max(len(margin) if formula in _OF_ALL_ROWS else step, 1)

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        wide = [part[rows].astype(np.float64, copy=False) for part in (margin, label)]
        scale = xp.ones((1, 1)) if weight is None else by_row(backend.to_device(weight[rows]))
        given = _Rows(xp, wide[0], wide[1], scale, options)
        if (positive := float(options.get("scale_pos_weight", 1))) != 1:
            scale = xp.where(given.label == 1, scale * positive, scale)
        with np.errstate(all="ignore"):
            for part, out in zip(formula(given), gpair, strict=True):
                xp.multiply(part, scale, out=out[rows])

    for _ in backend.map(fill, range(0, len(margin), step)):
        pass
    return gpair


def by_row(values: Array, n_rows: int | None = None) -> Array:
    """Return values as `(rows, outputs)`."""
    n_rows = len(values) if n_rows is None else n_rows
    return values.reshape(n_rows, values.size // n_rows if n_rows else 1)
