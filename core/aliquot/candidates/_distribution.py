"""A distribution on ids, as a draw sees it."""

from collections.abc import Callable

from aliquot.backends import Array, Backend, IdTable, Stream

MAX_WEIGHTED_IDS = 2**30
"""The largest range of a sampler that holds a weight for each id."""


class Distribution:
    """A table of ids, on the backend that draws from it.

    `support` is the number of ids that have any weight. An alias table comes with its ids'
    probabilities, as `weights`. `tree` gives the weights as a tree of sums. It is called only when
    nearly all the mass is out of reach, so for a range without a table the tree is about as small
    as the request.
    """

    def __init__(
        self,
        backend: Backend,
        table: IdTable,
        support: int,
        tree: Callable[[], Array],
        weights: Array = None,
    ) -> None:
        self.backend = backend
        self.table = table
        self.support = support
        self.tree = tree
        self._prepared = backend._prepare_table(table, weights)

    def probability(self, ids: Array, scale: float = 1.0) -> Array:
        """Return the probabilities of ids, times `scale`."""
        return self.backend._id_probabilities(self._prepared, ids, scale)

    def fused_draw(
        self, id_stream: Stream, wait_stream: Stream, count: int, max_tries: int, true_ids: Array
    ) -> tuple[Array, Array, Array] | None:
        """Draw one set that leaves nothing out, if the backend can do that in a single call."""
        return self.backend._fused_draw(
            self._prepared, id_stream, wait_stream, count, max_tries, true_ids
        )

    def add_weights(self, ids: Array, amounts: Array) -> None:
        """Add whole amounts to the weights of some ids, in place. The table must be a tree."""
        self.backend._add_weights(self._prepared, ids, amounts)
