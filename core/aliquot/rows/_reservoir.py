"""A simple random sample of a table whose length is not known."""

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._protocol import Plan, Request, RowSampler, exact_size, fixed_plan

_FEWEST = 4096  # rows to consider at once


class Reservoir(RowSampler):
    """Exactly `size` rows, every such set being equally likely, in one pass.

    Each row has a random key, and the sample is the rows with the least keys. So it is the same
    whether or not the row count is known first. Memory follows the sample, and time the table.
    """

    needs = ("rate",)

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        reservoir = ReservoirState(size, request.stream("reservoir"), request.backend)
        reservoir.offer(n_rows)
        return fixed_plan(request, reservoir.rows)


class ReservoirState:
    """The sample of the rows so far, for a reader that keeps the rows as they go by."""

    def __init__(self, size: int, stream: Stream, backend: Backend) -> None:
        self._size, self._stream, self._backend = size, stream, backend
        self.seen = 0
        self._rows = self._keys = backend.xp.empty(0, backend.xp.int64)
        self._threshold = 2**32 if size else 0  # no row with a higher first word can enter

    def offer(self, count: int) -> Array:
        """Consider the next `count` rows, and return the numbers of those that may be chosen."""
        backend, xp, first, last = self._backend, self._backend.xp, self.seen, self.seen + count
        while self.seen < last:
            stop = min(last, self.seen + min(max(self.seen, _FEWEST), 2**26))
            rows = backend.draw_rows(self._stream, self.seen, stop, self._threshold / 2**32)
            words = backend.random_words(self._stream, rows // 4)[xp.arange(len(rows)), rows % 4]
            ties = backend.random_integers(self._stream.fork("ties"), rows, 2**31)
            self._keys = xp.concatenate([self._keys, words.astype(xp.int64) << 31 | ties])
            self._rows, self.seen = xp.concatenate([self._rows, rows]), stop
            if len(self._rows) > 2 * self._size:
                self._prune()
        return self._rows[self._rows >= first]

    @property
    def rows(self) -> Array:
        """The sample, ascending: `size` rows, or all that were seen if they are fewer."""
        if len(self._rows) > self._size:
            self._prune()
        return self._rows

    def _prune(self) -> None:
        xp = self._backend.xp
        least = xp.sort(xp.argsort(self._keys, kind="stable")[: self._size])
        self._rows, self._keys = self._rows[least], self._keys[least]
        self._threshold = (int(self._keys.max()) >> 31) + 1
