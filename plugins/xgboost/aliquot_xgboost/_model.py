"""XGBoost's JSON model, which is the one way to give a booster trees."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost as xgb

from aliquot.trees import Tree

_NO_PARENT = 2**31 - 1


class Model:
    """A booster's first `rounds`, and those added since. Each tree is turned into text once."""

    def __init__(self, booster: xgb.Booster, rounds: int) -> None:
        self._document = json.loads(booster.save_raw("json"))
        self._forest = forest = _forest(self._document)
        del forest["iteration_indptr"][rounds + 1 :]
        del forest["tree_info"][forest["iteration_indptr"][-1] :]
        self._texts = [json.dumps(tree) for tree in forest.pop("trees")[: len(forest["tree_info"])]]

    @property
    def rounds(self) -> int:
        return len(self._forest["iteration_indptr"]) - 1

    def add_round(self, trees: Sequence[Tree]) -> None:
        features = self._document["learner"]["learner_model_param"]["num_feature"]
        for output, tree in enumerate(trees):
            fields = _fields(tree, features) | {"id": len(self._texts)}
            self._texts.append(json.dumps(fields))
            self._forest["tree_info"].append(output)
        self._forest["iteration_indptr"].append(len(self._texts))

    def load_into(self, booster: xgb.Booster) -> None:
        self._document["learner"]["attributes"] = booster.attributes()
        self._forest["gbtree_model_param"]["num_trees"] = str(len(self._texts))
        self._forest["trees"] = None
        text = json.dumps(self._document, ensure_ascii=False)
        _load(booster, text.replace('"trees": null', f'"trees": [{",".join(self._texts)}]'))

    def without_trees(self, booster: xgb.Booster) -> xgb.Booster:
        """Return a booster with the objective and metrics of this one, for one unnamed column."""
        document = json.loads(json.dumps(self._document))
        learner, forest = document["learner"], _forest(document)
        learner |= {"feature_names": [], "feature_types": [], "attributes": {}}
        learner["learner_model_param"]["num_feature"] = "1"
        forest |= {"trees": [], "tree_info": [], "iteration_indptr": [0]}
        forest["cats"] = {name: [] for name in forest["cats"]}
        forest["gbtree_model_param"]["num_trees"] = "0"
        empty = xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
        empty.load_config(booster.save_config())
        return empty


def scale_statistics(booster: xgb.Booster, factors: Sequence[float]) -> None:
    """Multiply the cover and gain of the latest rounds' trees, each round by its factor."""
    forest = _forest(document := json.loads(booster.save_raw("json")))
    edges = forest["iteration_indptr"][-len(factors) - 1 :]
    for factor, start, stop in zip(factors, edges, edges[1:], strict=False):
        for tree in forest["trees"][start:stop]:
            for name in "sum_hessian", "loss_changes":
                tree[name] = [float(np.float32(value * factor)) for value in tree[name]]
    _load(booster, json.dumps(document, ensure_ascii=False))


def _forest(document: dict[str, Any]) -> dict[str, Any]:
    booster = document["learner"]["gradient_booster"]
    return booster.get("gbtree", booster)["model"]  # type: ignore[no-any-return]


def _load(booster: xgb.Booster, text: str) -> None:
    config = booster.save_config()
    booster.load_model(bytearray(text.encode()))
    booster.load_config(config)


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
        "default_left": tree.default_left.astype(int),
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
    lists = {name: values.tolist() for name, values in arrays.items()}
    return lists | {"tree_param": shape | {"size_leaf_vector": "1"}}
