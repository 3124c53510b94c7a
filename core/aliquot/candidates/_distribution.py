"""A distribution on ids, as a draw sees it."""

from collections.abc import Callable

from aliquot.backends import Array, Backend, IdTable

MOST_WEIGHTS = 2**30
"""The largest range of a sampler that holds a weight for each id."""


class Distribution:
    """`support` ids have any weight. An alias table comes with its ids' probabilities, `weights`.

    `tree` gives the weights as a tree of sums. It is asked only when nearly all the mass is out of
    reach, so for a range without a table it is about as small as the request.
    """

    def __init__(
        self,
        backend: Backend,
        table: IdTable,
        support: int,
        tree: Callable[[], Array],
        weights: Array = None,
    ) -> None:
        self.backend, self.table, self.support, self.tree = backend, table, support, tree
        self.kernels = backend._candidate_kernels(backend, table, weights)

    def probability(self, ids: Array, scale: float = 1.0) -> Array:
        return self.kernels.chances(ids, scale)
