"""The candidate samplers that need only the size of the range of ids."""

import functools

from aliquot._errors import check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend, IdTable
from aliquot.candidates import _sum_tree
from aliquot.candidates._distribution import MAX_WEIGHTED_IDS, Distribution
from aliquot.candidates._draw import Everything
from aliquot.candidates._sampler import CandidateSamplerBase
from aliquot.candidates._series import log_ratio


class _RangeSampler(CandidateSamplerBase):
    """A sampler whose probabilities follow from `range_max` by a formula."""

    _MAX_RANGE = 2**62

    def __init__(
        self,
        range_max: int,
        seed: int = 0,
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        range_max = check_integer("range_max", range_max, 1, self._MAX_RANGE)
        super().__init__(range_max, seed, device, registry)


class Uniform(_RangeSampler):
    """Draws each of up to 2**62 ids with exactly the same probability."""

    __module__ = "aliquot.candidates"

    def _distribution_on(self, backend: Backend) -> Distribution:
        return _uniform_distribution(backend, self.range_max)


class All(_RangeSampler):
    """Gives all of up to 2**30 ids, in order, with expected counts of 1.

    This is the full softmax, to check a sampled one against. `num_sampled` must be the number of
    ids that are not avoided or left out.
    """

    __module__ = "aliquot.candidates"

    _MAX_RANGE = MAX_WEIGHTED_IDS
    _DRAW_CLASS = Everything

    def _distribution_on(self, backend: Backend) -> Distribution:
        return _uniform_distribution(backend, self.range_max)


def _uniform_distribution(backend: Backend, size: int) -> Distribution:
    xp = backend.xp
    tree = functools.cache(lambda: _sum_tree.build(xp, xp.ones(size)))
    return Distribution(backend, IdTable("uniform", size), size, tree)


class LogUniform(_RangeSampler):
    """Draws by Zipf's law, for ids in falling order of frequency.

    Each of up to 2**62 ids has the probability `ln((id + 2) / (id + 1)) / ln(range_max + 1)`, to
    within a part in 10**7 of that value.
    """

    __module__ = "aliquot.candidates"

    def _distribution_on(self, backend: Backend) -> Distribution:
        xp = backend.xp
        size = self.range_max

        @functools.cache
        def tree() -> Array:
            # With z = 1 / (2 * id + 3), the ratio (1 + z) / (1 - z) is (id + 2) / (id + 1).
            return _sum_tree.build(xp, log_ratio(1 / (2.0 * xp.arange(size) + 3)))

        return Distribution(backend, IdTable("log_uniform", size), size, tree)
