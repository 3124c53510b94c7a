"""XGBoost's stored model, which is the one way to give a booster trees."""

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
from aliquot_xgboost._boosting.tree_format import encode_trees


class ModelDocument:
    """A booster's model, and the rounds that have been added since. Each tree is encoded once."""

    def __init__(self, saved: bytes | bytearray) -> None:
        """`saved` is what `Booster.save_raw` gives as UBJSON."""
        self._document = ubjson.decode(BytesIO(saved))
        self._learner = self._document["learner"]
        self._forest = self._learner["gradient_booster"].get("model", {})
        self._unencoded: list[Tree] = []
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
        """Keep only the first `count` rounds. This must be called once, before any round is added.

        The trees and the categories are encoded here, so that saving only has to join their bytes.
        """
        forest = self._forest
        edges = list(map(int, forest["iteration_indptr"][: count + 1]))
        trees = forest["trees"][: edges[-1]]
        self.n_nodes = sum(len(tree["parents"]) for tree in trees)
        last_round = trees[edges[max(count - 1, 0)] :]
        self.best_columns = list(map(_best_column, last_round))
        forest["iteration_indptr"] = edges
        forest["tree_info"] = list(map(int, forest["tree_info"][: len(trees)]))
        forest["trees"] = list(map(ubjson.encode, trees))
        self._no_categories: dict[str, list[Any]] = {name: [] for name in forest["cats"]}
        forest["cats"] = ubjson.encode(forest["cats"])

    def set_intercept(self, base_score: str) -> None:
        self._learner["learner_model_param"]["base_score"] = base_score

    def add_round(self, trees: Sequence[Tree], group_size: int) -> None:
        """Add a round's trees, of which each output has `group_size` in a row."""
        self._unencoded += trees
        self.n_nodes += sum(len(tree.nodes) for tree in trees)
        self._forest["tree_info"] += (number // group_size for number in range(len(trees)))
        self._forest["iteration_indptr"].append(len(self._forest["tree_info"]))

    def load_into(self, booster: xgb.Booster) -> None:
        """Give the booster all the trees. Its attributes, names and parameters stay as they are."""
        config = json.loads(booster.save_config())
        booster.load_model(self.saved(booster))
        for name, biases in self._biases().items():
            config["learner"]["objective"][name] = biases.tolist()
        booster.load_config(json.dumps(config))

    def saved(self, booster: xgb.Booster) -> bytearray:
        """Return what `save_raw` would give as UBJSON, if the booster had all the trees."""
        stored = self._forest["trees"]
        if self._unencoded:
            n_features = self._learner["learner_model_param"]["num_feature"]
            stored += encode_trees(self._unencoded, len(stored), n_features)
            self._unencoded = []
        self._forest["gbtree_model_param"]["num_trees"] = str(len(stored))
        self._learner["attributes"] = booster.attributes()
        self._learner["feature_names"] = list(booster.feature_names or ())
        self._learner["feature_types"] = list(booster.feature_types or ())
        objective = json.loads(booster.save_config())["learner"]["objective"]
        self._learner["objective"] = objective | self._biases()
        return bytearray(ubjson.encode(self._document))

    def _biases(self) -> dict[str, NDArray[np.float32]]:
        """Return the position biases under the names that XGBoost stores them by."""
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
    """Return the column of a stored tree's split of the highest gain."""
    is_split = np.asarray(tree["left_children"]) >= 0
    best = np.argmax(np.where(is_split, tree["loss_changes"], -np.inf))
    return int(tree["split_indices"][best]) if is_split.any() else NO_COLUMN
