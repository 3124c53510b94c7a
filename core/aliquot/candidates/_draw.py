"""One request for candidates: the ids, and their expected counts.

Ids are drawn from the whole table, and those that are excluded or repeated are rejected. That
stalls when little mass is left, so a set that is still short goes on in a tree of the remainder. A
set that takes much of the range is found by sorting the ids by their times, as below.

For the counts, let each id arrive at a random time, exponential at the rate of its probability. The
first `k` to arrive are the unique sample. If the next comes at `tau`, an id is in the sample with
probability `1 - exp(-p * tau)` given all the others' times, and so one over that is unbiased (Cohen
and Kaplan, 2007). Given the order of arrival, each wait is exponential at the rate of the mass that
is left. So `tau` is a sum of `k + 1` terms, and needs no further id.
"""

import math
from collections.abc import Callable
from functools import cached_property

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, IdTable, Stream
from aliquot.backends._ids import MIN_ACCURATE_MASS
from aliquot.candidates import _sum_tree
from aliquot.candidates._distribution import Distribution
from aliquot.candidates._series import log2

_FRACTIONS = IdTable("uniform", 2**53)
_LITTLE_MASS = math.exp(-2)  # an irrational share, so that no tidy request ties with it
_REMAINDER_COST = 256  # the cost of an id in a `Remainder`, over that of a leaf in a new tree
_NO_MASS = 2.0**-1000  # stands for zero, and is far under the least probability
_BELOW_ONE = 1 - 2.0**-53

_CountsOf = Callable[[Array], Array]
"""Turns probabilities, with a row for each set, into expected counts."""


