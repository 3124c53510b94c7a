"""The samplers that need only the size of the range."""

import functools

from aliquot._errors import check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend, IdTable
from aliquot.candidates import _sum_tree
from aliquot.candidates._distribution import MOST_WEIGHTS, Distribution
from aliquot.candidates._draw import Everything
from aliquot.candidates._sampler import CandidateSamplerBase
from aliquot.candidates._series import log_ratio


class _OfRange(CandidateSamplerBase):
    _largest = 2**62

    def __init__(
        self,
        range_max: int,
        seed: int = 0,
        *,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        size = check_integer("range_max", range_max, 1, self._largest)
        super().__init__(size, seed, device, registry)


class Uniform(_OfRange):
    """Each of up to 2**62 ids with the same probability, exactly."""

    def _distribution_on(self, backend: Backend) -> Distribution:
        return _even(backend, self.range_max)


class All(_OfRange):
    """Up to 2**30 ids, all in order, with expected counts of 1: the full softmax, for checking.

    `num_sampled` must be the number of ids that are not avoided or left out.
    """

    _largest, _request = MOST_WEIGHTS, Everything

    def _distribution_on(self, backend: Backend) -> Distribution:
        return _even(backend, self.range_max)


def _even(backend: Backend, size: int) -> Distribution:
    xp, table = backend.xp, IdTable("uniform", size)
    tree = functools.cache(lambda: _sum_tree.build(xp, xp.ones(size)))
    return Distribution(backend, table, size, tree)


class LogUniform(_OfRange):
    """Zipf's law, for ids in falling order of frequency: `ln((id + 2) / (id + 1)) / ln(n + 1)`.

    Each of up to 2**62 ids is drawn with that probability, to within a part in 10**7 of it.
    """

    def _distribution_on(self, backend: Backend) -> Distribution:
        xp, size = backend.xp, self.range_max

        @functools.cache
        def tree() -> Array:
            return _sum_tree.build(xp, log_ratio(1 / (2.0 * xp.arange(size) + 3)))

        return Distribution(backend, IdTable("log_uniform", size), size, tree)
