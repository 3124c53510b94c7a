"""One request for candidates: the ids, and their expected counts.

Ids are drawn from the whole table, and those that are excluded or repeated are thrown back. That
stalls when little mass is left, so a set that is still short goes on in a tree of the remainder. A
set that takes much of the range is found by sorting the ids by their times, as below.

For the counts, let each id arrive at a random time, exponential at the rate of its probability. The
first `k` to arrive are the unique sample. If the next comes at `tau`, an id is in the sample with
the chance `1 - exp(-p * tau)` given all the others' times, and so one over that is unbiased (Cohen
and Kaplan, 2007). Given the order of arrival, each wait is exponential at the rate of the mass that
is left. So `tau` is a sum of `k + 1` terms, and needs no further id.
"""

import math
from functools import cached_property

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, IdTable, Stream
from aliquot.backends._ids import CANCELLED
from aliquot.candidates import _sum_tree
from aliquot.candidates._distribution import Distribution
from aliquot.candidates._series import log2

_FRACTIONS = IdTable("uniform", 2**53)
_LITTLE = math.exp(-2)  # of the mass; a number that no tidy request ties with
_OVERLAY_COST = 256  # of an id in a `Remainder`, over that of a leaf in a new tree
_NOTHING = 2.0**-1000  # stands for no mass, and is far under the least probability