class Draw:
    """A draw of `count` ids for one set, or for each row of `own`.

    Every set leaves out the ids of `avoid`, and those of its own row of `own`. If the draw is
    part of a larger request, `rows` has the sets' numbers in that request.
    """

    def __init__(
        self,
        distribution: Distribution,
        count: int,
        unique: bool,
        avoid: Array | None,
        own: Array | None,
        rows: Array | None = None,
    ) -> None:
        xp = distribution.backend.xp
        self._distribution = distribution
        self._backend = distribution.backend
        self._xp = xp
        self._count = count
        self._unique = unique
        self._max_tries = 32 * count + 256

        # The mass, and the number of ids, that each set can draw from.
        self._open_mass: Array | float = 1.0
        self._n_choices: Array | int = distribution.support
        self._avoid = xp.unique(avoid) if avoid is not None and avoid.size else None
        if self._avoid is not None:
            masses = distribution.probability(self._avoid)
            self._open_mass -= float(masses.sum())
            self._n_choices -= int(xp.count_nonzero(masses))
        self._is_mostly_avoided = self._open_mass < _LITTLE_MASS
        if own is None:
            self._own = xp.empty((1, 0), xp.int64)
        else:
            # Each row keeps its distinct ids that are not avoided, and is padded with -1.
            self._own = self._backend.sift_ids(self._allowed(own), own[:, :0], own.shape[1], True)
            masses = distribution.probability(xp.maximum(self._own, 0)) * (self._own >= 0)
            self._open_mass = self._open_mass - masses.sum(axis=1, keepdims=True)
            self._n_choices = self._n_choices - (masses > 0).sum(axis=1)
        self._sets = xp.arange(len(self._own)) if rows is None else rows
        self._check()

        # Avoided ids are either cut from a copy of the whole tree, or kept beside it for each set.
        n_avoided = 0 if self._avoid is None else len(self._avoid)
        n_removed = len(self._own) * (count + n_avoided)
        self._copies_tree = _REMAINDER_COST * n_removed >= distribution.table.size

    def _check(self) -> None:
        """Refuse the request if any set has too few ids to choose from."""
        if isinstance(self._n_choices, int):
            fewest = self._n_choices
            where = ""
        elif len(self._n_choices):
            row = int(self._n_choices.argmin())
            fewest = int(self._n_choices[row])
            where = f" in row {int(self._sets[row])}"
        else:
            return
        if fewest < (self._count if self._unique else 1):
            asked = f"{self._count:,} unique ids" if self._unique else "ids"
            raise InvalidValueError(
                f"cannot draw {asked}{where}: {fewest:,} have any weight and are not left out"
            )

    def run(
        self, seed: int, step: int, true: Array | None, tensorflow_counts: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the ids and their counts, with a row for each set, and the counts of `true`."""
        if not len(self._own):
            empty = self._xp.empty((0, self._count))
            return empty.astype("i8"), empty, self._xp.empty(self._xp.shape(true))
        id_stream = Stream(seed, "candidates", step)
        wait_stream = Stream(seed, "candidates/waits", step)
        is_dense = self._unique and 3 * self._count >= self._distribution.table.size
        leaves_out = self._own.size or self._avoid is not None
        if not (is_dense or tensorflow_counts or leaves_out):
            tries = self._max_tries if self._unique else 0
            drawn = self._distribution.fused_draw(id_stream, wait_stream, self._count, tries, true)
            if drawn:
                return drawn

        ids = self._draw_by_arrival(id_stream) if is_dense else self._draw_by_rejection(id_stream)
        if self._unique:
            expected, counts_of = self._unique_counts(ids, wait_stream, tensorflow_counts)
        else:
            expected, counts_of = self._counts_with_replacement(ids)
        if true is None:
            return ids, expected, None
        true_expected = counts_of(self._distribution.probability(true.reshape(len(ids), -1)))
        return ids, expected, true_expected.reshape(true.shape)

    # The ids

    def _draw_by_rejection(self, stream: Stream) -> Array:
        backend = self._backend
        count = self._count
        own = self._own
        table = self._distribution.table
        if self._is_mostly_avoided and self._copies_tree and count:
            table = IdTable("tree", table.size, self._tree_without_avoided)
        may_reject = self._unique or own.shape[1] or self._avoid is not None
        if not count or not may_reject:
            return backend.draw_ids(stream, table, self._sets, 0, count)

        n_tried = count + count // 4 + 8
        if self._unique and table.kind != "uniform":  # a skewed table gives more repeats
            n_tried += count // 2
        tries = self._allowed(backend.draw_ids(stream, table, self._sets, 0, n_tried))
        ids = backend.sift_ids(tries, own, count, self._unique)
        while len(short := (ids[:, -1] < 0).nonzero()[0]):
            n_more = min(n_tried, 4 * count + 64)
            if n_tried < self._max_tries:
                tries = backend.draw_ids(stream, table, self._sets[short], n_tried, n_more)
                tries = self._allowed(tries)
            else:
                tries = self._draw_from_remainder(stream.fork(n_tried), short, ids[short])
            both = self._xp.concatenate([ids[short], tries], axis=1)
            ids[short] = backend.sift_ids(both, own[short], count, self._unique)
            n_tried += n_more
        return ids

    def _draw_by_arrival(self, stream: Stream) -> Array:
        """Give every id its time of arrival, and return the first to arrive."""
        xp = self._xp
        size = self._distribution.table.size
        weights = _sum_tree.leaves(self._tree_without_avoided)[:size]
        # These decide the ids, so their logarithm must be the same on every machine.
        waits = xp.maximum(-log2(xp, self._fractions(stream, size)), 2.0**-53)
        order = xp.argsort(-weights / waits, axis=1, kind="stable")
        return self._backend.sift_ids(order, self._own, self._count, False)

    def _draw_from_remainder(self, stream: Stream, sets: Array, held: Array) -> Array:
        """Draw somewhat more ids than each set lacks, from the ids that it can still take."""
        xp = self._xp
        n_wanted = 2 * (held < 0).sum(axis=1, keepdims=True) + 8
        width = int(n_wanted.max())
        numerators = self._backend.draw_ids(stream, _FRACTIONS, self._sets[sets], 0, width)
        taken = held if self._unique else held[:, :0]
        ids = self._remainder(sets, taken).draw(numerators / 2**53)
        return xp.where(xp.arange(width) < n_wanted, ids, -1)

    # The expected counts. Each way returns those of the ids, and a function for any other ids.

    def _counts_with_replacement(self, ids: Array) -> tuple[Array, _CountsOf]:
        probability = self._distribution.probability
        no_ids = ids[:, :0]
        scale = self._count / self._mass_left(no_ids, probability(no_ids))
        is_one_set = len(ids) == 1  # then the kernel can apply the scale
        expected = probability(ids, float(scale[0, 0])) if is_one_set else probability(ids) * scale
        return expected, lambda probabilities: probabilities * scale

    def _unique_counts(
        self, ids: Array, stream: Stream, tensorflow_counts: bool
    ) -> tuple[Array, _CountsOf]:
        probabilities = self._distribution.probability(ids)
        mass_left = self._mass_left(ids, probabilities)
        if tensorflow_counts:
            counts_of = self._counts_by_tries(stream, mass_left)
        else:
            counts_of = self._counts_by_arrival(stream, mass_left)
        return counts_of(probabilities), counts_of

    def _counts_by_arrival(self, stream: Stream, mass_left: Array) -> _CountsOf:
        """Return the unbiased counts, which follow from the time at which the next id arrives."""
        xp = self._xp
        minus_waits = xp.log(self._fractions(stream, mass_left.shape[1])) / mass_left
        minus_tau = minus_waits.sum(axis=1, keepdims=True)
        return lambda probabilities: abs(xp.expm1(probabilities * minus_tau))

    def _counts_by_tries(self, stream: Stream, mass_left: Array) -> _CountsOf:
        """Return TensorFlow's counts, from how many draws rejection would have taken."""
        xp = self._xp
        rates = xp.log1p(-xp.minimum(mass_left[:, :-1], _BELOW_ONE))
        waits = xp.log(self._fractions(stream, rates.shape[1])) / rates
        n_tries = xp.ceil(waits).sum(axis=1, keepdims=True)

        def counts_of(probabilities: Array) -> Array:
            is_hit = abs(xp.expm1(n_tries * xp.log1p(-xp.minimum(probabilities, _BELOW_ONE))))
            return xp.where(n_tries == self._count, probabilities * n_tries, is_hit)

        return counts_of

    def _mass_left(self, ids: Array, probabilities: Array) -> Array:
        """Return the mass that each set has left before each of its ids, and after the last."""
        xp = self._xp
        mass_left = xp.zeros((len(ids), ids.shape[1] + 1))
        probabilities.cumsum(axis=1, out=mass_left[:, 1:])
        mass_left = self._open_mass - mass_left

        # Where the subtraction has lost too many digits, add up what is there instead.
        sets = (mass_left[:, -1] < MIN_ACCURATE_MASS).nonzero()[0]
        if len(sets):
            undrawn = xp.maximum(self._undrawn_mass(sets, ids), _NO_MASS)
            masses = xp.concatenate([probabilities[sets], undrawn[:, None]], axis=1)
            mass_left[sets] = masses[:, ::-1].cumsum(axis=1)[:, ::-1]
        return mass_left

    def _undrawn_mass(self, sets: Array, ids: Array) -> Array:
        """Return the mass that some sets could still draw, once they have their rows of `ids`."""
        xp = self._xp
        mass = xp.zeros(len(sets))
        n_choices = self._n_choices + xp.zeros(len(ids), xp.int64)
        has_more = (n_choices[sets] > ids.shape[1]).nonzero()[0]
        if len(has_more):
            remainder = self._remainder(sets[has_more], ids[sets[has_more]])
            mass[has_more] = remainder.totals / self._distribution.tree()[1]
        return mass

    # What both use

    def _fractions(self, stream: Stream, count: int) -> Array:
        """Return `count` uniform numbers for each set, strictly between 0 and 1."""
        return (self._backend.draw_ids(stream, _FRACTIONS, self._sets, 0, count) | 1) * 2.0**-53

    def _allowed(self, ids: Array) -> Array:
        """Return the ids, with -1 for those that are avoided."""
        avoid = self._avoid
        if avoid is None:
            return ids
        places = self._xp.minimum(self._xp.searchsorted(avoid, ids), len(avoid) - 1)
        return self._xp.where(avoid[places] == ids, -1, ids)

    @cached_property
    def _tree_without_avoided(self) -> Array:
        tree = self._distribution.tree()
        return tree if self._avoid is None else _sum_tree.without(self._xp, tree, self._avoid)

    def _remainder(self, sets: Array, taken: Array) -> _sum_tree.Remainder:
        """Return the trees of the ids that these sets neither leave out nor have `taken`."""
        xp = self._xp
        removed = [self._own[sets], taken]
        if self._copies_tree or self._avoid is None:
            tree = self._tree_without_avoided
        else:
            tree = self._distribution.tree()
            removed.append(xp.broadcast_to(self._avoid, (len(sets), len(self._avoid))))
        return _sum_tree.Remainder(xp, tree, xp.concatenate(removed, axis=1))


class Everything(Draw):
    """The draw that takes every id that it may, in order."""

    def _check(self) -> None:
        n_choices = self._xp.asarray(self._n_choices).reshape(-1)
        wrong = n_choices[n_choices != self._count]
        if len(wrong):
            raise InvalidValueError(
                f"All gives every id that is not left out, so num_sampled must be "
                f"{int(wrong[0]):,}, not {self._count:,}"
            )

    def run(
        self, seed: int, step: int, true: Array | None, tensorflow_counts: bool
    ) -> tuple[Array, Array, Array | None]:
        xp = self._xp
        size = self._distribution.support
        every = xp.broadcast_to(self._allowed(xp.arange(size)), (len(self._own), size))
        ids = self._backend.sift_ids(every, self._own, self._count, False)
        true_expected = None if true is None else xp.ones(true.shape)
        return ids, xp.ones(ids.shape), true_expected
