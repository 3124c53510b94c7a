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
from aliquot_xgboost._callback.groups import Groups, by_id, by_query
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.targets import on_host

_GENTLE = Balanced(floor=0.1)  # thinner, and leaves that get none of a class overshoot


class DrawnRows(NamedTuple):
    rows: Array
    factors: Array
    """One over each row's inclusion probability."""


@dataclass(frozen=True)
class SamplerOptions:
    """What the user asked for."""

    sampler: RowSampler
    seed: int | None
    group: Any
    backend: Backend

    @property
    def name(self) -> str:
        return type(self.sampler).__name__

    @property
    def reads_gradients(self) -> bool:
        return bool({"grad", "hess"} & {*self.sampler.needs})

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
        self._sampling, self._settings, backend = sampling, settings, sampling.backend
        self.collective = collective = Collective.current()
        self.n_rows: int = matrix.num_row()
        edges = on_host(matrix.get_uint_info("group_ptr")).astype(np.int64)
        self.queries: NDArray[Any] = np.diff(edges) if self.n_rows else edges[:0]
        """The number of rows in each of the matrix's queries, if it has any."""
        label = on_host(matrix.get_label())
        label = label if label.size else on_host(matrix.get_float_info("label_lower_bound"))
        # A worker with no rows cannot tell these from its own matrix.
        shapes = collective.allgather((label.size // max(self.n_rows, 1), len(self.queries)))
        n_targets, self._has_queries = np.max(shapes, axis=0).tolist()
        if n_targets > 1 and not min(shapes)[0]:
            raise aliquot.InvalidValueError(
                "with several targets XGBoost needs training rows on every worker; rebalance them"
            )
        label = label.reshape(self.n_rows, n_targets)
        weight = on_host(matrix.get_weight())
        if len(self.queries) and len(weight) == len(self.queries):
            weight = np.repeat(weight, self.queries)
        self._label = backend.to_device(label)
        self.weight = backend.to_device(weight) if len(weight) else None
        """The user's weight for each row, or for its query."""

        weight = weight if len(weight) else np.ones(self.n_rows, np.float32)
        self._groups, ids = self._find_groups(label, weight), None
        if self._groups is not None:
            ids, owners, label, weight, _ = self._groups
            self._owners = backend.to_device(owners)
        label = label[:, 0] if n_targets == 1 else label
        columns = {"label": label if n_targets else None, "weight": weight, "group": ids}
        held = {name: backend.to_device(c) for name, c in columns.items() if c is not None}
        self._collective_of_rows = (
            collective if sampling.group is None else Collective(0, 1)
        )  # else each has every group
        first, self._n_sampled = self._collective_of_rows.offset(len(weight))
        self._block = Block(first, first + len(weight), **held)

    def _find_groups(self, label: NDArray[Any], weight: NDArray[Any]) -> Groups | None:
        if self._sampling.group is not None:
            return by_id(self._sampling.group, self.queries, label, weight, self.collective)
        if self._has_queries:
            return by_query(self.queries, label, weight, self.collective)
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
        return gradients(self._sampling.backend, self._settings, margin, self._label, self.weight)

    def draw(self, step: int, rate: Any, gpair: GradientPair | None = None) -> DrawnRows | None:
        """Return the rows of one step, or `None` for all rows at their own weights.

        A draw with nothing in it gives `None` too, since to draw again would bias the weights.
        """
        sampling, backend, block = self._sampling, self._sampling.backend, self._block
        if gpair is not None:
            grad, hess = (self._of_groups(backend.to_device(part)) for part in gpair)
            block = replace(block, grad=grad, hess=hess)
        seed = self._settings.seed if sampling.seed is None else sampling.seed
        sampler = _GENTLE if rate is None and sampling.sampler == Balanced() else sampling.sampler
        whole: dict[str, Any] = {
            "n_rows": self._n_sampled,
            "exchange": self._collective_of_rows.exchange,
        }
        sample = draw(sampler, block, backend, rate=rate, seed=seed, step=step, **whole)
        rows, factors = sample.indices - block.start, sample.weights
        changes = len(rows) < len(block) or bool((factors != 1).any())
        if self._groups is not None:
            by_group = backend.xp.zeros(len(block))
            by_group[rows] = factors
            factors = by_group[self._owners]
            factors = factors[rows := backend.xp.flatnonzero(factors)]
        counted = factors if self.weight is None else factors * self.weight[rows]
        votes = np.array([changes, bool(len(rows) and counted.max() > 0)], np.int64)
        return DrawnRows(rows, factors) if self.collective.allreduce(votes).all() else None

    def _of_groups(self, values: Array) -> Array:
        values, backend, groups = by_row(values, self.n_rows), self._sampling.backend, self._groups
        if groups is None:
            return values[:, 0] if values.shape[1] == 1 else values
        squares = (backend.to_host(values).astype(np.float64) ** 2).sum(axis=1)
        sums = np.bincount(groups.owners, squares, len(groups.ids)).astype(np.float64)
        return backend.to_device(np.sqrt(groups.holders.allreduce(sums)))
