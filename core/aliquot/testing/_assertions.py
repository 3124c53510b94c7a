"""The assertions of the contract checks, both exact and statistical."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_FALSE_ALARM_RATE = 1e-9
_SIGMAS = 7
_TINY = 1e-300  # stands for 0 in a logarithm


def require(holds: object, promise: str) -> None:
    """Raise an `AssertionError` that states a broken promise. `python -O` does not remove it."""
    if not holds:
        raise AssertionError(promise)


def require_rates(hits: NDArray[Any], trials: int, probabilities: NDArray[Any], noun: str) -> None:
    """Require each count of hits in `trials` to fit its probability, by Chernoff's bound.

    `noun` says in the message what is counted, such as `"id"`.
    """
    rates = hits / trials
    probabilities = np.clip(probabilities, _TINY, 1 - 1e-15)
    divergences = _entropy_term(rates, probabilities) + _entropy_term(1 - rates, 1 - probabilities)
    worst = int(np.argmax(divergences))
    # Each count may be too high or too low, so there are twice as many tests as counts.
    limit = np.log(2 * len(hits) / _FALSE_ALARM_RATE)
    require(
        trials * divergences[worst] <= limit,
        f"{noun} {worst} is drawn at the rate {rates[worst]:.4f}, not {probabilities[worst]:.4f}",
    )


def _entropy_term(observed: NDArray[Any], expected: NDArray[Any]) -> Any:
    """Return one outcome's term of the Kullback-Leibler divergence."""
    observed = np.maximum(observed, _TINY)
    return observed * np.log(observed / expected)


def require_mean(estimates: NDArray[Any], truth: float, what: str) -> None:
    """Require the mean of independent estimates to be within seven standard errors of the truth."""
    slack = _SIGMAS * estimates.std() / np.sqrt(len(estimates)) + 1e-4 * abs(truth)
    require(
        abs(estimates.mean() - truth) <= slack,
        f"{what} is biased: it comes to {estimates.mean():.5g}, not {truth:.5g}",
    )
