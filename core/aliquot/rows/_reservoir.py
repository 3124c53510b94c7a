"""The sampler that draws a simple random sample from a table whose length is not known."""

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._plans import exact_size, fixed_plan
from aliquot.rows._protocol import Plan, Request

# Rows are considered in batches that double the number seen, within these limits.
_MIN_BATCH_ROWS = 4096
_MAX_BATCH_ROWS = 2**26

_WORD_VALUES = 2**32
_TIE_BITS = 31  # a row's key is its 32-bit random word, and then these bits to break ties


class Reservoir(BuiltInSampler):
    """Draws exactly `size` rows, every such set being equally likely, in one pass.

    Each row has a random key, and the sample is the rows with the least keys. So the sample is the
    same whether or not the row count is known first. Memory follows the size of the sample, and
    time the size of the table.
    """

    __module__ = "aliquot.rows"

    needs = ("rate",)

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        reservoir = ReservoirState(size, request.stream("reservoir"), request.backend)
        reservoir.offer(n_rows)
        return fixed_plan(request, reservoir.rows)


class ReservoirState:
    """The sample of the rows so far, for a reader that keeps the rows as they go by.

    Attributes:
        seen: The number of rows that have been offered.
    """

    def __init__(self, size: int, stream: Stream, backend: Backend) -> None:
        self.seen = 0
        self._size = size
        self._stream = stream
        self._backend = backend
        # The rows that may still be in the sample, ascending, and the key of each.
        self._rows = backend.xp.empty(0, backend.xp.int64)
        self._keys = backend.xp.empty(0, backend.xp.int64)
        self._word_limit = _WORD_VALUES if size else 0  # only a row with a lower word can enter

    def offer(self, count: int) -> Array:
        """Consider the next `count` rows, and return the numbers of those that may be chosen."""
        start = self.seen
        stop = start + count
        while self.seen < stop:
            batch_rows = min(max(self.seen, _MIN_BATCH_ROWS), _MAX_BATCH_ROWS)
            self._admit_until(min(stop, self.seen + batch_rows))
            if len(self._rows) > 2 * self._size:
                self._prune()
        return self._rows[self._rows >= start]

    @property
    def rows(self) -> Array:
        """The sample, ascending: `size` rows, or all that were seen if they are fewer."""
        if len(self._rows) > self._size:
            self._prune()
        return self._rows

    def _admit_until(self, stop: int) -> None:
        """Keep each row of `[seen, stop)` whose word is under the limit, with its key."""
        backend = self._backend
        xp = backend.xp
        rows = backend.draw_rows(self._stream, self.seen, stop, self._word_limit / _WORD_VALUES)
        # These are the words that `draw_rows` compared: each position has those of four rows.
        words = backend.random_words(self._stream, rows // 4)[xp.arange(len(rows)), rows % 4]
        ties = backend.random_integers(self._stream.fork("ties"), rows, 2**_TIE_BITS)
        self._keys = xp.concatenate([self._keys, (words.astype(xp.int64) << _TIE_BITS) | ties])
        self._rows = xp.concatenate([self._rows, rows])
        self.seen = stop

    def _prune(self) -> None:
        """Keep the `size` rows with the least keys, and lower the limit to suit."""
        xp = self._backend.xp
        kept = xp.sort(xp.argsort(self._keys, kind="stable")[: self._size])
        self._rows = self._rows[kept]
        self._keys = self._keys[kept]
        self._word_limit = (int(self._keys.max()) >> _TIE_BITS) + 1
