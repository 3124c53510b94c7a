"""Trees, as kernels write them and as Python reads them."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.structs import Float32, Int32, Int64s, Struct, records, struct
from aliquot._trees.matrix import BinnedMatrix

NO_CHILD = -1


@struct
class Node(Struct):
    """The root is node 0. Children come after their parent, and the right follows the left."""

    left: Int32
    """It is `NO_CHILD` in a leaf."""
    parent: Int32
    column: Int32
    code_set: Int32
    """Which of the tree's sets has a bit for each code that goes right."""
    first_right: Int32
    last_right: Int32
    """Unless `is_scattered`, the codes in this range go right, and perhaps missing values."""
    threshold: Float32
    """A number goes left if it is less."""
    gain: Float32
    cover: Float32
    """The sum of its rows' hessians."""
    weight: Float32
    """The value that would fit its rows best."""
    value: Float32
    """The weight times the learning rate, which is what a leaf adds to a margin."""
    default_left: bool
    """Whether a missing value goes left."""
    is_categorical: bool
    is_scattered: bool
    """Whether it sends several categories right, so that only its set tells which."""


class Status(enum.IntEnum):
    """What became of one output's tree. A kernel cannot allocate, so it asks Python for help."""

    PENDING = 0
    GROWN = 1
    NEEDS_MORE_NODES = 2
    NEEDS_FLOATING_POINT = 3
    NOT_FINITE = 4


@struct
class Outcome(Struct):
    status: int
    n_nodes: int
    n_searched_rows: int
    is_sampled: bool
    """Whether the splits were searched on fewer rows than the leaves come from."""


class Tree(NamedTuple):
    nodes: NDArray[Any]
    """Records with the fields of `Node`."""
    category_sets: NDArray[np.int64]
    """For each node that splits on categories, in order, a bit for each code that goes right."""
    share: float
    """The fraction of the rows that the splits were searched on."""
    is_sampled: bool


@struct
class Forest(Struct):
    """One round's trees: one for each output."""

    n_trees: int
    capacity: int
    """The number of nodes that each tree has room for."""
    outcomes: Outcome
    nodes: Node
    """`[tree, node]`"""
    set_words: int
    code_sets: Int64s
    """`[tree, set, word]`"""

    @classmethod
    def blank(cls, n_trees: int, capacity: int, matrix: BinnedMatrix) -> "Forest":
        set_words = (int(matrix.column_records["n_bins"].max()) + 1) // 64 + 1
        return cls(
            n_trees=n_trees,
            capacity=capacity,
            outcomes=records(Outcome, n_trees),
            nodes=records(Node, n_trees * capacity).reshape(n_trees, capacity),
            set_words=set_words,
            code_sets=np.zeros((n_trees, capacity, set_words), np.int64),
        )

    def enlarged(self, capacity: int, matrix: BinnedMatrix) -> "Forest":
        """Return a copy with room for more nodes."""
        larger = self.blank(self.n_trees, capacity, matrix)
        np.asarray(larger.outcomes)[:] = self.outcomes
        np.asarray(larger.nodes)[:, : self.capacity] = self.nodes
        larger.code_sets[:, : self.capacity] = self.code_sets
        return larger

    def copy_trees(self, n_rows: int, has_categories: bool) -> Sequence[Tree]:
        trees = []
        all_nodes = np.asarray(self.nodes)
        for number, outcome in enumerate(np.asarray(self.outcomes).tolist()):
            _, n_nodes, n_searched_rows, is_sampled = outcome
            # NumPy would copy records field by field.
            nodes = np.frombuffer(all_nodes[number, :n_nodes].tobytes(), all_nodes.dtype)
            wanted = nodes["code_set"][nodes["is_categorical"]] if has_categories else slice(0)
            sets = self.code_sets[number][wanted]
            trees.append(Tree(nodes, sets, n_searched_rows / n_rows, is_sampled))
        return trees
