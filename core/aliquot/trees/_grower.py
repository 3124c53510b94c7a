"""Growing one tree after another on a table."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from aliquot._errors import InvalidValueError, check_integer
from aliquot.backends import Stream
from aliquot.backends._trees import Array, unpack
from aliquot.trees._rules import Rules
from aliquot.trees._sampling import Schedule
from aliquot.trees._splitter import Splitter
from aliquot.trees._table import Table
from aliquot.trees._tree import Tree, fitted

_GOLDEN = 0x9E3779B9  # of 2**32; turning by it spreads a row's draws evenly over the trees


class Grower:
    """Searches splits on a sample, and takes leaves, cover and gain from all the rows.

    The sample grows as the gains shrink, up to all rows. The same seed gives the same trees with
    any number of threads. A grower serves one thread at a time.
    """

    def __init__(self, table: Table, *, seed: int = 0) -> None:
        self._table, self._splitter, n = table, Splitter(table), len(table)
        self._seed = check_integer("seed", seed, 0, 2**64 - 1)
        self._words = self._random_words(Stream(seed, "trees/rows"))
        self._pairs, self._rows, self._leaves = (np.empty(n, kind) for kind in ("i8", "i4", "i4"))
        self._schedules: dict[int, Schedule] = defaultdict(Schedule)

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
        table, kernels = self._table, self._table._backend._trees
        grad, hess = table._check("grad", grad), table._check("hess", hess)
        for other, margin in margins:
            alike = np.array_equal(other._bins.sizes, table._bins.sizes)
            if not alike or other._check("a margin", margin) is not margin:
                raise InvalidValueError("each of margins is a table on the same cuts, and float32")
        stream = Stream(self._seed, f"trees/{output}", check_integer("step", step, 0))
        if rules.subsample < 1:
            kept = self._random_words(stream.fork("subsample")) < int(rules.subsample * 2**32)
            grad, hess = grad * kept, hess * kept
        if not np.isfinite(magnitudes := kernels.magnitudes(grad, hess)).all():
            raise InvalidValueError(f"a gradient or hessian of round {step} is not finite")

        plan = self._schedules[output].plan(grad, hess, magnitudes, step)
        # A sum stays under 2**30, which leaves room for a sample's weights and for rounding.
        scales = np.ldexp(1.0, np.clip(30 - np.frexp(magnitudes)[1], -100, 100)).astype("f4")
        turn = np.uint32((step * _GOLDEN + stream.key) % 2**32)
        draw = self._words, turn, np.float32(plan.a), np.float32(plan.b)
        runs = kernels.quantize((grad, hess), draw, scales, self._pairs, self._rows)
        share = float(np.diff(runs).sum() / len(table)) if plan.a else rules.subsample
        drawn = self._pairs, self._rows, runs
        splits, depths, sampled = self._splitter.search(drawn, rules, scales, stream)

        kernels.route(table._columns, splits, depths.max(), self._leaves)
        sums = kernels.leaf_sums(self._leaves, grad, hess, len(depths))
        leaves = (depths > 0) & (splits.feature < 0)
        misses = unpack(sampled[leaves])[0] / scales[0] - sums[0, leaves]
        errors = misses**2 / (abs(sums[1, leaves]) + rules.reg_lambda + 1e-30)
        tree, homes = fitted(table, splits, depths, sums, rules, share)
        self._schedules[output].observe(plan, tree.gain[tree.left >= 0], errors)

        values = (tree.step * np.float32(rules.learning_rate))[homes]
        for other, margin in margins:
            found = self._leaves if other is table else np.empty(len(other), np.int32)
            if other is not table:
                kernels.route(other._columns, splits, depths.max(), found)
            kernels.add_leaves(found, values, margin)
        return tree

    def _random_words(self, stream: Stream) -> Array:
        n = len(self._table)
        words: Array = self._table._backend.random_words(stream, np.arange(-(-n // 4)))
        return words.T.ravel()[:n]
