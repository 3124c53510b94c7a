"""A distribution on ids, as a draw sees it."""

from collections.abc import Callable
from typing import NamedTuple

from aliquot.backends import Array, Backend, IdTable

MOST_WEIGHTS = 2**30
"""The largest range of a sampler that holds a weight for each id."""


class Distribution(NamedTuple):
    backend: Backend
    table: IdTable
    support: int
    """How many ids have any weight."""
    scaled: Callable[[Array, float], Array]
    """Gives the probabilities of some ids, times a number."""
    tree: Callable[[], Array]
    """Gives the weights as a tree of sums. It is asked only when nearly all the mass is out of
    reach, so for a range without a table it is about as small as the request."""

    def probability(self, ids: Array) -> Array:
        return self.scaled(ids, 1.0)
