"""Growing one tree after another on a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Stream
from aliquot.backends._trees import Array, unpack
from aliquot.trees._rules import Rules
from aliquot.trees._sampling import TOLERANCE, Plan, Schedule
from aliquot.trees._splitter import SampledPairs, Splitter
from aliquot.trees._table import Table
from aliquot.trees._tree import Tree, fitted

_GOLDEN = 0x9E3779B9  # of 2**32; turning by it spreads a row's draws evenly over the trees


class Grower:
    """Searches splits on a sample, and takes leaves, cover and gain from all the rows.

    The sample grows as the gains shrink, up to all rows. With `sample=False` it is always all rows.
    The same seed gives the same trees with any number of threads. A grower serves one thread at a
    time.
    """

    def __init__(self, table: Table, *, seed: int = 0, sample: bool = True) -> None:
        self._table, self._kernels, n = table, table._backend._trees, len(table)
        self._seed, self._splitter = check_integer("seed", seed, 0, 2**64 - 1), Splitter(table)
        words = table._backend.random_words(Stream(seed, "trees/rows"), np.arange(-(-n // 4)))
        self._words, self._kept = words.T.ravel()[:n], np.empty((2, n), np.float32)
        self._pairs, self._rows = np.empty(n, np.int64), np.empty(n, np.int32)
        tolerance = TOLERANCE if sample else 0
        self._schedules: dict[int, Schedule] = defaultdict(lambda: Schedule(tolerance))

    def grow(
        self,
        grad: Array,
        hess: Array,
        rules: Rules,
        margins: Sequence[tuple[Table, Array]] = (),
        *,
        step: int = 0,
        output: int = 0,
    ) -> Tree:
        """Return the tree for one `output` of round `step`, and add it to `margins`.

        Each of those is a table on the same cuts, and its rows' float32 margins.
        """
        table, kernels = self._table, self._kernels
        grad, hess = table._check("grad", grad), table._check("hess", hess)
        for other, margin in margins:
            alike = np.array_equal(other._bins.sizes, table._bins.sizes)
            if not alike or other._check("a margin", margin) is not margin:
                raise InvalidValueError("each of margins is a table on the same cuts, and float32")
        stream = Stream(self._seed, f"trees/{output}", check_integer("step", step, 0))
        if rules.subsample < 1:
            grad, hess = self._subsample(grad, hess, rules.subsample, stream)
        if not np.isfinite(magnitudes := kernels.magnitudes(grad, hess)).all():
            raise InvalidValueError(
                f"a gradient or hessian of round {step} is not finite; "
                "if training has diverged, lower eta or set max_delta_step"
            )

        schedule = self._schedules[output]
        plan = schedule.plan(grad, hess, magnitudes, step)
        sample = self._draw(grad, hess, magnitudes, plan, stream)
        found = self._splitter.search(sample, rules, stream)
        sums = kernels.leaf_sums(sample.rows, found.runs, grad, hess)
        tree, kept_as = fitted(table, found, sums, rules)
        estimates = np.array(unpack(found.sums[found.leaves])) / sample.scales[:, None]
        schedule.observe(plan, tree.gain[tree.left >= 0], sums, estimates, rules.reg_lambda)

        values = tree.value[kept_as]
        for other, margin in margins:
            if other is table:
                kernels.add_leaves(sample.rows, found.runs, values[found.leaves], margin)
            else:
                kernels.predict(other._columns, found.splits, found.depths.max(), values, margin)
        share = sample.size / len(table) if plan.samples else rules.subsample
        return replace(tree, share=share, sampled=plan.samples)

    def _subsample(self, grad: Array, hess: Array, rate: float, stream: Stream) -> Array:
        """Return the gradients and hessians, with 0 for the rows that this tree leaves out."""
        key = self._table._backend.random_words(stream.fork("subsample"), np.arange(1))[0, 0]
        draw = self._words, key, np.uint32(int(rate * 2**32))
        self._kernels.subsample((grad, hess), draw, self._kept)
        return self._kept

    def _draw(
        self, grad: Array, hess: Array, magnitudes: Array, plan: Plan, stream: Stream
    ) -> SampledPairs:
        # A sum stays under 2**30, which leaves room for a sample's weights and for rounding.
        scales = np.ldexp(1.0, np.clip(30 - np.frexp(magnitudes)[1], -100, 100)).astype("f4")
        turn = np.uint32((stream.step * _GOLDEN + stream.key) % 2**32)
        draw = self._words, turn, np.float32(plan.a), np.float32(plan.b)
        runs = self._kernels.quantize((grad, hess), draw, scales, self._pairs, self._rows)
        return SampledPairs(self._pairs, scales, self._rows, runs)
