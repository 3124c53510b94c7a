"""Reading the sample that a model is trained on."""

from dataclasses import dataclass, replace

import numpy as np

import aliquot
from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._build.memory import UNLIMITED
from aliquot_lance._build.options import Options
from aliquot_lance._build.report import BuildLog
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

CHECKED_ROWS = 16_384
"""The number of rows that checks of the data look at. They are held even beside a stream."""

_LIMIT_PER_SAMPLE = 5  # A sample gets a fifth of the limit, leaving room for training's copies.
_PACKED_ROW_OVERHEAD = 16  # The bytes of a row's id and label, which outweigh a row of bits.


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """The vectors that are held for training, and the reader that drew them."""

    rows: Array
    source: SampleReader
    streamed: bool
    """Whether clustering wants more rows than fit in memory, and so reads its own from `source`."""

    def at_most(self, size: int) -> Array:
        """Return all the rows, or a uniform sample of `size` of them if there are more."""
        if len(self.rows) <= size:
            return self.rows
        backend = self.source.reader.backend
        chosen = aliquot.sample(len(self.rows), size, seed=self.source.seed, device=backend)
        return self.rows[chosen.indices]


def read_sample(reader: VectorReader, options: Options, log: BuildLog) -> TrainingSample | None:
    """Return the rows to train on, or `None` if the user has supplied the whole model."""
    size = max(options.cluster_rows, options.codebook_rows, options.range_rows)
    if not size:
        return None
    column = reader.column
    reads_before = reader.reads_so_far()
    reader = replace(reader, packed=column.binary)
    with log.phase("sample") as progress:
        population = Population(column.dataset, options.filter)
        source = SampleReader(reader, population, options.sampler, options.seed)
        if not column.multivector:
            size = min(size, population.n_rows)
        max_rows = _max_rows_held(reader, options)
        # Bits are never streamed, since enough of them fit in any limit.
        can_stream = not reader.packed and "batches" in options.clusterer.supports
        may_stream = can_stream and size > max_rows
        if may_stream:
            size = max(options.codebook_rows, CHECKED_ROWS)
        size = min(size, max_rows)
        rows, _ = source.read(size, progress)
    # A sample that came up short already has all the usable rows.
    streamed = may_stream and len(rows) == size and options.cluster_rows > size
    log.rows_sampled = len(rows)
    log.reads = reader.reads_so_far() - reads_before
    _check_sample(rows, options, streamed)
    return TrainingSample(rows, source, streamed)


def _max_rows_held(reader: VectorReader, options: Options) -> int:
    """Return how many rows of a sample may be held, under `memory_limit` and on the device."""
    limit = options.memory_limit or UNLIMITED
    device_memory = options.backend.memory()
    if device_memory:
        limit = min(limit, device_memory.total)
    row_bytes = reader.row_type.itemsize
    if reader.packed:
        row_bytes += _PACKED_ROW_OVERHEAD
    return limit // _LIMIT_PER_SAMPLE // row_bytes


def _check_sample(rows: Array, options: Options, streamed: bool) -> None:
    """Refuse a sample with too few rows, or with vectors that Lance could not search."""
    if not streamed:
        origin = "the sampler gave" if options.filter is None else "pass the filter"
        options.check_rows(
            len(rows),
            f"the usable vectors (not null, NaN, zero or vanishingly short) that {origin} number",
        )
    stride = len(rows) // 1024 + 1
    some = options.backend.to_host(rows[::stride])
    reason = why_unsearchable(some, options.index_type, options.metric)
    if reason:
        raise aliquot.InvalidValueError(reason)


def why_unsearchable(some: Array, index_type: str, metric: str) -> str | None:
    """Return why Lance could not search rows like `some` in this type of index, or else `None`."""
    if metric not in ("l2", "dot"):
        return None
    vectors = some.astype(np.float64)
    if metric == "l2":
        vectors -= np.median(vectors, axis=0)
    sizes = np.linalg.norm(vectors, axis=1)
    if not sizes.any():
        return None
    usual_size = np.median(sizes[sizes > 0])
    least, greatest = _host.searchable_sizes(index_type, metric)
    if least <= usual_size <= greatest:
        return None
    return (
        f"the vectors are of size {usual_size:.0e}, and Lance's float32 search of {index_type} "
        f"under {metric} tells apart only those from {least:g} to {greatest:g}; scale them"
    )
