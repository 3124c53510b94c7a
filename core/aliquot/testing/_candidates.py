"""The contract of a candidate sampler."""

import numpy as np

from aliquot._errors import AliquotError, InvalidTypeError, check_integer
from aliquot.backends import Backend
from aliquot.candidates import CandidateSampler
from aliquot.testing._assertions import require, require_mean, require_rates

_STEPS = 2000


def check_candidate_sampler(sampler: CandidateSampler, num_sampled: int = 4) -> None:
    """Check bounds, repeats, repeatability, `avoid`, rates, and that counts are unbiased.

    Every id is looked at, so give it a sampler of up to 1,000 ids; a dozen make a sharper test.
    """
    if not hasattr(sampler, "range_max"):
        raise InvalidTypeError(f"give a candidate sampler that is already made, not {sampler!r}")
    on_host, size = Backend().to_host, check_integer("range_max", sampler.range_max, 2, 1000)
    chances = on_host(sampler.probability(np.arange(size)))
    require((chances >= 0).all() and abs(chances.sum() - 1) < 1e-6, "probabilities must add to 1")
    likeliest, often = int(chances.argmax()), chances * num_sampled * _STEPS >= 100
    for unique in False, True:
        weights, hits = np.zeros((_STEPS, size)), np.zeros(size)
        for step, row in enumerate(weights):
            drawn = sampler.sample(num_sampled, np.arange(size), unique, step=step)
            ids, counts = on_host(drawn.ids), on_host(drawn.expected)
            require(ids.shape == counts.shape == (num_sampled,), "it must give num_sampled ids")
            require(((ids >= 0) & (ids < size)).all(), "ids must lie inside the range")
            require(not unique or len(set(ids)) == len(ids), "unique ids must not repeat")
            as_true = on_host(drawn.true_expected)[ids]
            require(np.allclose(as_true, counts), "an id must have one count, true or drawn")
            np.add.at(row, ids, 1 / counts)
            np.add.at(hits, ids, 1)
            if step < 20:
                again = on_host(sampler.sample(num_sampled, None, unique, step=step).ids)
                require((again == ids).all(), "the same step must give the same ids")
                rest = sampler.sample(num_sampled - 1, None, unique, [likeliest], step).ids
                require(likeliest not in on_host(rest), "an avoided id must not be drawn")
        if not unique:
            require_rates(hits, _STEPS * num_sampled, chances, "id")
        for id in np.flatnonzero(often):
            require_mean(weights[:, id], 1, f"one over the expected count of id {id}")
    try:
        sampler.sample(size + 1, unique=True, step=0)
    except AliquotError:
        return
    raise AssertionError("more unique ids than the range has must be an AliquotError")
