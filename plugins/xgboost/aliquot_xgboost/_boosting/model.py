"""XGBoost's stored model, which is the one way to give a booster trees."""

import functools
import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import NO_COLUMN, RoundShape, Tree
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import ubjson

_NO_PARENT = 2**31 - 1


class ModelDocument:
    """A booster's model, and the rounds that have been added since. Each tree is encoded once."""

    def __init__(self, saved: bytes | bytearray) -> None:
        """`saved` is what `Booster.save_raw` gives as UBJSON."""
        self._document = ubjson.decode(BytesIO(saved))
        self._learner = self._document["learner"]
        self._forest = self._learner["gradient_booster"].get("model", {})
        self._waiting: list[Tree] = []
        self.n_nodes = 0
        self.best_columns: list[int] = []
        """For each tree of the last round that was kept, the column of its best split."""
        self.position_biases: NDArray[Any] | None = None
        """What a ranking objective has estimated, which XGBoost keeps with its parameters."""

    @property
    def is_sum_of_trees(self) -> bool:
        """Whether the model is a sum of trees that have no weights."""
        stored = self._learner["gradient_booster"]
        has_weights = len(stored.get("weight_drop", ())) or len(self._forest.get("weight_drop", ()))
        return stored["name"] == "gbtree" and not has_weights

    @property
    def n_trees(self) -> int:
        return len(self._forest["tree_info"])

    @property
    def rounds(self) -> int:
        return len(self._forest["iteration_indptr"]) - 1

    @property
    def last_round_shape(self) -> RoundShape:
        """The shape of the last round that XGBoost grew. It must still be in the model."""
        first = int(self._forest["iteration_indptr"][-2])
        groups = self._forest["tree_info"][first:]
        n_groups = int(max(groups)) + 1
        leaf_size = int(self._forest["trees"][first]["tree_param"]["size_leaf_vector"])
        return RoundShape(n_groups, len(groups) // n_groups, max(leaf_size, 1))

    def keep_rounds(self, count: int) -> None:
        """Keep only the first rounds, and get ready for more."""
        forest = self._forest
        edges = list(map(int, forest["iteration_indptr"][: count + 1]))
        self.n_nodes = sum(len(tree["parents"]) for tree in forest["trees"][: edges[-1]])
        last_round = forest["trees"][edges[max(count - 1, 0)] : edges[-1]]
        self.best_columns = list(map(_best_column, last_round))
        forest["iteration_indptr"] = edges
        forest["tree_info"] = list(map(int, forest["tree_info"][: edges[-1]]))
        forest["trees"] = list(map(ubjson.encode, forest["trees"][: edges[-1]]))
        self._no_categories: dict[str, list[Any]] = {name: [] for name in forest["cats"]}
        forest["cats"] = ubjson.encode(forest["cats"])

    def set_intercept(self, base_score: str) -> None:
        self._learner["learner_model_param"]["base_score"] = base_score

    def add_round(self, trees: Sequence[Tree], group_size: int) -> None:
        self._waiting += trees
        self.n_nodes += sum(len(tree.nodes) for tree in trees)
        self._forest["tree_info"] += (number // group_size for number in range(len(trees)))
        self._forest["iteration_indptr"].append(len(self._forest["tree_info"]))

    def load_into(self, booster: xgb.Booster) -> None:
        """Give the booster all the trees. Its attributes, names and parameters stay as they are."""
        config = json.loads(booster.save_config())
        booster.load_model(self.saved(booster))
        config["learner"]["objective"] |= {name: b.tolist() for name, b in self._biases().items()}
        booster.load_config(json.dumps(config))

    def saved(self, booster: xgb.Booster) -> bytearray:
        """Return what `save_raw` would give as UBJSON, if the booster had all the trees."""
        stored = self._forest["trees"]
        if self._waiting:
            n_features = self._learner["learner_model_param"]["num_feature"]
            stored += _encode_trees(self._waiting, len(stored), n_features)
            self._waiting = []
        self._forest["gbtree_model_param"]["num_trees"] = str(len(stored))
        self._learner["attributes"] = booster.attributes()
        self._learner["feature_names"] = list(booster.feature_names or ())
        self._learner["feature_types"] = list(booster.feature_types or ())
        objective = json.loads(booster.save_config())["learner"]["objective"]
        self._learner["objective"] = objective | self._biases()
        return bytearray(ubjson.encode(self._document))

    def _biases(self) -> dict[str, NDArray[np.float32]]:
        if self.position_biases is None:
            return {}
        return dict(zip(("ti+", "tj-"), self.position_biases.astype(np.float32), strict=True))

    @_host.apart_from_workers
    def without_trees(self, booster: xgb.Booster, **params: Any) -> xgb.Booster:
        """Return a booster with the objective and metrics of this one, for one unnamed column."""
        forest = self._forest | {"trees": [], "tree_info": [], "iteration_indptr": [0]}
        forest["cats"] = self._no_categories
        forest["gbtree_model_param"] = forest["gbtree_model_param"] | {"num_trees": "0"}
        learner = self._learner | {"feature_names": [], "feature_types": [], "attributes": {}}
        learner["learner_model_param"] = learner["learner_model_param"] | {"num_feature": "1"}
        learner["gradient_booster"] = learner["gradient_booster"] | {"model": forest}
        document = self._document | {"learner": learner}
        empty = xgb.Booster({"nthread": 1})  # idle OpenMP threads would spin against ours
        empty.load_model(bytearray(ubjson.encode(document)))
        empty.load_config(booster.save_config())
        empty.set_param({"monotone_constraints": "()", "interaction_constraints": ""} | params)
        empty.num_boosted_rounds()  # XGBoost configures it now, and not when the others are awaited
        return empty


def _best_column(tree: dict[str, Any]) -> int:
    is_split = np.asarray(tree["left_children"]) >= 0
    best = np.argmax(np.where(is_split, tree["loss_changes"], -np.inf))
    return int(tree["split_indices"][best]) if is_split.any() else NO_COLUMN


def _encode_trees(trees: Sequence[Tree], first_id: int, n_features: str) -> list[bytes]:
    """Return each tree as UBJSON. The work is done on the nodes of all the trees at once."""
    nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), trees[0].nodes.dtype)
    sizes = np.array([len(tree.nodes) for tree in trees])
    is_leaf = nodes["left"] < 0
    values = np.concatenate([tree.values for tree in trees])
    weights = np.where(is_leaf[:, None], values, np.concatenate([tree.weights for tree in trees]))
    leaf_size = values.shape[1]
    by_node = {
        "default_left": nodes["default_left"].astype(np.uint8),
        "left_children": nodes["left"],
        "loss_changes": nodes["gain"],
        "parents": np.where(nodes["parent"] < 0, np.int32(_NO_PARENT), nodes["parent"]),
        "right_children": nodes["left"] + ~is_leaf,
        "split_conditions": np.where(is_leaf, values[:, 0], nodes["threshold"]),
        "split_indices": nodes["column"],
        "split_type": nodes["is_categorical"].astype(np.uint8),
        "sum_hessian": nodes["cover"],
    }
    arrays = _category_arrays(trees, nodes, sizes)
    arrays["base_weights"] = weights.ravel(), sizes * leaf_size
    if leaf_size > 1:  # vectors are listed apart, and a leaf's right child says which is its own
        n_leaves = (sizes + 1) // 2
        numbers = np.arange(n_leaves.sum()) - (np.cumsum(n_leaves) - n_leaves).repeat(n_leaves)
        by_node["right_children"][is_leaf] = numbers
        by_node["parents"] = nodes["parent"]
        arrays["leaf_weights"] = values[is_leaf].ravel(), n_leaves * leaf_size
    arrays |= {name: (numbers, sizes) for name, numbers in by_node.items()}
    members = [ubjson.array_members(name, *array) for name, array in arrays.items()]
    members.append([_shape(size, n_features, leaf_size) for size in sizes.tolist()])
    members.append([ubjson.member("id", first_id + number) for number in range(len(trees))])
    return [b"".join([b"{", *own, b"}"]) for own in zip(*members, strict=True)]


