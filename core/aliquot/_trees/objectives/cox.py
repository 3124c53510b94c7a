"""Cox's partial likelihood, with Breslow's rule for ties. A negative label is a censored time."""

import math

from aliquot._trees.objectives.losses import CoxObjective
from aliquot._trees.objectives.pointwise import apply_weights
from aliquot._trees.targets import TASK_ROWS


def find_hazards(objective: CoxObjective, task: int, thread: int) -> None:
    """Write the hazards of a task's rows."""
    for row in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, objective.n_rows)):
        objective.hazards[row] = math.exp(float(objective.margins[row]))


def sum_risks(objective: CoxObjective, task: int, thread: int) -> None:
    """Fill all the risk sets from the rows' hazards, in one task."""
    sets = objective.risk_sets
    for time in range(objective.n_times):
        sets[time].hazard = 0
    for row in range(objective.n_rows):
        sets[objective.times[row]].hazard += objective.hazards[row]
    for time in range(objective.n_times - 2, -1, -1):
        sets[time].hazard += sets[time + 1].hazard
    inverses = squares = 0.0
    for time in range(objective.n_times):
        sets[time].earlier_inverses = inverses
        sets[time].earlier_squares = squares
        inverse = 1 / sets[time].hazard
        inverses += objective.n_events[time] * inverse
        squares += objective.n_events[time] * inverse**2


def cox(objective: CoxObjective, task: int, thread: int) -> None:
    """Write the gradients of a task's rows.

    As in XGBoost, of the events at a row's own time, only those in rows up to that one count.
    """
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    for row in range(start, start + count):
        at_risk = objective.risk_sets[objective.times[row]]
        hazard = objective.hazards[row]
        share = hazard / at_risk.hazard
        n_tied = objective.events_so_far[row]
        expected = hazard * at_risk.earlier_inverses + n_tied * share
        objective.grad[row] = expected - (objective.labels[row] > 0)
        objective.hess[row] = expected - (hazard**2 * at_risk.earlier_squares + n_tied * share**2)
    apply_weights(objective, 0, start, count)
