"""The grower's trees in XGBoost's stored format.

XGBoost stores a tree as parallel arrays with an entry for each node. A NumPy call for each array
of each tree would be slow, so each array is computed for all the trees at once, and then cut up.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._trees import Tree
from aliquot_xgboost._boosting import ubjson

_NO_PARENT = 2**31 - 1


class _Joined(NamedTuple):
    """One of the stored arrays, for all the trees one after another."""

    values: NDArray[Any]
    lengths: NDArray[Any]
    """The number of entries that each tree has."""


def encode_trees(trees: Sequence[Tree], first_id: int, n_features: str) -> list[bytes]:
    """Return each tree as UBJSON. They are numbered from `first_id`."""
    nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), trees[0].nodes.dtype)
    sizes = np.array([len(tree.nodes) for tree in trees])
    leaf_size = trees[0].values.shape[1]
    arrays = _category_arrays(trees, nodes, sizes) | _node_arrays(trees, nodes, sizes)
    members = [ubjson.array_members(name, *array) for name, array in arrays.items()]
    members.append([_tree_param(size, n_features, leaf_size) for size in sizes.tolist()])
    members.append([ubjson.member("id", first_id + number) for number in range(len(trees))])
    return [b"".join([b"{", *of_tree, b"}"]) for of_tree in zip(*members, strict=True)]


@functools.lru_cache(maxsize=1024)
def _tree_param(n_nodes: int, n_features: str, leaf_size: int) -> bytes:
    fields = {
        "num_deleted": "0",
        "num_feature": n_features,
        "num_nodes": str(n_nodes),
        "size_leaf_vector": str(leaf_size),
    }
    return ubjson.member("tree_param", fields)


def _node_arrays(
    trees: Sequence[Tree], nodes: NDArray[Any], sizes: NDArray[Any]
) -> dict[str, _Joined]:
    """Return the arrays of the trees' structure, thresholds and weights."""
    is_leaf = nodes["left"] < 0
    values = np.concatenate([tree.values for tree in trees])
    weights = np.where(is_leaf[:, None], values, np.concatenate([tree.weights for tree in trees]))
    leaf_size = values.shape[1]
    by_node = {
        "default_left": nodes["default_left"].astype(np.uint8),
        "left_children": nodes["left"],
        "loss_changes": nodes["gain"],
        "parents": np.where(nodes["parent"] < 0, np.int32(_NO_PARENT), nodes["parent"]),
        "right_children": nodes["left"] + ~is_leaf,  # a right child follows its left sibling
        "split_conditions": np.where(is_leaf, values[:, 0], nodes["threshold"]),
        "split_indices": nodes["column"],
        "split_type": nodes["is_categorical"].astype(np.uint8),
        "sum_hessian": nodes["cover"],
    }
    arrays = {"base_weights": _Joined(weights.ravel(), sizes * leaf_size)}
    if leaf_size > 1:
        # Vector leaves are listed apart, and a leaf's right child is its position in that list.
        n_leaves = (sizes + 1) // 2
        positions = np.arange(n_leaves.sum()) - _starts(n_leaves).repeat(n_leaves)
        by_node["right_children"][is_leaf] = positions
        by_node["parents"] = nodes["parent"]
        arrays["leaf_weights"] = _Joined(values[is_leaf].ravel(), n_leaves * leaf_size)
    return arrays | {name: _Joined(array, sizes) for name, array in by_node.items()}


def _category_arrays(
    trees: Sequence[Tree], nodes: NDArray[Any], sizes: NDArray[Any]
) -> dict[str, _Joined]:
    """Return the arrays of the categorical splits, which list the codes that go right."""
    splits = np.flatnonzero(nodes["is_categorical"])
    tree_of_split = np.searchsorted(np.cumsum(sizes), splits, side="right")
    codes, n_codes = _codes_in(np.concatenate([tree.category_sets for tree in trees]), len(splits))
    # A set that sends missing values right ends with their code, which is no category.
    has_missing = ~nodes["default_left"][splits]
    codes = np.delete(codes, np.cumsum(n_codes)[has_missing] - 1)
    n_codes -= has_missing

    splits_by_tree = np.bincount(tree_of_split, minlength=len(trees))
    codes_by_tree = np.bincount(tree_of_split, n_codes, len(trees)).astype(np.int64)
    first_code_in_tree = _starts(n_codes) - _starts(codes_by_tree)[tree_of_split]
    node_in_tree = splits - _starts(sizes)[tree_of_split]
    return {
        "categories": _Joined(codes.astype(np.int32), codes_by_tree),
        "categories_nodes": _Joined(node_in_tree.astype(np.int32), splits_by_tree),
        "categories_segments": _Joined(first_code_in_tree.astype(np.int64), splits_by_tree),
        "categories_sizes": _Joined(n_codes.astype(np.int64), splits_by_tree),
    }


def _codes_in(sets: NDArray[Any], n_splits: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the codes in `(splits, words)` bit sets, split after split, and each split's count."""
    # Only words that have a bit are unpacked, since a column may have thousands of categories.
    split_of_word, word_in_set = np.nonzero(sets)
    packed = sets[split_of_word, word_in_set].astype("<i8").view(np.uint8)
    bits = np.flatnonzero(np.unpackbits(packed, bitorder="little").view(bool))
    word_of_code = bits >> 6
    codes = word_in_set[word_of_code] * 64 + (bits & 63)
    return codes, np.bincount(split_of_word[word_of_code], minlength=n_splits)


def _starts(lengths: NDArray[Any]) -> NDArray[Any]:
    """Return where each of some consecutive runs begins."""
    starts: NDArray[Any] = np.cumsum(lengths) - lengths
    return starts
