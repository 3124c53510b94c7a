"""Reading the sample that a model is trained on."""

from dataclasses import dataclass, replace

import numpy as np

import aliquot
from aliquot.backends import Array
from aliquot_lance import _host
from aliquot_lance._build.options import Options
from aliquot_lance._build.report import BuildLog
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.row_filter import Population
from aliquot_lance._tables.sample_reader import SampleReader

CHECKED_ROWS = 16_384  # held beside a sample that is streamed
_SAMPLE_SHARE = 5  # of `memory_limit`, which leaves room for the copies that training makes
_ROW_OVERHEAD = 16  # bytes of ids and labels, which outweigh a row of bits


@dataclass(frozen=True, eq=False)
class TrainingSample:
    rows: Array
    source: SampleReader
    streamed: bool
    """Whether clustering wants more rows than fit in memory, and so reads its own from `source`."""

    def at_most(self, size: int) -> Array:
        if len(self.rows) <= size:
            return self.rows
        seed, backend = self.source.seed, self.source.reader.backend
        return self.rows[aliquot.sample(len(self.rows), size, seed=seed, device=backend).indices]


def read_sample(reader: VectorReader, options: Options, log: BuildLog) -> TrainingSample | None:
    """Return the rows to train on, or `None` if the user has supplied the whole model."""
    if not (size := max(options.cluster_rows, options.codebook_rows, options.range_rows)):
        return None
    column, before = reader.column, reader.reads_so_far()
    reader = replace(reader, packed=column.binary)
    with log.phase("sample") as progress:
        population = Population(column.dataset, options.filter)
        source = SampleReader(reader, population, options.sampler, options.seed)
        size = size if column.multivector else min(size, population.n_rows)
        most = _most_rows(reader, options)
        # Of bits, enough fit in any limit.
        streamed = size > most and not reader.packed and "batches" in options.clusterer.supports
        size = min(max(options.codebook_rows, CHECKED_ROWS) if streamed else size, most)
        rows, _ = source.read(size, progress)
    streamed = streamed and len(rows) == size and options.cluster_rows > size
    log.rows_sampled, log.reads = len(rows), reader.reads_so_far() - before
    _check_sample(rows, options, streamed)
    return TrainingSample(rows, source, streamed)


def _most_rows(reader: VectorReader, options: Options) -> int:
    """Return how many rows of a sample may be held."""
    memory = options.backend.memory()
    limit = min(options.memory_limit or 2**62, memory.total if memory else 2**62)
    return limit // _SAMPLE_SHARE // (reader.row_type.itemsize + _ROW_OVERHEAD * reader.packed)


def _check_sample(rows: Array, options: Options, streamed: bool) -> None:
    if not streamed:
        source = "the sampler gave" if options.filter is None else "pass the filter"
        options.check_rows(
            len(rows),
            f"the usable vectors (not null, NaN, zero or vanishingly short) that {source} number",
        )
    some = options.backend.to_host(rows[:: len(rows) // 1024 + 1])
    if reason := why_unsearchable(some, options.index_type, options.metric):
        raise aliquot.InvalidValueError(reason)


def why_unsearchable(some: Array, index_type: str, metric: str) -> str | None:
    """Return why Lance could not search such rows in this type of index, if it could not."""
    if metric not in ("l2", "dot"):
        return None
    some = some.astype(np.float64)
    sizes = np.linalg.norm(some - (metric == "l2") * np.median(some, axis=0), axis=1)
    least, most = _host.searchable_sizes(index_type, metric)
    if not sizes.any() or least <= (size := np.median(sizes[sizes > 0])) <= most:
        return None
    return (
        f"the vectors are of size {size:.0e}, and Lance's float32 search of {index_type} under "
        f"{metric} tells apart only those from {least:g} to {most:g}; scale them"
    )
