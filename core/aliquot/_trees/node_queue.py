"""The nodes that wait to be split: one binary heap, for both of XGBoost's policies."""

from aliquot._jit.decorators import helper
from aliquot._trees.state import Grower


@helper
def _precedes(grower: Grower, one: int, other: int) -> bool:
    """`lossguide` takes the greatest gain first. Otherwise, and in a tie, the older node leads."""
    if grower.params.is_lossguide and grower.nodes[one].gain != grower.nodes[other].gain:
        return grower.nodes[one].gain > grower.nodes[other].gain  # type: ignore[no-any-return]
    return one < other


@helper
def push_node(grower: Grower, number: int) -> None:
    queue = grower.queue
    place = grower.queue_size
    grower.queue_size += 1
    while place > 0 and _precedes(grower, number, queue[(place - 1) // 2]):
        queue[place] = queue[(place - 1) // 2]
        place = (place - 1) // 2
    queue[place] = number


@helper
def pop_node(grower: Grower) -> int:
    queue = grower.queue
    first: int = queue[0]
    grower.queue_size -= 1
    size = grower.queue_size
    sinking = queue[size]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _precedes(grower, queue[child + 1], queue[child])
        if _precedes(grower, sinking, queue[child]):
            break
        queue[place] = queue[child]
        place = child
    queue[place] = sinking
    return first
