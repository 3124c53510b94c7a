"""A finished tree, and fitting one to the sums of all the rows."""

from dataclasses import dataclass

import numpy as np

from aliquot.backends._trees import LEAST_GAIN, Array, step_and_score
from aliquot.trees._rules import Rules, penalties_of
from aliquot.trees._splitter import SearchedTree
from aliquot.trees._table import Table

_SLACK = 0.999  # a split that is just heavy enough in fixed point is not lost to rounding
_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Tree:
    """Each array has an entry for each node. The root is node 0, and children follow parents."""

    left: Array
    """The left child, which the right one follows; -1 for a leaf."""
    feature: Array
    threshold: Array
    """A number below it goes left."""
    default_left: Array
    """Whether a missing value goes left."""
    categories: dict[int, Array]
    """For each node that splits on categories, the codes that go right."""
    step: Array
    """The best value for the node's rows."""
    value: Array
    """That times the learning rate, which is what a leaf adds to a margin."""
    cover: Array
    """The sum of its rows' hessians."""
    gain: Array
    share: float = 1
    """Of the rows, those that its splits were searched on."""
    sampled: bool = False
    """Whether those were fewer than the rows that its leaves come from."""


def fitted(table: Table, found: SearchedTree, leaf_sums: Array, rules: Rules) -> tuple[Tree, Array]:
    """Return the tree that all the rows' sums give, and the node that stands for each found one.

    A split that the sample allowed, and all the rows do not, is taken out with all below it.
    """
    splits, depths, sums = found.splits, found.depths, np.zeros((2, len(found.depths)))
    sums[:, found.leaves] = leaf_sums
    inner, left = splits.feature >= 0, splits.left
    right, (grad, hess) = left + inner, sums
    levels = [np.flatnonzero(inner & (depths == depth)) for depth in range(depths.max())]
    for nodes in levels[::-1]:
        sums[:, nodes] = sums[:, left[nodes]] + sums[:, right[nodes]]
    step, score = step_and_score(grad, hess, penalties_of(rules, np.ones(2)))
    gain, lighter = score[left] + score[right] - score, np.minimum(hess[left], hess[right])
    inner &= (lighter > 0) & (lighter >= _SLACK * rules.min_child_weight)
    inner &= (gain > LEAST_GAIN) & (gain >= rules.min_split_loss)
    kept_as = np.arange(len(inner))
    for nodes in levels:
        cut = nodes[~inner[nodes]]
        kept_as[left[cut]] = kept_as[right[cut]] = kept_as[cut]
        inner[left[cut]] = inner[right[cut]] = False

    kept = kept_as == np.arange(len(kept_as))
    numbers, inner, sides = np.cumsum(kept) - 1, inner[kept], splits.goes_right[kept]
    feature = np.where(inner, splits.feature[kept], 0)
    threshold, categories = _conditions(table, np.flatnonzero(inner), feature, sides)
    tree = Tree(
        left=np.where(inner, numbers[left[kept]], -1),
        feature=feature,
        threshold=threshold,
        default_left=inner & ~sides[np.arange(len(inner)), table._bins.sizes[feature]],
        categories=categories,
        step=(step := step[kept].astype(np.float32)),
        value=step * np.float32(rules.learning_rate),
        cover=hess[kept].astype(np.float32),
        gain=np.where(inner, gain[kept], 0).astype(np.float32),
    )
    return tree, numbers[kept_as]


def _conditions(
    table: Table, nodes: Array, feature: Array, goes_right: Array
) -> tuple[Array, dict[int, Array]]:
    """Return thresholds and categories, for nodes that send these codes to the right."""
    categorical, sizes = table._bins.categorical[feature[nodes]], table._bins.sizes[feature]
    categories = {
        node: np.flatnonzero(goes_right[node, : sizes[node]])
        for node in nodes[categorical].tolist()
    }
    threshold, nodes = np.zeros(len(feature), np.float32), nodes[~categorical]
    first = goes_right.argmax(axis=1)[nodes]
    cuts = table._cuts[feature[nodes], first - 1]
    # With no cut before its first code, a split parts missing values from all others.
    threshold[nodes] = np.select([first == 0, first == sizes[nodes]], [-_LARGEST, _LARGEST], cuts)
    return threshold, categories
