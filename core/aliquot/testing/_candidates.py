"""The contract of a candidate sampler."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import AliquotError, InvalidTypeError, check_integer
from aliquot.backends import Backend
from aliquot.candidates import CandidateSampler
from aliquot.testing._assertions import require, require_mean, require_rates

_STEPS = 2000
_REPEATED_STEPS = 20  # the first steps are also drawn again, and with an id avoided
_MIN_EXPECTED_HITS = 100  # an id that is drawn less often says too little about its bias


def check_candidate_sampler(sampler: CandidateSampler, num_sampled: int = 4) -> None:
    """Check bounds, repeats, repeatability, `avoid`, rates, and that counts are unbiased.

    Every id is looked at, so give it a sampler of up to 1,000 ids; a dozen make a sharper test.
    """
    if not hasattr(sampler, "range_max"):
        raise InvalidTypeError(f"give a candidate sampler that is already made, not {sampler!r}")
    n_ids = check_integer("range_max", sampler.range_max, 2, 1000)
    probabilities = _to_numpy(sampler.probability(np.arange(n_ids)))
    is_distribution = (probabilities >= 0).all() and abs(probabilities.sum() - 1) < 1e-6
    require(is_distribution, "probabilities must add to 1")
    _check_draws(sampler, num_sampled, probabilities, unique=False)
    _check_draws(sampler, num_sampled, probabilities, unique=True)
    try:
        sampler.sample(n_ids + 1, unique=True, step=0)
    except AliquotError:
        return
    raise AssertionError("asking for more unique ids than the range has must raise an AliquotError")


def _check_draws(
    sampler: CandidateSampler, num_sampled: int, probabilities: NDArray[Any], *, unique: bool
) -> None:
    """Check the draw at each of many steps, and then the rates and counts over all the steps."""
    n_ids = len(probabilities)
    likeliest = int(probabilities.argmax())
    inverse_counts = np.zeros((_STEPS, n_ids))
    hits = np.zeros(n_ids)
    for step in range(_STEPS):
        ids, expected = _checked_draw(sampler, num_sampled, unique, step)
        np.add.at(inverse_counts[step], ids, 1 / expected)
        np.add.at(hits, ids, 1)
        if step < _REPEATED_STEPS:
            again = sampler.sample(num_sampled, None, unique, step=step)
            require((_to_numpy(again.ids) == ids).all(), "the same step must give the same ids")
            avoiding = sampler.sample(num_sampled - 1, None, unique, [likeliest], step)
            require(likeliest not in _to_numpy(avoiding.ids), "an avoided id must not be drawn")

    if not unique:
        require_rates(hits, _STEPS * num_sampled, probabilities, "id")
    is_common = probabilities * num_sampled * _STEPS >= _MIN_EXPECTED_HITS
    for id in np.flatnonzero(is_common):
        require_mean(inverse_counts[:, id], 1, f"one over the expected count of id {id}")


def _checked_draw(
    sampler: CandidateSampler, num_sampled: int, unique: bool, step: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the ids of one draw and their expected counts. Every id is given as a true id."""
    n_ids = sampler.range_max
    drawn = sampler.sample(num_sampled, np.arange(n_ids), unique, step=step)
    ids = _to_numpy(drawn.ids)
    expected = _to_numpy(drawn.expected)
    require(ids.shape == expected.shape == (num_sampled,), "a draw must give num_sampled ids")
    require(((ids >= 0) & (ids < n_ids)).all(), "ids must lie inside the range")
    if unique:
        require(len(set(ids)) == len(ids), "unique ids must not repeat")
    expected_as_true = _to_numpy(drawn.true_expected)[ids]
    require(
        np.allclose(expected_as_true, expected),
        "an id must have the same expected count as a true id and as a drawn id",
    )
    return ids, expected


def _to_numpy(array: Any) -> NDArray[Any]:
    return Backend().to_host(array)
