"""Trees, as kernels write them and as Python reads them."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.structs import Float32, Float32s, Int32, Int64s, Struct, records, struct
from aliquot._trees.matrix import BinnedMatrix

NO_CHILD = NO_COLUMN = -1


@struct
class Node(Struct):
    """A node of a tree.

    The root is node 0. Children come after their parent, and the right child follows the left.
    """

    left: Int32
    """The number of the left child, or `NO_CHILD` in a leaf."""
    parent: Int32
    column: Int32
    code_set: Int32
    """The index, among the tree's `code_sets`, of the set of the codes that go right."""
    first_right: Int32
    last_right: Int32
    """Unless `is_scattered`, the codes in this range go right, and perhaps missing values."""
    threshold: Float32
    """A numeric value goes left if it is less than this."""
    gain: Float32
    cover: Float32
    """The sum of the hessians of the node's rows, over all the outputs."""
    default_left: bool
    """Whether a missing value goes left."""
    is_categorical: bool
    is_scattered: bool
    """Whether several categories go right, so that only the set of codes tells which."""


class Status(enum.IntEnum):
    """What became of a tree. A kernel cannot allocate, so it asks Python for help."""

    PENDING = 0
    GROWN = 1
    NEEDS_MORE_NODES = 2
    NEEDS_FLOATING_POINT = 3
    NOT_FINITE = 4


@struct
class Outcome(Struct):
    """What the grower reports of one tree, beside its nodes."""

    status: int
    n_nodes: int
    n_searched_rows: int
    best_column: int
    """The column of the split that gains most. The next round's tree gives it a fine search."""
    is_sampled: bool
    """Whether the splits were searched on fewer rows than the leaves come from."""


class Tree(NamedTuple):
    """A finished tree, copied out of its `Forest`."""

    nodes: NDArray[Any]
    """Records with the fields of `Node`."""
    weights: NDArray[np.float32]
    """`[node, output]`: the weight that fits each node's rows best."""
    values: NDArray[np.float32]
    """`[node, output]`: what each leaf adds to a margin."""
    category_sets: NDArray[np.int64]
    """For each node that splits on categories, in order, a bit for each code that goes right."""
    share: float
    """The fraction of the rows that the splits were searched on."""
    is_sampled: bool


class RoundShape(NamedTuple):
    """How a round's trees share the outputs. Trees with the same outputs are a *group*."""

    n_groups: int
    group_size: int
    """XGBoost's `num_parallel_tree`."""
    leaf_size: int
    """The number of outputs that each tree has. It is 1 unless there is only one group."""


@struct
class Forest(Struct):
    """One round's trees, group by group."""

    n_trees: int
    group_size: int
    leaf_size: int
    capacity: int
    """The number of nodes that each tree has room for."""
    outcomes: Outcome
    nodes: Node
    """`[tree, node]`, with `capacity` nodes for each tree."""
    weights: Float32s
    """`[tree, node, output]`: what would fit a node's rows best."""
    values: Float32s
    """What a leaf adds to a margin, which as a rule is its weight times the learning rate."""
    set_words: int
    code_sets: Int64s
    """`[tree, set, word]`: a bit for each code, in `set_words` int64 for each set."""

    @classmethod
    def blank(cls, shape: RoundShape, matrix: BinnedMatrix) -> "Forest":
        """Return a forest that has no room for nodes yet."""
        n_trees = shape.n_groups * shape.group_size
        set_words = (int(matrix.column_records["n_bins"].max()) + 1) // 64 + 1
        outcomes = records(Outcome, n_trees)
        outcomes["best_column"] = NO_COLUMN
        return cls(
            n_trees=n_trees,
            group_size=shape.group_size,
            leaf_size=shape.leaf_size,
            outcomes=outcomes,
            nodes=records(Node, 0).reshape(n_trees, 0),
            weights=np.zeros((n_trees, 0, shape.leaf_size), np.float32),
            values=np.zeros((n_trees, 0, shape.leaf_size), np.float32),
            set_words=set_words,
            code_sets=np.zeros((n_trees, 0, set_words), np.int64),
        )

    def enlarge(self, capacity: int) -> None:
        """Make room for more nodes, and keep those that there are."""
        for name in "nodes", "weights", "values", "code_sets":
            kept = getattr(self, name)
            larger = np.zeros((self.n_trees, capacity, *kept.shape[2:]), kept.dtype)
            larger[:, : self.capacity] = kept
            setattr(self, name, larger)
        self.capacity = capacity

    def copy_trees(self, n_rows: int, has_categories: bool) -> Sequence[Tree]:
        """Return the grown trees. `n_rows` is the number of rows in the whole table."""
        trees = []
        all_nodes = np.asarray(self.nodes)
        for tree, outcome in enumerate(np.asarray(self.outcomes).tolist()):
            _, n_nodes, n_searched_rows, _, is_sampled = outcome
            # Going through bytes is quicker, since NumPy would copy records field by field.
            nodes = np.frombuffer(all_nodes[tree, :n_nodes].tobytes(), all_nodes.dtype)
            weights = self.weights[tree, :n_nodes].copy()
            values = self.values[tree, :n_nodes].copy()
            set_numbers = nodes["code_set"][nodes["is_categorical"]] if has_categories else slice(0)
            sets = self.code_sets[tree][set_numbers]
            trees.append(Tree(nodes, weights, values, sets, n_searched_rows / n_rows, is_sampled))
        return trees
