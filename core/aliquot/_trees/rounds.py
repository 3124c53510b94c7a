"""One round of boosting, from the gradients to the margins of the evaluation sets."""

from aliquot._jit.pointers import address_of
from aliquot._jit.tasks import call, run_tasks
from aliquot._trees.boosting import Round
from aliquot._trees.tree import Status


def run_round(round: Round, task: int, thread: int) -> None:
    """Grow the trees that are pending. If all are then grown, score the evaluation sets."""
    team = round.team
    forest = round.forest
    if round.n_objective_tasks:
        run_tasks(team, round.objective_kernel, round.objective, round.n_objective_tasks)
    if round.n_growers == 1:
        for output in range(forest.n_trees):
            call(round.grow_tree, round.growers[0], output, 0)
    else:
        run_tasks(team, round.grow_alone, address_of(round), forest.n_trees)
    for output in range(forest.n_trees):
        if forest.outcomes[output].status != Status.GROWN.value:
            return
    for number in range(round.n_scored):
        run_tasks(team, round.predict, round.scored[number], round.scored_tasks[number])
    round.is_finished = True


def grow_alone(round: Round, output: int, thread: int) -> None:
    """Grow one output's tree on this thread, in the thread's own grower."""
    call(round.grow_tree, round.growers[thread], output, 0)
