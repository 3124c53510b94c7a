"""The kernels of row samplers: random bits, the choice of rows, scores and partitions."""

from aliquot.backends._kernels import Array, Kernels
from aliquot.backends._philox import Stream, philox
from aliquot.backends._reference import BLOCK_VALUES

BUCKETS = 2048
"""The number of buckets in the histogram of `tally`."""

UNSUMMED_BITS = 24
"""The low bits that `tally` drops. That leaves 28 of a mantissa, so 2**35 values can be summed."""


class RowKernels(Kernels):
    def random_words(self, stream: Stream, positions: Array) -> Array:
        """Return the stream's four words, uint32 `(n, 4)`, at each of `n` int64 positions."""
        return philox(self.xp, positions, stream.step, stream.key)

    def random_integers(self, stream: Stream, positions: Array, bounds: Array | int) -> Array:
        """Return an int64 for each position, exactly uniform on `[0, bound)`."""
        xp = self.xp
        words = self.random_words(stream, positions).astype(xp.uint64)
        bits = words[:, 0] | (words[:, 1] << 32)
        limits = xp.broadcast_to(self.to_device(bounds).astype(xp.uint64), bits.shape)
        values = bits % limits
        # The last run of `limit` values below 2**64 is cut short, and would favour small results.
        rejected = xp.flatnonzero(bits - values > ~limits + 1)
        if len(rejected):
            retry = stream.fork("+")
            values[rejected] = self.random_integers(retry, positions[rejected], limits[rejected])
        return values.astype(xp.int64)

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        """Return, ascending, the rows of `[start, stop)` whose word is below `chance * 2**32`.

        Row `r` reads word `r % 4` at position `r // 4`. `chances` is one probability for all rows,
        or a float64 for each. A row whose probability is 1 or more is always drawn.
        """
        xp = self.xp
        probabilities = xp.broadcast_to(self.to_device(chances, xp.float64), (stop - start,))
        drawn = [xp.empty(0, xp.int64)]
        for low in range(start, stop, BLOCK_VALUES):
            high = min(low + BLOCK_VALUES, stop)
            positions = xp.arange(low // 4, -(-high // 4))
            words = self.random_words(stream, positions).reshape(-1)[low % 4 :][: high - low]
            is_drawn = words * 2.0**-32 < probabilities[low - start : high - start]
            drawn.append(xp.flatnonzero(is_drawn) + low)
        return xp.concatenate(drawn)

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        """Return `sqrt(sum(grad**2 + regularization * hess**2))` for each row of `(n, targets)`.

        It is float64 throughout, with targets added in order and no operation fused.
        """
        xp = self.xp
        total = xp.zeros(len(grad))
        for target in range(grad.shape[1]):
            g = grad[:, target].astype(xp.float64)
            h = hess[:, target].astype(xp.float64)
            total += g * g + regularization * (h * h)
        return xp.sqrt(total)

    def tally(self, values: Array, low: int, shift: int) -> Array:
        """Return a histogram of the bits of float64 values, less their signs: int64 `(2, 2048)`.

        A value falls in bucket `(bits - low) >> shift`, if there is one. Row 0 counts a bucket's
        values, and row 1 adds up their offsets in it, each shifted right by 24 bits. `shift` is 52
        at most.
        """
        xp = self.xp
        offsets = xp.abs(values).view(xp.int64) - low
        offsets = offsets[(offsets >= 0) & (offsets >> shift < BUCKETS)]
        histogram = xp.zeros((2, BUCKETS), xp.int64)
        xp.add.at(histogram[0], offsets >> shift, 1)
        xp.add.at(histogram[1], offsets >> shift, (offsets & ((1 << shift) - 1)) >> UNSUMMED_BITS)
        return histogram

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        """Return int64 values stably sorted by their int32 keys, and the `n_parts + 1` edges."""
        order = self.xp.argsort(keys, kind="stable")
        return values[order], self.xp.searchsorted(keys[order], self.xp.arange(n_parts + 1))
