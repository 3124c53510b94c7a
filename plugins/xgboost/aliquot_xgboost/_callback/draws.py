"""The rows of a training matrix, as a sampler sees them, and the rows that it draws."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot.rows import Balanced, Bernoulli, Block, RowSampler, draw
from aliquot_xgboost import _host
from aliquot_xgboost._callback.gradients import FORMULAS, GradientPair, by_row, gradients
from aliquot_xgboost._callback.groups import Groups, groups_by_id, groups_by_query
from aliquot_xgboost._data.arrays import to_numpy
from aliquot_xgboost._data.collective import Collective

# This stands in for `"balanced"` without a rate. If a class were thinned further, the leaves that
# get none of its rows would overshoot.
_DEFAULT_BALANCED = Balanced(floor=0.1)


class DrawnRows(NamedTuple):
    """The rows of one round's sample."""

    rows: Array
    factors: Array
    """One over each row's inclusion probability."""


@dataclass(frozen=True)
class SamplerOptions:
    """The sampling that the user has asked for."""

    sampler: RowSampler
    seed: int | None
    group: Any
    backend: Backend

    @property
    def name(self) -> str:
        return type(self.sampler).__name__

    @property
    def reads_gradients(self) -> bool:
        return bool({"grad", "hess"} & set(self.sampler.needs))

    def check(self, settings: _host.Settings, custom_objective: bool) -> None:
        """Refuse a booster that this sampling would train wrongly."""
        if settings.subsample < 1:
            raise aliquot.InvalidValueError(
                f"subsample={settings.subsample:g} would sample the rows a second time; remove it"
            )
        if custom_objective:
            return
        if settings.objective == "survival:cox":
            raise aliquot.InvalidValueError(
                "survival:cox cannot be sampled: each row's gradient depends on all the others"
            )
        if self.reads_gradients and settings.objective not in FORMULAS:
            raise aliquot.InvalidValueError(
                f"the sampler {self.name} needs gradients, and those of {settings.objective} are "
                "not known; use one that needs none, such as 'bernoulli', or a custom objective"
            )


def check_request(sampler: RowSampler, rate: Any, seed: int | None, *, rate_optional: bool) -> None:
    """Refuse a bad rate or seed now, by asking for a sample of nothing."""
    if rate is None and "rate" in sampler.needs and not rate_optional:
        raise aliquot.InvalidValueError(f"the sampler {type(sampler).__name__} needs rate=")
    if rate is not None and hasattr(sampler, "function"):
        raise aliquot.InvalidValueError("a function sets its own probabilities; leave rate out")
    if rate == 0:
        raise aliquot.InvalidValueError("rate must be above 0")
    placeholder = sampler if isinstance(sampler, Balanced) else Bernoulli()
    empty = Block(0, 0, label=np.empty(0))
    draw(
        placeholder,
        empty,
        Backend(),
        rate=1 if rate is None else rate,
        seed=0 if seed is None else seed,
    )