class Draw:
    """`count` ids for one set, or for each row of `own`, which holds the ids that it leaves out.

    `rows` are those rows' numbers in the whole request, if this is a part of it.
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
        self._distribution, self._count, self._unique = distribution, count, unique
        self._backend, self._xp = distribution.backend, (xp := distribution.backend.xp)
        self._avoid = xp.unique(avoid) if avoid is not None and avoid.size else None
        self._own = xp.empty((1, 0), xp.int64) if own is None else own
        self._open: Array | float = 1.0  # the mass that each set can draw from
        self._choices: Array | int = distribution.support
        if self._avoid is not None:
            masses = distribution.probability(self._avoid)
            self._open -= float(masses.sum())
            self._choices -= int(xp.count_nonzero(masses))
        self._mostly_avoided = self._open < _LITTLE
        if own is not None:
            self._own = self._backend.sift_ids(self._allowed(own), own[:, :0], own.shape[1], True)
            masses = distribution.probability(xp.maximum(self._own, 0)) * (self._own >= 0)
            self._open = self._open - masses.sum(axis=1, keepdims=True)
            self._choices = self._choices - (masses > 0).sum(axis=1)
        self._sets = xp.arange(len(self._own)) if rows is None else rows
        self._most_tries = 32 * count + 256
        self._check()
        # Avoided ids are either cut from a copy of the whole tree, or kept beside it for each set.
        work = len(self._own) * (count + (0 if self._avoid is None else len(self._avoid)))
        self._prunes = _OVERLAY_COST * work >= distribution.table.size

    def _check(self) -> None:
        fewest, whose = self._choices, ""
        if not isinstance(fewest, int):
            if not len(fewest):
                return
            row = int(fewest.argmin())
            fewest, whose = int(fewest[row]), f" in row {int(self._sets[row])}"
        if fewest < (self._count if self._unique else 1):
            asked = f"{self._count:,} unique ids" if self._unique else "ids"
            raise InvalidValueError(
                f"cannot draw {asked}{whose}: {fewest:,} have any weight and are not left out"
            )

    def run(
        self, seed: int, step: int, true: Array | None, as_tensorflow: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the ids and their counts, with a row for each set, and the counts of `true`."""
        if not len(self._own):
            none = self._xp.empty((0, self._count))
            return none.astype("i8"), none, self._xp.empty(self._xp.shape(true))
        dense = self._unique and 3 * self._count >= self._distribution.table.size
        streams = Stream(seed, "candidates", step), Stream(seed, "candidates/waits", step)
        if not (dense or as_tensorflow or self._own.size or self._avoid is not None):
            tries = self._most_tries * self._unique
            if drawn := self._distribution.kernels.fused_draw(streams, self._count, tries, true):
                return drawn
        ids = (self._earliest if dense else self._ids)(streams[0])
        if not self._unique:
            clock = self._count / self._left(ids[:, :0], self._distribution.probability(ids[:, :0]))
            counted, one_set = self._xp.multiply, len(ids) == 1
            expected = self._distribution.probability(ids, float(clock[0, 0]) if one_set else 1.0)
            expected = expected if one_set else expected * clock
        else:
            left = self._left(ids, chances := self._distribution.probability(ids))
            wait, counted = (
                (self._tries, self._hit) if as_tensorflow else (self._tau, self._arrived)
            )
            expected = counted(chances, clock := wait(streams[1], left))
        if true is None:
            return ids, expected, None
        by_set = true.reshape(len(ids), -1)
        of_true = counted(self._distribution.probability(by_set), clock)
        return ids, expected, of_true.reshape(true.shape)

    def _ids(self, stream: Stream) -> Array:
        backend, xp, count, own = self._backend, self._xp, self._count, self._own
        table, sets = self._distribution.table, self._sets
        if self._mostly_avoided and self._prunes and count:
            table = IdTable("tree", table.size, self._pruned)
        if not count or not (self._unique or own.shape[1] or self._avoid is not None):
            return backend.draw_ids(stream, table, sets, 0, count)
        tried = count + count // 4 + 8 + count // 2 * (self._unique and table.kind != "uniform")
        tries = self._allowed(backend.draw_ids(stream, table, sets, 0, tried))
        ids = backend.sift_ids(tries, own, count, self._unique)
        while len(sets := (ids[:, -1] < 0).nonzero()[0]):
            width = min(tried, 4 * count + 64)
            if tried < self._most_tries:
                tries = self._allowed(
                    backend.draw_ids(stream, table, self._sets[sets], tried, width)
                )
            else:
                tries = self._from_remainder(stream.fork(tried), sets, ids[sets])
            both = xp.concatenate([ids[sets], tries], axis=1)
            ids[sets], tried = backend.sift_ids(both, own[sets], count, self._unique), tried + width
        return ids

    def _earliest(self, stream: Stream) -> Array:
        """Give every id its time of arrival, and return the first."""
        xp, size, own = self._xp, self._distribution.table.size, self._own
        weights = _sum_tree.leaves(self._pruned)[:size]
        # These decide the ids, so their logarithm must be the same on every machine.
        waits = xp.maximum(-log2(xp, self._fractions(stream, size)), 2.0**-53)
        order = xp.argsort(-weights / waits, axis=1, kind="stable")
        return self._backend.sift_ids(order, own, self._count, False)

    def _from_remainder(self, stream: Stream, sets: Array, held: Array) -> Array:
        """Draw somewhat more than each set lacks, from the ids that it can still take."""
        xp, wanted = self._xp, 2 * (held < 0).sum(axis=1, keepdims=True) + 8
        fractions = self._backend.draw_ids(
            stream, _FRACTIONS, self._sets[sets], 0, int(wanted.max())
        )
        ids = self._remainder(sets, held if self._unique else held[:, :0]).draw(fractions / 2**53)
        return xp.where(xp.arange(ids.shape[1]) < wanted, ids, -1)

    def _left(self, ids: Array, chances: Array) -> Array:
        """Return the mass that each set has left before each of its ids, and after the last."""
        xp = self._xp
        left = xp.zeros((len(ids), ids.shape[1] + 1))
        chances.cumsum(axis=1, out=left[:, 1:])
        left = self._open - left
        if len(sets := (left[:, -1] < CANCELLED).nonzero()[0]):  # add up what is there, instead
            last, choices = xp.zeros(len(sets)), self._choices + xp.zeros(len(ids), xp.int64)
            if len(more := (choices[sets] > ids.shape[1]).nonzero()[0]):
                last[more] = (
                    self._remainder(sets[more], ids[sets[more]]).totals
                    / self._distribution.tree()[1]
                )
            masses = xp.concatenate([chances[sets], xp.maximum(last, _NOTHING)[:, None]], axis=1)
            left[sets] = masses[:, ::-1].cumsum(axis=1)[:, ::-1]
        return left

    def _fractions(self, stream: Stream, count: int) -> Array:
        """Return `count` uniform numbers for each set, strictly between 0 and 1."""
        return (self._backend.draw_ids(stream, _FRACTIONS, self._sets, 0, count) | 1) * 2.0**-53

    def _tau(self, stream: Stream, left: Array) -> Array:
        """Return minus the time at which the next id would arrive."""
        waits = self._xp.log(self._fractions(stream, left.shape[1])) / left
        return waits.sum(axis=1, keepdims=True)

    def _tries(self, stream: Stream, left: Array) -> Array:
        """Return how many draws it would have taken to find the ids by throwing repeats back."""
        xp = self._xp
        rates = xp.log1p(-xp.minimum(left[:, :-1], 1 - 2.0**-53))
        waits = xp.log(self._fractions(stream, rates.shape[1])) / rates
        return xp.ceil(waits).sum(axis=1, keepdims=True)

    def _arrived(self, chances: Array, minus_tau: Array) -> Array:
        return abs(self._xp.expm1(chances * minus_tau))

    def _hit(self, chances: Array, tries: Array) -> Array:
        xp = self._xp
        hit = abs(xp.expm1(tries * xp.log1p(-xp.minimum(chances, 1 - 2.0**-53))))
        return xp.where(tries == self._count, chances * tries, hit)

    def _allowed(self, ids: Array) -> Array:
        """Return the ids, with -1 for those that are avoided."""
        if (avoid := self._avoid) is None:
            return ids
        places = self._xp.minimum(self._xp.searchsorted(avoid, ids), len(avoid) - 1)
        return self._xp.where(avoid[places] == ids, -1, ids)

    @cached_property
    def _pruned(self) -> Array:
        tree = self._distribution.tree()
        return tree if self._avoid is None else _sum_tree.without(self._xp, tree, self._avoid)

    def _remainder(self, sets: Array, taken: Array) -> _sum_tree.Remainder:
        xp, gone = self._xp, [self._own[sets], taken]
        if self._prunes or self._avoid is None:
            return _sum_tree.Remainder(xp, self._pruned, xp.concatenate(gone, axis=1))
        gone.append(xp.broadcast_to(self._avoid, (len(sets), len(self._avoid))))
        return _sum_tree.Remainder(xp, self._distribution.tree(), xp.concatenate(gone, axis=1))


class Everything(Draw):
    """The draw that takes every id that it may, in order."""

    def _check(self) -> None:
        choices = self._xp.asarray(self._choices).reshape(-1)
        if len(wrong := choices[choices != self._count]):
            raise InvalidValueError(
                f"All gives every id that is not left out, so num_sampled must be "
                f"{int(wrong[0]):,}, not {self._count:,}"
            )

    def run(
        self, seed: int, step: int, true: Array | None, as_tensorflow: bool
    ) -> tuple[Array, Array, Array | None]:
        xp, size = self._xp, self._distribution.support
        every = xp.broadcast_to(self._allowed(xp.arange(size)), (len(self._own), size))
        ids = self._backend.sift_ids(every, self._own, self._count, False)
        return ids, xp.ones(ids.shape), None if true is None else xp.ones(true.shape)
