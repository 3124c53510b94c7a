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
    n_groups = forest.n_trees // forest.group_size
    if round.n_growers == 1:
        for group in range(n_groups):
            call(round.grow_group, address_of(round), group, 0)
    else:
        run_tasks(team, round.grow_group, address_of(round), n_groups)
    for tree in range(forest.n_trees):
        if forest.outcomes[tree].status != Status.GROWN.value:
            return
    for eval_set in range(round.n_scored):
        call(round.score, round.scored[eval_set], 0, 0)
    round.is_finished = True


def grow_group(round: Round, group: int, thread: int) -> None:
    """Grow a group's trees in the thread's grower. They join the margins in their order."""
    forest = round.forest
    for tree in range(group * forest.group_size, (group + 1) * forest.group_size):
        call(round.grow_tree, round.growers[thread], tree, 0)
        if forest.outcomes[tree].status != Status.GROWN.value:
            return