class MatrixSampler:
    """Draws from one matrix, round after round.

    Where rows are in groups, from the matrix's queries or the user's ids, the sampler sees a row
    for each group: its id, its greatest label, its weight, and the norm of its gradients. In
    distributed training, rows and queries are numbered through the workers in order of rank.
    """

    def __init__(
        self, sampling: SamplerOptions, settings: _host.Settings, matrix: xgb.DMatrix
    ) -> None:
        self._sampling = sampling
        self._settings = settings
        self._backend = sampling.backend
        self._collective = Collective.current()
        # With `group=`, every worker has all the groups, and so draws from them by itself.
        self._drawing_workers = self._collective if sampling.group is None else Collective.alone()
        self.n_rows: int = matrix.num_row()
        edges = to_numpy(matrix.get_uint_info("group_ptr")).astype(np.int64)
        self.query_sizes: NDArray[Any] = np.diff(edges) if self.n_rows else edges[:0]
        """The number of rows in each of the matrix's queries, if it has any."""
        self._has_queries = any(self._collective.allgather(len(self.query_sizes)))

        label = self._read_labels(matrix)
        weight = to_numpy(matrix.get_weight())
        if len(self.query_sizes) and len(weight) == len(self.query_sizes):
            weight = np.repeat(weight, self.query_sizes)
        self._label = self._backend.to_device(label)
        self.weight = self._backend.to_device(weight) if len(weight) else None
        """The user's weight for each row, or for its query."""

        if not len(weight):
            weight = np.ones(self.n_rows, np.float32)
        self._groups = self._find_groups(label, weight)
        if self._groups is None:
            self._set_block(label, weight, None)
        else:
            self._group_of_row = self._backend.to_device(self._groups.group_of_row)
            self._set_block(self._groups.label, self._groups.weight, self._groups.ids)

    def _read_labels(self, matrix: xgb.DMatrix) -> NDArray[Any]:
        """Return the labels, or else their lower bounds, as `(rows, targets)`."""
        label = to_numpy(matrix.get_label())
        if not label.size:
            label = to_numpy(matrix.get_float_info("label_lower_bound"))
        # A worker with no rows cannot tell the number of targets from its own matrix.
        by_worker = self._collective.allgather(label.size // max(self.n_rows, 1))
        n_targets = max(by_worker)
        if n_targets > 1 and 0 in by_worker:
            raise aliquot.InvalidValueError(
                "with several targets XGBoost needs training rows on every worker; rebalance them"
            )
        return label.reshape(self.n_rows, n_targets)

    def _set_block(self, label: NDArray[Any], weight: NDArray[Any], ids: Any) -> None:
        """Set the columns that the sampler sees, which have an entry for each row or group."""
        columns = {"weight": weight}
        n_targets = label.shape[1]
        if n_targets:
            columns["label"] = label[:, 0] if n_targets == 1 else label
        if ids is not None:
            columns["group"] = ids
        on_device = {name: self._backend.to_device(values) for name, values in columns.items()}
        start, self._population = self._drawing_workers.offset(len(weight))
        self._block = Block(start, start + len(weight), **on_device)

    def _find_groups(self, label: NDArray[Any], weight: NDArray[Any]) -> Groups | None:
        if self._sampling.group is not None:
            return groups_by_id(
                self._sampling.group, self.query_sizes, label, weight, self._collective
            )
        if self._has_queries:
            return groups_by_query(self.query_sizes, label, weight, self._collective)
        if "group" in self._sampling.sampler.needs:
            raise aliquot.InvalidValueError(
                f"the sampler {self._sampling.name} needs group= ids, or a matrix that has a qid"
            )
        return None

    def require_queries(self) -> None:
        if not self._has_queries:
            message = f"{self._settings.objective} is sampled by whole queries, so it needs a qid"
            raise aliquot.InvalidValueError(message)

    def gradients(self, margin: Array) -> GradientPair:
        """Return the built-in objective's gradients at these margins."""
        return gradients(self._backend, self._settings, margin, self._label, self.weight)

    def draw(self, step: int, rate: Any, gpair: GradientPair | None = None) -> DrawnRows | None:
        """Return the rows of one step, or `None` for all rows at their own weights.

        A draw with nothing in it gives `None` too, since to draw again would bias the weights.
        """
        block = self._block
        if gpair is not None:
            grad, hess = map(self._as_block_column, gpair)
            block = replace(block, grad=grad, hess=hess)
        sampler = self._sampling.sampler
        if rate is None and sampler == Balanced():
            sampler = _DEFAULT_BALANCED
        sample = draw(
            sampler,
            block,
            self._backend,
            rate=rate,
            seed=self._settings.seed if self._sampling.seed is None else self._sampling.seed,
            step=step,
            n_rows=self._population,
            exchange=self._drawing_workers.exchange,
        )
        drawn = DrawnRows(sample.indices - block.start, sample.weights)
        differs_from_all_rows = len(drawn.rows) < len(block) or bool((drawn.factors != 1).any())
        if self._groups is not None:
            drawn = self._rows_of_groups(drawn)
        # Each condition needs to hold on only one of the workers.
        votes = np.array([differs_from_all_rows, self._has_weight(drawn)], np.int64)
        return drawn if self._collective.allreduce(votes).all() else None

    def _rows_of_groups(self, drawn_groups: DrawnRows) -> DrawnRows:
        xp = self._backend.xp
        factor_of_group = xp.zeros(len(self._block))
        factor_of_group[drawn_groups.rows] = drawn_groups.factors
        factors = factor_of_group[self._group_of_row]
        rows = xp.flatnonzero(factors)
        return DrawnRows(rows, factors[rows])

    def _has_weight(self, drawn: DrawnRows) -> bool:
        """Return whether any of the drawn rows would count in training."""
        weights = drawn.factors if self.weight is None else drawn.factors * self.weight[drawn.rows]
        return bool(len(drawn.rows) and weights.max() > 0)

    def _as_block_column(self, values: Array) -> Array:
        """Return gradients or hessians as the sampler sees them: by row, or each group's norm."""
        values = by_row(self._backend.to_device(values), self.n_rows)
        groups = self._groups
        if groups is None:
            return values[:, 0] if values.shape[1] == 1 else values
        squares = (self._backend.to_host(values).astype(np.float64) ** 2).sum(axis=1)
        sums = np.bincount(groups.group_of_row, squares, len(groups.ids)).astype(np.float64)
        return self._backend.to_device(np.sqrt(groups.workers.allreduce(sums)))
