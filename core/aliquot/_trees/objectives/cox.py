"""Cox's partial likelihood, with Breslow's rule for ties. A negative label is a censored time."""

import math

from aliquot._jit.pointers import clear
from aliquot._trees.objectives.losses import CoxObjective
from aliquot._trees.objectives.pointwise import apply_weights
from aliquot._trees.targets import TASK_ROWS


def find_hazards(objective: CoxObjective, task: int, thread: int) -> None:
    for row in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, objective.n_rows)):
        objective.hazards[row] = math.exp(float(objective.margins[row]))


def sum_risks(objective: CoxObjective, task: int, thread: int) -> None:
    """Fill `risks`. The rows at risk at a time are those whose own time is no earlier."""
    risks = objective.risks
    clear(risks, 3 * objective.n_times)
    for row in range(objective.n_rows):
        risks[3 * objective.times[row]] += objective.hazards[row]
    at_risk = 0.0
    for time in range(objective.n_times - 1, -1, -1):
        at_risk += risks[3 * time]
        risks[3 * time] = 1 / at_risk
    inverses = squares = 0.0
    for time in range(objective.n_times):
        risks[3 * time + 1] = inverses
        risks[3 * time + 2] = squares
        inverses += objective.n_events[time] * risks[3 * time]
        squares += objective.n_events[time] * risks[3 * time] ** 2


def cox(objective: CoxObjective, task: int, thread: int) -> None:
    """As in XGBoost, a row answers for the events at its own time only up to itself."""
    start = task * TASK_ROWS
    count = min(TASK_ROWS, objective.n_rows - start)
    for row in range(start, start + count):
        risk = objective.risks + 3 * objective.times[row]
        hazard = objective.hazards[row]
        n_tied = objective.events_so_far[row]
        expected = hazard * (risk[1] + n_tied * risk[0])
        objective.grad[row] = expected - (objective.labels[row] > 0)
        objective.hess[row] = expected - hazard**2 * (risk[2] + n_tied * risk[0] ** 2)
    apply_weights(objective, 0, start, count)
