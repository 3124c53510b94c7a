"""The gradients of LambdaMART (Burges, 2010), as XGBoost has them for its `topk` pairs."""

from typing import Any

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Backend
from aliquot.backends._trees import Array


class LambdaRank:
    """Call it with the rows' scores, for their gradients and hessians.

    Args:
        gains: What each row is worth.
        sizes: The rows of each query, which lie together.
        top: How many of a query's best-scored rows are paired with all its others.
        ndcg: Weigh a pair by what swapping it does to the query's NDCG at `top`.
        by_gap: Divide a pair's weight by the gap between its scores.
        by_query: Scale each query's gradients from their sum `s` to `log2(1 + s)`.
    """

    def __init__(
        self,
        gains: Any,
        sizes: Any,
        backend: Backend,
        *,
        top: int = 32,
        ndcg: bool = True,
        by_gap: bool = True,
        by_query: bool = True,
    ) -> None:
        gains, self._sizes = np.array(gains, np.float32), np.array(sizes, np.int64)
        if self._sizes.min(initial=1) < 1 or gains.shape != (self._sizes.sum(),):
            raise InvalidValueError("sizes must be above 0, and add up to the number of gains")
        self._edges, top = np.append(0, np.cumsum(sizes)), check_integer("top", top, 1)
        discounts = 1 / np.log2(2 + np.arange(self._sizes.max(initial=0) * ndcg))
        if ndcg:
            queries = np.repeat(np.arange(len(sizes)), sizes)
            ranks = np.arange(len(gains)) - self._edges[queries]
            best = gains[np.lexsort([-gains, queries])] * discounts[ranks] * (ranks < top)
            ideal = np.bincount(queries, best)
            gains /= np.where(ideal == 0, np.inf, ideal)[queries]
        self._gains, self._ranks = gains, (discounts.astype(np.float32), top)
        self._backend, self._by_gap, self._by_query = backend, bool(by_gap), by_query

    def __call__(self, scores: Any) -> tuple[Array, Array]:
        scores = np.require(scores, np.float32, ["C", "W", "A"])
        if scores.shape != self._gains.shape or not np.isfinite(scores).all():
            raise InvalidValueError(f"scores must be {len(self._gains):,} finite numbers")
        arguments = scores, self._gains, self._edges, self._ranks, self._by_gap
        grad, hess, sums = self._backend._trees.lambdas(*arguments)
        if self._by_query:
            scales = np.log1p(sums) / np.log(2) / np.where(sums > 0, sums, 1)
            grad *= (scales := np.repeat(scales.astype(np.float32), self._sizes))
            hess *= scales
        return grad, hess
