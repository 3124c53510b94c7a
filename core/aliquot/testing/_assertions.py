"""Deciding whether what was seen fits what was promised."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FALSE_ALARM = 1e-9
_SIGMAS = 7


def require(holds: object, promise: str) -> None:
    if not holds:
        raise AssertionError(promise)


def require_rates(hits: NDArray[Any], trials: int, chances: NDArray[Any], noun: str) -> None:
    """Hold each count of hits to its chance, by Chernoff's bound."""
    seen, chances = hits / trials, np.clip(chances, 1e-300, 1 - 1e-15)
    surprise = sum(
        np.maximum(a, 1e-300) * np.log(np.maximum(a, 1e-300) / b)
        for a, b in ((seen, chances), (1 - seen, 1 - chances))
    )
    worst = int(np.argmax(surprise))
    require(
        trials * np.max(surprise) <= np.log(2 * len(hits) / _FALSE_ALARM),
        f"{noun} {worst} is drawn at the rate {seen[worst]:.4f}, not {chances[worst]:.4f}",
    )


def require_mean(estimates: NDArray[Any], truth: float, what: str) -> None:
    """Hold the mean of independent estimates to the truth."""
    slack = _SIGMAS * estimates.std() / np.sqrt(len(estimates)) + 1e-4 * abs(truth)
    require(
        abs(estimates.mean() - truth) <= slack,
        f"{what} is biased: it comes to {estimates.mean():.5g}, not {truth:.5g}",
    )
