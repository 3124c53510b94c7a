"""The nodes that wait to be split: one binary heap, for both of XGBoost's policies."""

from aliquot._jit.decorators import helper
from aliquot._trees.state import Grower


@helper
def _precedes(grower: Grower, one: int, other: int) -> bool:
    """Return whether node `one` is to be split before node `other`.

    `lossguide` takes the greatest gain first. Otherwise, and in a tie, the older node is first.
    """
    if grower.params.is_lossguide and grower.nodes[one].gain != grower.nodes[other].gain:
        return grower.nodes[one].gain > grower.nodes[other].gain  # type: ignore[no-any-return]
    return one < other


@helper
def push_node(grower: Grower, node_id: int) -> None:
    queue = grower.queue
    index = grower.queue_size
    grower.queue_size += 1
    while index > 0 and _precedes(grower, node_id, queue[(index - 1) // 2]):
        queue[index] = queue[(index - 1) // 2]
        index = (index - 1) // 2
    queue[index] = node_id


@helper
def pop_node(grower: Grower) -> int:
    """Remove and return the node that is to be split next."""
    queue = grower.queue
    first: int = queue[0]
    grower.queue_size -= 1
    size = grower.queue_size
    sinking = queue[size]
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size and _precedes(grower, queue[child + 1], queue[child]):
            child += 1
        if _precedes(grower, sinking, queue[child]):
            break
        queue[index] = queue[child]
        index = child
    queue[index] = sinking
    return first
