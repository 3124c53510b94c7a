"""Growing one tree after another on a table."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Stream
from aliquot.backends._trees import Array, unpack
from aliquot.trees._rules import Rules
from aliquot.trees._sampling import TOLERANCE, Schedule
from aliquot.trees._splitter import Splitter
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
        self._schedules: dict[int, Schedule] = defaultdict(lambda: Schedule(TOLERANCE * sample))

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
            key = np.uint32(stream.fork("subsample").key % 2**32)
            bar = np.uint32(int(rules.subsample * 2**32))
            kernels.subsample((grad, hess), (self._words, key, bar), self._kept)
            grad, hess = self._kept
        if not np.isfinite(magnitudes := kernels.magnitudes(grad, hess)).all():
            raise InvalidValueError(f"a gradient or hessian of round {step} is not finite")

        plan = self._schedules[output].plan(grad, hess, magnitudes, step)
        # A sum stays under 2**30, which leaves room for a sample's weights and for rounding.
        scales = np.ldexp(1.0, np.clip(30 - np.frexp(magnitudes)[1], -100, 100)).astype("f4")
        turn = np.uint32((step * _GOLDEN + stream.key) % 2**32)
        draw = self._words, turn, np.float32(plan.a), np.float32(plan.b)
        runs = kernels.quantize((grad, hess), draw, scales, self._pairs, self._rows)
        share = float(np.diff(runs[:, :, 0]).sum() / len(table)) if plan.a else rules.subsample
        drawn = self._pairs, self._rows, runs
        splits, depths, sampled, leaves, runs = self._splitter.search(drawn, rules, scales, stream)

        sums = np.zeros((2, len(depths)))
        sums[:, leaves] = kernels.leaf_sums(self._rows, runs, grad, hess)
        below = leaves[leaves > 0]
        misses = unpack(sampled[below])[0] / scales[0] - sums[0, below]
        errors = misses**2 / (abs(sums[1, below]) + rules.reg_lambda + 1e-30)
        tree, homes = fitted(table, splits, depths, sums, rules, share)
        self._schedules[output].observe(plan, tree.gain[tree.left >= 0], errors)

        for other, margin in margins:
            if other is table:
                kernels.add_leaves(self._rows, runs, tree.value[homes[leaves]], margin)
            else:
                kernels.predict(other._columns, splits, depths.max(), tree.value[homes], margin)
        return tree
