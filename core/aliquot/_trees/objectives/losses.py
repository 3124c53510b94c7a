"""The Python half of the objectives that have no queries: what their kernels read and write."""

import enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import Kernel, load_kernel
from aliquot._jit.structs import Float32, Float32s, Float64s, Int32s, Struct, records, struct
from aliquot._jit.team import current_team
from aliquot._trees.objectives.options import ObjectiveOptions
from aliquot._trees.shard import Shard
from aliquot._trees.targets import Labels, Predictions


@struct
class Objective(Predictions):
    """A loss's parameters, and the arrays that its gradients are written to.

    Each round calls `start_round`, then runs `kernel` for `n_tasks` tasks, then calls `end_round`.
    """

    grad: Float32s
    """`[output, row]`, as the margins are."""
    hess: Float32s
    shard: Shard
    classifies: bool
    """Whether the gradients are near 0 for every row that is already classified well."""
    bounds_steps: bool
    scale_pos_weight: Float32
    huber_slope: Float32
    poisson_factor: Float32
    """The factor by which `max_delta_step` inflates the hessian of the Poisson loss."""
    variance_power: Float32
    alphas: Float32s
    """The expectile or the quantile of each output."""

    def configure(self, name: str, options: ObjectiveOptions, labels: Labels) -> None:
        """Copy the options to the fields, once the margins and the labels are set."""
        self.bounds_steps = options.bounds_steps
        self.scale_pos_weight = options.scale_pos_weight
        self.huber_slope = options.huber_slope
        self.poisson_factor = np.exp(min(options.max_delta_step, 80))
        self.variance_power = options.tweedie_variance_power
        self.alphas = np.array(options.expectile_alpha or options.quantile_alpha, np.float32)

    def start_round(self, seed: int) -> None:
        """Work out whatever a row's gradient needs to know of the other rows."""

    def end_round(self) -> None:
        """Collect whatever the kernel has computed beside the gradients."""

    @property
    def kernel(self) -> Kernel:
        return self._load(vars(self)["kernel_name"])

    def _load(self, name: str) -> Kernel:
        return load_kernel(f"_trees.objectives.{name}", type(self))


@struct
class QuantileObjective(Objective):
    """The absolute or the quantile loss. With `is_smooth`, the residuals' scale smooths it."""

    is_smooth: bool
    scales: Float32s
    """For each output, the square of the mean root of its absolute residuals."""
    root_sums: Float64s
    """`[task, output]`: the weighted sums of the roots of the absolute residuals."""
    total_weight: float

    def configure(self, name: str, options: ObjectiveOptions, labels: Labels) -> None:
        super().configure(name, options, labels)
        self.is_smooth = options.smooths_quantiles
        self.scales = np.zeros(self.n_outputs, np.float32)
        self.root_sums = np.zeros((self.n_tasks, self.n_outputs))
        own_weight = self.n_rows if labels.weights is None else labels.weights.sum(dtype=np.float64)
        self.total_weight = float(self.shard.allreduce(float(own_weight))) or 1.0

    def start_round(self, seed: int) -> None:
        if self.is_smooth:
            current_team().run(self._load("quantiles.sum_roots"), self, self.n_tasks)
            root_sums = self.shard.allreduce(self.root_sums.sum(axis=0))
            self.scales[:] = (root_sums / self.total_weight) ** 2


@struct
class RiskSet(Struct):
    """The rows whose time is no earlier than a given one."""

    hazard: float
    """The sum of the rows' hazards."""
    earlier_inverses: float
    """The sum, over all earlier events, of the inverse of the hazard that was then at risk."""
    earlier_squares: float
    """The sum of the squares of those inverses."""


@struct
class CoxObjective(Objective):
    """Cox's partial likelihood. As in XGBoost, each worker's rows are a stratum of their own."""

    n_times: int
    times: Int32s
    """The rank of each row's time among the distinct ones."""
    events_so_far: Int32s
    """For each row, the events at its time in rows up to itself."""
    n_events: Int32s
    """The number of events at each time."""
    hazards: Float64s
    """For each row, the exponential of its margin."""
    risk_sets: RiskSet
    """The risk set of each time."""

    def configure(self, name: str, options: ObjectiveOptions, labels: Labels) -> None:
        label = labels.values[:, 0]
        order = np.argsort(np.abs(label), kind="stable")
        is_new = np.diff(np.abs(label[order]), prepend=-1) > 0
        sorted_times = np.cumsum(is_new) - 1
        is_event = label[order] > 0
        self.n_times = int(is_new.sum())
        self.n_events = np.bincount(sorted_times[is_event], minlength=self.n_times).astype(np.int32)
        n_earlier = np.cumsum(self.n_events) - self.n_events
        self.times = _unsorted(sorted_times, order)
        self.events_so_far = _unsorted(np.cumsum(is_event) - n_earlier[sorted_times], order)
        self.hazards = np.empty(self.n_rows)
        self.risk_sets = records(RiskSet, self.n_times)

    def start_round(self, seed: int) -> None:
        current_team().run(self._load("cox.find_hazards"), self, self.n_tasks)
        self._load("cox.sum_risks")(self)


def _unsorted(values: NDArray[Any], order: NDArray[Any]) -> NDArray[np.int32]:
    """Return values that are sorted by `order` to the order of the rows."""
    by_row = np.empty(len(values), np.int32)
    by_row[order] = values
    return by_row


class Distribution(enum.IntEnum):
    """The choices of XGBoost's `aft_loss_distribution`."""

    NORMAL = 0
    LOGISTIC = 1
    EXTREME = 2


@struct
class IntervalObjective(Objective):
    """The accelerated failure time model. A row's two labels are the bounds of its time."""

    distribution: int
    sigma: float
    log_bounds: Float64s
    """`[row, 2]`: the logarithms of the lower and the upper bound."""

    def configure(self, name: str, options: ObjectiveOptions, labels: Labels) -> None:
        self.distribution = Distribution[options.aft_loss_distribution.upper()]
        self.sigma = options.aft_loss_distribution_scale
        with np.errstate(divide="ignore"):
            self.log_bounds = np.log(np.maximum(labels.values, 0), dtype=np.float64, order="C")
