"""The kernels that grow decision trees, each in its plain array version.

A gradient and its hessian are held in fixed point, in the high and low halves of one int64: a
*pair*. One addition then serves both, and no sum depends on its order (Shi and others, 2022).

Rows are listed in blocks of `block_rows(n)`, which are partitioned apart from each other. A node
owns two runs of each block's list: its rows in the sample, and its others. So `runs` is
`(nodes, blocks, 2, 2)`, with each run's start and stop.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LEAST_GAIN = 1e-6  # XGBoost's
LEAST_HESSIAN = 1e-16  # of the logistic loss, as in XGBoost
MIXING = (16, 0x85EBCA6B), (13, 0xC2B2AE35)  # the shifts and factors of MurmurHash3's finalizer


class Bins(NamedTuple):
    """For each column. Its codes are below `sizes`, or equal to it for a missing value."""

    sizes: Array
    starts: Array
    """Where its codes begin in a histogram."""
    categorical: Array


class Penalties(NamedTuple):
    """What a split's gain is worked out with, in float32."""

    grad_unit: np.float32
    hess_unit: np.float32
    reg_lambda: np.float32
    reg_alpha: np.float32
    max_delta_step: np.float32
    min_child_weight: np.float32


class SplitRules(NamedTuple):
    penalties: Penalties
    sorting: Penalties
    """For the values that categories are sorted by. One that is too light counts as 0."""
    max_cat_to_onehot: int
    max_cat_threshold: int


class Splits(NamedTuple):
    """For each node."""

    feature: Array
    """-1 for a leaf."""
    left: Array
    """The number of its left child, which its right child follows; for a leaf, its own."""
    goes_right: Array
    """`(nodes, codes)`, false throughout for a leaf."""


