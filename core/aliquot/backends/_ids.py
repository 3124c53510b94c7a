"""The tables that ids are drawn from."""

from typing import Any, Literal, NamedTuple

KINDS = ("uniform", "log_uniform", "alias", "tree")
UNIFORM, LOG_UNIFORM, ALIAS, TREE = range(len(KINDS))
"""Compiled kernels know a table's kind by its index in `KINDS`."""

DRAW_BITS = 36
"""This many low bits of a stream's position number the draw. The bits above number the set."""

MIN_ACCURATE_MASS = 2.0**-20
"""A probability mass that was found by subtraction has lost too many digits if it is below this."""


class IdTable(NamedTuple):
    """A distribution on the ids `[0, size)`, in a form that is quick to draw from.

    - `"uniform"` and `"log_uniform"` have no values, and a size of up to 2**62.
    - `"alias"` has an int64 for each of under 2**32 buckets. Its low bits, as many as `size - 1`
      has, are the alias. The rest, over 2**62, are the probability that it keeps its own id.
    - `"tree"` has float64 sums. Node 1 is the root, the children of `n` are `2n` and `2n + 1`,
      and the leaves, a power of two of them, are the ids' weights.
    """

    kind: Literal["uniform", "log_uniform", "alias", "tree"]
    size: int
    values: Any = None


def descend(nodes: Any, mass: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Step down a tree of sums, to the child that holds the point `mass` into each node's weight.

    `left` and `right` are the children's weights. Return the children, and the mass into each.
    Rounding never leads into a child of no weight.
    """
    goes_right = (mass >= left) & (right > 0)
    return 2 * nodes + goes_right, mass - left * goes_right