@functools.lru_cache(maxsize=1024)
def _shape(n_nodes: int, n_features: str, leaf_size: int) -> bytes:
    shape = {"num_deleted": "0", "num_feature": n_features, "num_nodes": str(n_nodes)}
    return ubjson.member("tree_param", shape | {"size_leaf_vector": str(leaf_size)})


def _category_arrays(
    trees: Sequence[Tree], nodes: NDArray[Any], sizes: NDArray[Any]
) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """Return the arrays of the categorical splits, each with the number of entries of each tree."""
    splits = np.flatnonzero(nodes["is_categorical"])
    tree_of_split = np.searchsorted(np.cumsum(sizes), splits, side="right")
    sets = np.concatenate([tree.category_sets for tree in trees])
    # Only words that have a bit are unpacked, since a column may have thousands of categories.
    split_of_word, word = np.nonzero(sets)
    words = sets[split_of_word, word].astype("<i8").view(np.uint8)
    bits = np.flatnonzero(np.unpackbits(words, bitorder="little").view(bool))
    codes = word[bits >> 6] * 64 + (bits & 63)
    split_of_code = split_of_word[bits >> 6]
    n_codes = np.bincount(split_of_code, minlength=len(splits))
    # A set that sends missing values right ends with their code, which is no category.
    has_missing = ~nodes["default_left"][splits]
    codes = np.delete(codes, np.cumsum(n_codes)[has_missing] - 1)
    n_codes -= has_missing

    splits_by_tree = np.bincount(tree_of_split, minlength=len(trees))
    codes_by_tree = np.bincount(tree_of_split, n_codes, len(trees)).astype(np.int64)
    first_code = (
        np.cumsum(n_codes) - n_codes - (np.cumsum(codes_by_tree) - codes_by_tree)[tree_of_split]
    )
    numbers = splits - (np.cumsum(sizes) - sizes)[tree_of_split]
    return {
        "categories": (codes.astype(np.int32), codes_by_tree),
        "categories_nodes": (numbers.astype(np.int32), splits_by_tree),
        "categories_segments": (first_code.astype(np.int64), splits_by_tree),
        "categories_sizes": (n_codes.astype(np.int64), splits_by_tree),
    }