def block_rows(n: int) -> int:
    return max(8192, -(-n // 64))


def padded(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an empty array that starts a cache line, with 64 readable elements past its end."""
    room = np.empty((size := math.prod(shape)) + 128, dtype)
    return room[-room.ctypes.data % 64 // room.itemsize :][:size].reshape(shape)


def unpack(pairs: Array) -> tuple[Array, Array]:
    """Return the gradients and hessians of pairs, in their units."""
    hess = pairs.astype(np.int32)
    return ((pairs - hess) >> 32).astype(np.int32), hess


def step_and_score(grad: Array, hess: Array, penalties: Penalties) -> tuple[Array, Array]:
    """Return a leaf's best value, and twice the fall in the loss that it gives."""
    pull, curvature = np.maximum(abs(grad) - penalties.reg_alpha, 0), hess + penalties.reg_lambda
    with np.errstate(all="ignore"):
        size = np.where(hess > 0, np.minimum(pull / curvature, penalties.max_delta_step), 0)
        return np.copysign(size, -grad), size * (pull + pull - curvature * size)


class TreeKernels:
    """They are private, run on the host, check nothing, and write to the arguments they name."""

    def encode(self, values: Array, cuts: Array, bins: Bins, columns: Array, at: int) -> None:
        """Write the codes of float32 `(n, features)` values to `columns[:, at : at + n]`.

        `cuts` has a row for each column, padded with NaN to a multiple of 16. A value that is no
        category of its column counts as missing.
        """
        for f, (column, size) in enumerate(zip(values.T, bins.sizes, strict=True)):
            if bins.categorical[f]:
                codes = np.where((column >= 0) & (column < size), column, size)
            else:
                codes = np.searchsorted(cuts[f, : size - 1], column, "right")
            columns[f, at : at + len(column)] = np.where(np.isnan(column), size, codes)

    def by_row(self, columns: Array, bins: Bins) -> Any:
        """Return the codes of `padded` columns, in whatever form `histograms` takes."""
        return columns.T + bins.starts

    def narrow(self, codes: Any, allowed: Array) -> Any:
        """Return `codes` from which only the `allowed` columns' histograms need be right."""
        return codes[:, allowed]

    def subsample(self, gpair: tuple[Array, Array], draw: Any, kept: Array) -> None:
        """Write the gradients and hessians to the two rows of `kept`, with 0 for rows left out.

        `draw` is `(words, key, bar)`. A row is kept if its word, hashed with `key`, is below `bar`.
        """
        words = draw[0] ^ draw[1]
        for shift, factor in MIXING:
            words = (words ^ (words >> shift)) * np.uint32(factor)
        kept[:] = np.multiply(gpair, words < draw[2])

    def magnitudes(self, grad: Array, hess: Array) -> Array:
        """Return the float64 sums of the absolute gradients and hessians."""
        return np.array([abs(part).sum(dtype=np.float64) for part in (grad, hess)])

    def quantize(
        self, gpair: tuple[Array, Array], draw: Any, scales: Array, pairs: Array, rows: Array
    ) -> Array:
        """Draw rows, write their `pairs`, list all in `rows`, and return the root's runs.

        `draw` is `(words, turn, a, b)`. A row's random number is its uint32 word plus `turn`, and
        its chance is `sqrt((a * grad)**2 + (b * hess)**2)`, or 1 if `a` is 0. Its gradient and
        hessian are divided by its chance, multiplied by `scales`, and rounded up or down at random,
        without bias. A row whose pair is 0 is not in the sample.
        """
        (grad, hess), (words, turn, a, b) = gpair, draw
        words = words + turn
        with np.errstate(all="ignore"):
            chance = np.minimum(np.sqrt((a * grad) ** 2 + (b * hess) ** 2) + (a == 0), 1)
            weight = np.where((words >> 8).astype("f4") * 2**-24 < chance, 1 / chance, 0)
        dither = ((words & 0xFFFF).astype("f4") - 32767.5) * 2**-16
        scaled = [part * scale * weight for part, scale in zip(gpair, scales, strict=True)]
        high, low = (np.rint(part + dither).astype(np.int64) for part in scaled)
        pairs[:], runs = (high << 32) + low, []
        for start in range(0, len(pairs), size := block_rows(len(pairs))):
            own = np.arange(start, stop := min(start + size, len(pairs)))
            drawn, others = own[pairs[own] != 0], own[pairs[own] == 0]
            rows[own] = np.concatenate([drawn, others[::-1]])
            runs.append([(start, start + len(drawn)), (start + len(drawn), stop)])
        return np.array([runs], np.int32)

    def histograms(
        self, codes: Any, drawn: tuple[Array, Array, Array], pool: Array, slots: Array
    ) -> None:
        """Write each node's sums of pairs by code to `pool[slots[node, 0]]`.

        They are taken from `pool[slots[node, 1]]`, unless that slot is -1. `drawn` is the pairs,
        the rows, and the sample's runs as `(nodes, blocks, 2)`.
        """
        pairs, rows, runs = drawn
        for own, (slot, parent) in zip(runs, slots, strict=True):
            picks = _listed(rows, own)
            pool[slot] = 0
            np.add.at(pool[slot], codes[picks], pairs[picks, None])
            if parent >= 0:
                pool[parent] -= pool[slot]

    def best_splits(
        self, pool: Array, slots: Array, allowed: Array, bins: Bins, rules: SplitRules
    ) -> tuple[Array, Array, Array, Array]:
        """Return each node's best feature, its gain, the children's pairs, and `goes_right`.

        `allowed` is `(nodes, features)`. Of equal gains the first wins, in XGBoost's order of
        search. A node that no split helps has a gain of 0.
        """
        n, penalties = len(slots), rules.penalties
        feature, gain, sums = np.zeros(n, np.int32), np.zeros(n, "f4"), np.zeros((n, 2), np.int64)
        goes_right = np.zeros((n, bins.sizes.max() + 1), bool)
        for node, f in np.argwhere(allowed):
            own = pool[slots[node], bins.starts[f] :][: bins.sizes[f] + 1]
            sides = _category_sides(own, *rules[1:]) if bins.categorical[f] else _number_sides(own)
            right, whole = sides @ own, own.sum(keepdims=True)
            scores = _score(whole - right, penalties) + _score(right, penalties)
            gains = np.nan_to_num(scores - _score(whole, penalties), nan=0, posinf=0)
            if len(gains) and gains[best := gains.argmax()] > gain[node]:
                feature[node], gain[node] = f, gains[best]
                sums[node] = whole[0] - right[best], right[best]
                goes_right[node] = np.pad(sides[best], (0, goes_right.shape[1] - len(own)))
        return feature, gain, sums, goes_right

    def partition(
        self, columns: Array, rows: Array, runs: Array, feature: Array, goes_right: Array
    ) -> Array:
        """Reorder each run of `rows` stably, left rows first. Return the children's runs."""
        children = runs.repeat(2, axis=0)
        for node, block, part in np.ndindex(runs.shape[:3]):
            own = rows[slice(*runs[node, block, part])]
            right = goes_right[node, columns[feature[node], own]]
            own[:] = own[np.argsort(right, kind="stable")]
            children[2 * node, block, part, 1] -= right.sum()
            children[2 * node + 1, block, part, 0] += (~right).sum()
        return children

    def leaf_sums(self, rows: Array, runs: Array, grad: Array, hess: Array) -> Array:
        """Return the float64 sums of gradients and hessians: `(2, leaves)`."""
        picks = [_listed(rows, own) for own in runs]
        return np.array([[part[p].sum(dtype=np.float64) for p in picks] for part in (grad, hess)])

    def add_leaves(self, rows: Array, runs: Array, values: Array, margin: Array) -> None:
        """Add each leaf's float32 value to the `margin` of its rows."""
        for own, value in zip(runs, values, strict=True):
            margin[_listed(rows, own)] += value

    def predict(
        self, columns: Array, splits: Splits, depth: int, values: Array, margin: Array
    ) -> None:
        """Send each row down the tree, and add the float32 value of its last node to `margin`."""
        nodes, rows = np.zeros(len(margin), int), np.arange(len(margin))
        for _ in range(depth):
            codes = columns[np.maximum(splits.feature[nodes], 0), rows]
            nodes = splits.left[nodes] + splits.goes_right[nodes, codes]
        margin += values[nodes]

    def logistic(self, margin: Array, label: Array) -> tuple[Array, Array]:
        """Return the float32 gradients and hessians of the logistic loss."""
        p = 1 / (1 + np.exp(-margin.clip(-87, 87)))
        return p - label, np.maximum(p * (1 - p), LEAST_HESSIAN)

    def lambdas(
        self, scores: Array, gains: Array, edges: Array, ranks: tuple[Array, int], scaled: bool
    ) -> tuple[Array, Array, Array]:
        """Return LambdaMART's float32 gradients and hessians, and each query's sum of lambdas.

        `ranks` has the discount of each rank, and how many of the best rows are paired with all
        the others. A pair counts by what swapping it does to the discounted gain or, with no
        discounts, as 1. With `scaled`, that is divided by the gap between its scores.
        """
        (discounts, top), sums = ranks, np.zeros(len(edges) - 1)
        grad, hess = np.zeros((2, len(scores)), np.float32)
        for query, start in enumerate(edges[:-1]):
            order = start + np.argsort(-scores[start : edges[query + 1]], kind="stable")
            lead, sign = (np.subtract.outer(v[order[:top]], v[order]) for v in (scores, gains))
            if len(discounts):
                sign = sign * abs(
                    np.subtract.outer(discounts[: len(lead)], discounts[: len(order)])
                )
            sign = np.triu(sign if len(discounts) else np.sign(sign), 1).astype(np.float64)
            size = abs(sign) / (abs(lead) + 0.01 if scaled and lead.any() else 1)
            wrong = 1 / (1 + np.exp(np.clip(np.sign(sign) * lead, -80, 80)))
            push, bend = -np.sign(sign) * wrong * size, 2 * wrong * (1 - wrong) * size
            grad[order], hess[order], sums[query] = -push.sum(0), bend.sum(0), 2 * abs(push).sum()
            grad[order[:top]] += push.sum(axis=1)
            hess[order[:top]] += bend.sum(axis=1)
        return grad, hess, sums


def _listed(rows: Array, runs: Array) -> Array:
    return np.concatenate([rows[start:stop] for start, stop in runs.reshape(-1, 2)])


def _sums(pairs: Array, penalties: Penalties) -> tuple[Array, Array]:
    grad, hess = (part.astype(np.float32) for part in unpack(pairs))
    return grad * penalties.grad_unit, hess * penalties.hess_unit


def _score(pairs: Array, penalties: Penalties) -> Array:
    grad, hess = _sums(pairs, penalties)
    heavy = (hess > 0) & (hess >= penalties.min_child_weight)
    return np.where(heavy, step_and_score(grad, hess, penalties)[1], np.nan)


def _number_sides(own: Array) -> Array:
    """Return the codes that go right: with missing values upwards, and then without downwards."""
    codes = np.arange(len(own))
    downwards = (codes >= codes[-2::-1, None]) & (codes < codes[-1])
    return np.concatenate([codes > codes[:-1, None], downwards[: None if own[-1] else 0]])


def _category_sides(own: Array, penalties: Penalties, one_hot: int, most: int) -> Array:
    """Return the codes that go right: one, or some of least value, or some of greatest value."""
    size = len(own) - 1
    alone = np.eye(size, size + 1, dtype=bool)
    if size < one_hot:
        return np.stack([alone, alone | (np.arange(size + 1) == size)], 1).reshape(-1, size + 1)
    grad, hess = _sums(own[:-1], penalties)
    values = step_and_score(grad, hess, penalties)[0] * (hess >= penalties.min_child_weight)
    order, count = np.argsort(values, kind="stable"), min(most, size) - 1
    return np.concatenate([alone[o[:count]].cumsum(axis=0) > 0 for o in (order, order[::-1])])
