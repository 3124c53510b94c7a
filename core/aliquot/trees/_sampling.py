"""How many rows a tree's splits are searched on, and which.

Rows are drawn by minimal variance sampling (Ibragimov and Gusev, 2019). After each tree, the sums
that the sample gave its leaves are compared with those of all the rows. The next sample is the
smallest whose error stays a small part of a median split's gain. So it grows as gains shrink.

An error in a leaf's hessians counts by the leaf's value. Where a few extreme labels get leaves of
their own, those values are large, and so all rows are used.
"""

from dataclasses import dataclass

import numpy as np

from aliquot.backends._trees import Array

TOLERANCE = 1e-4  # of a gain, as a squared error; so the gain is known to about 2%
_MOST_SHARE = 0.8  # a larger sample saves less than drawing it costs
_FEWEST_ROWS = 16_384  # a smaller one saves next to nothing
_PILOT = 4096  # rows that a sample's size and variance are estimated from
_MEMORY = 4  # trees that the running mean lasts for


@dataclass(frozen=True)
class Plan:
    """A row's chance is `sqrt((a * grad)**2 + (b * hess)**2)`, at most 1. With `a=0` it is 1."""

    a: float = 0
    b: float = 0
    variance: float = 0
    """What sampling adds to the variance of the rows' scores' sum, over the sum of hessians."""

    @property
    def samples(self) -> bool:
        return self.a > 0


class Schedule:
    """The samples for one output's trees."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._gain = tolerance, 0.0
        self._step = 0.0  # the last tree's root mean square leaf; MVS's lambda is its square
        self._error = 1.0  # of a leaf, over a plan's variance; more where chance chose the splits

    def plan(self, grad: Array, hess: Array, magnitudes: Array, step: int) -> Plan:
        n, allowed = len(grad), self._tolerance * self._gain
        if not allowed or n * _MOST_SHARE < _FEWEST_ROWS or not magnitudes.all():
            return Plan()
        pilot = (np.arange(_PILOT) * 2654435761 + step * 40503) % n
        squares = (
            grad[pilot].astype(np.float64) ** 2 + (self._step * hess[pilot].astype(np.float64)) ** 2
        )
        scores = np.sqrt(np.sort(squares))
        # With each score as the least that is certain, and then some far above the greatest.
        bars = np.concatenate([scores, scores[-1] * n ** (np.arange(200) / 199)])
        below = np.minimum(np.arange(len(bars)), _PILOT - 1)
        sums, square_sums = np.cumsum(scores)[below], np.cumsum(scores**2)[below]
        variances = (bars * sums - square_sums) * n / _PILOT / magnitudes[1]
        shares = (sums / np.maximum(bars, 1e-300) + _PILOT - 1 - below) / _PILOT
        fits = (variances * self._error <= allowed) & (shares * n >= _FEWEST_ROWS)
        best = np.flatnonzero(fits & (bars > 1e-30))[-1:]
        if not len(best) or shares[best[0]] > _MOST_SHARE * np.mean(scores > 0):
            return Plan()
        return Plan(1 / bars[best[0]], self._step / bars[best[0]], variances[best[0]])

    def observe(
        self, plan: Plan, gains: Array, sums: Array, estimates: Array, reg_lambda: float
    ) -> None:
        """Take in a tree's gains, and its leaves' `sums` by all the rows and by the sample."""
        curvature = abs(sums[1]) + reg_lambda + 1e-30
        steps, (grad, hess) = -sums[0] / curvature, estimates - sums
        self._gain = float(np.median(gains)) if len(gains) else 0
        self._step = float(np.sqrt(np.mean(steps**2)))
        if plan.variance > 0:
            error = np.mean((grad + steps * hess) ** 2 / curvature)
            self._error += (error / plan.variance - self._error) / _MEMORY
