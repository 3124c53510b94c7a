"""XGBoost's stored model, which is the one way to give a booster trees."""

import copy
import json
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
import xgboost as xgb

from aliquot.trees import Tree
from aliquot_xgboost._boosting import ubjson

_NO_PARENT = 2**31 - 1
_ARRAY_TYPES = {
    **dict.fromkeys(["base_weights", "leaf_weights", "split_conditions"], np.float32),
    **dict.fromkeys(["loss_changes", "sum_hessian"], np.float32),
    **dict.fromkeys(["left_children", "right_children", "parents", "split_indices"], np.int32),
    **dict.fromkeys(["categories", "categories_nodes"], np.int32),
    **dict.fromkeys(["categories_segments", "categories_sizes"], np.int64),
    **dict.fromkeys(["default_left", "split_type"], np.uint8),
}


class ModelDocument:
    """A booster's first `rounds`, and those added since. Each tree is encoded once."""

    def __init__(self, booster: xgb.Booster, rounds: int) -> None:
        self._document = ubjson.decode(BytesIO(booster.save_raw("ubj")))
        self._forest = forest = _forest(self._document)
        edges = list(map(int, forest["iteration_indptr"][: rounds + 1]))
        forest["iteration_indptr"] = edges
        forest["tree_info"] = list(map(int, forest["tree_info"][: edges[-1]]))
        forest["trees"] = list(map(ubjson.encode, forest["trees"][: edges[-1]]))

    @property
    def rounds(self) -> int:
        return len(self._forest["iteration_indptr"]) - 1

    def add_round(self, trees: Sequence[Tree]) -> None:
        features = self._document["learner"]["learner_model_param"]["num_feature"]
        stored = self._forest["trees"]
        for output, tree in enumerate(trees):
            stored.append(_encoded(_fields(tree, features) | {"id": len(stored)}))
            self._forest["tree_info"].append(output)
        self._forest["iteration_indptr"].append(len(stored))

    def load_into(self, booster: xgb.Booster) -> None:
        self._document["learner"]["attributes"] = booster.attributes()
        self._forest["gbtree_model_param"]["num_trees"] = str(len(self._forest["trees"]))
        _load(booster, self._document)

    def without_trees(self, booster: xgb.Booster) -> xgb.Booster:
        """Return a booster with the objective and metrics of this one, for one unnamed column."""
        document = copy.deepcopy(self._document)
        learner, forest = document["learner"], _forest(document)
        learner |= {"feature_names": [], "feature_types": [], "attributes": {}}
        learner["learner_model_param"]["num_feature"] = "1"
        forest |= {"trees": [], "tree_info": [], "iteration_indptr": [0]}
        forest["cats"] = {name: [] for name in forest["cats"]}
        forest["gbtree_model_param"]["num_trees"] = "0"
        empty = xgb.Booster(model_file=bytearray(ubjson.encode(document)))
        empty.load_config(booster.save_config())
        return empty


def scale_statistics(booster: xgb.Booster, factors: Sequence[float]) -> None:
    """Multiply the cover and gain of the latest rounds' trees, each round by its factor."""
    forest = _forest(document := json.loads(booster.save_raw("json")))
    edges = forest["iteration_indptr"][-len(factors) - 1 :]
    for factor, start, stop in zip(factors, edges, edges[1:], strict=False):
        for tree in forest["trees"][start:stop]:
            for name in "sum_hessian", "loss_changes":
                tree[name] = np.multiply(tree[name], factor)
    forest["trees"] = list(map(_encoded, forest["trees"]))
    _load(booster, document)


def _forest(document: dict[str, Any]) -> dict[str, Any]:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]  # type: ignore[no-any-return]


def _load(booster: xgb.Booster, document: dict[str, Any]) -> None:
    config = booster.save_config()
    booster.load_model(bytearray(ubjson.encode(document)))
    booster.load_config(config)


def _encoded(tree: dict[str, Any]) -> bytes:
    arrays = {name: np.asarray(tree[name], t) for name, t in _ARRAY_TYPES.items() if name in tree}
    return ubjson.encode(tree | arrays)


def _fields(tree: Tree, features: str) -> dict[str, Any]:
    leaf, n = tree.left < 0, len(tree.left)
    values, inner = tree.value, np.flatnonzero(~leaf)
    parents, kinds = np.full(n, _NO_PARENT), np.zeros(n, int)
    parents[tree.left[inner]] = parents[tree.left[inner] + 1] = inner
    kinds[list(tree.categories)] = 1
    sizes = np.array([len(codes) for codes in tree.categories.values()], int)
    arrays = {
        "base_weights": np.where(leaf, values, tree.step),
        "categories": np.concatenate([sizes[:0], *tree.categories.values()]),
        "categories_nodes": np.flatnonzero(kinds),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "default_left": tree.default_left,
        "left_children": tree.left,
        "loss_changes": tree.gain,
        "parents": parents,
        "right_children": tree.left + ~leaf,
        "split_conditions": np.where(leaf, values, tree.threshold),
        "split_indices": tree.feature,
        "split_type": kinds,
        "sum_hessian": tree.cover,
    }
    shape = {"num_deleted": "0", "num_feature": features, "num_nodes": str(n)}
    return arrays | {"tree_param": shape | {"size_leaf_vector": "1"}}
