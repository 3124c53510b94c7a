"""Training a model: sample, cluster, train the codebook."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

import aliquot
from aliquot.backends import Array, Backend
from aliquot.cluster import Quantizer
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn, open_dataset
from aliquot_lance._model import Model
from aliquot_lance._options import Options, Training, check_keywords, check_options
from aliquot_lance._population import Population
from aliquot_lance._reader import Reader
from aliquot_lance._report import LOPSIDED, Journal
from aliquot_lance._sample import Sampling

_SAMPLE_SHARE = 5  # of `memory_limit`, which leaves room for the copies that training makes
_ROW_OVERHEAD = 16  # bytes of ids and labels, which outweigh a row of bits
_MOST_OFFSET = 0.03  # of the squared error; adapting paid on sets under this, and mostly not above
_CHECKED_ROWS = 16_384  # held beside a sample that is streamed


def train(
    dataset: Any,
    column: str,
    index_type: str | None = None,
    *,
    storage_options: dict[str, str] | None = None,
    **options: Unpack[Training],
) -> Model:
    """Return the model that `create_index` would train, and write nothing.

    The arguments are those of `create_index` that bear on training. The same seed and data give
    the same model, bit for bit, on one machine with any number of threads.
    """
    check_keywords(options, ["storage_options"])
    vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
    checked = check_options(vectors, index_type, options)
    journal = Journal(checked.registry, depth=3)
    with checked.backend.active():
        model = fit(checked.reader(vectors), checked, journal)
    journal.warn()
    return model


def fit(reader: Reader, options: Options, journal: Journal) -> Model:
    """Train the parts of the model that the user has not supplied."""
    centroids, codebook, column = options.centroids, options.codebook, reader.column
    if centroids is not None and not options.codebook_rows:
        return _model(options, centroids, codebook)

    reader = replace(reader, packed=column.binary)
    size, before = max(options.cluster_rows, options.codebook_rows), reader.reads_so_far()
    with journal.phase("sample") as progress:
        population = Population(column.dataset, options.filter)
        sampling = Sampling(reader, population, options.sampler, options.seed)
        size = size if column.multivector else min(size, population.n_rows)
        most = _most_rows(reader, options)
        streamed = size > most and not reader.packed  # of bits, enough fit in any limit
        size = min(max(options.codebook_rows, _CHECKED_ROWS) if streamed else size, most)
        rows, _ = sampling.read(size, progress)
    streamed = streamed and len(rows) == size and options.cluster_rows > size
    journal.rows_sampled = len(rows)
    _check_sample(rows, options, streamed)

    if centroids is None:
        centroids = reader.as_stored(_cluster(rows, sampling, streamed, options, journal))
    journal.reads = reader.reads_so_far() - before
    if options.codebook_rows:
        quantizer = _train_codebook(rows, centroids, options, journal)
        codebook = reader.as_stored(quantizer.codebook)
        if options.centroids is None and quantizer.centroids is not None:
            centroids = reader.as_stored(quantizer.centroids)
    return _model(options, centroids, codebook)


def _model(options: Options, centroids: Array, codebook: Array) -> Model:
    kind = {"index_type": options.index_type, "metric": options.metric}
    return Model(**kind, centroids=centroids, codebook=codebook)


def _most_rows(reader: Reader, options: Options) -> int:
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
    if options.metric in ("l2", "dot"):
        some = options.backend.to_host(rows[:: len(rows) // 1024 + 1]).astype(np.float64)
        sizes = np.linalg.norm(some - (options.metric == "l2") * np.median(some, axis=0), axis=1)
        least, most = _host.searchable_sizes(options.index_type, options.metric)
        if sizes.any() and not least <= (size := np.median(sizes[sizes > 0])) <= most:
            raise aliquot.InvalidValueError(
                f"the vectors are of size {size:.0e}, and Lance's float32 search of "
                f"{options.index_type} under {options.metric} tells apart only those from "
                f"{least:g} to {most:g}; scale them"
            )


def _cluster(
    rows: Array, sampling: Sampling, streamed: bool, options: Options, journal: Journal
) -> Array:
    """Cluster `rows`, or if the sample is `streamed`, a larger one that is read now."""

    def batches() -> Iterator[Array]:
        journal.rows_sampled = 0
        for _, batch in sampling.batches(options.cluster_rows):
            journal.rows_sampled += len(batch.row_ids)
            yield batch.values

    with journal.phase("cluster") as progress:
        rows, queries = _at_most(rows, options.cluster_rows, options), options.queries
        if queries is not None:
            queries = sampling.reader.sift(queries, np.zeros(len(queries), bool))[0]
        clustering = aliquot.cluster.train_ivf(
            batches() if streamed else rows,
            options.num_partitions,
            # Under cosine the rows are of unit length by now, and Lance probes by L2.
            metric="l2" if options.metric == "cosine" else options.metric,
            max_iters=options.max_iters,
            start=None if options.start is None else sampling.reader.on_device(options.start),
            queries=queries,
            seed=options.seed,
            memory_limit=options.memory_limit,
            device=options.backend,
            progress=progress,
        )
        counts = clustering.counts
        journal.split_evenly = options.filter is None and bool(
            counts.max() <= LOPSIDED * counts.mean()
        )
        if not streamed and not clustering.counts.all():
            distinct = len({hash(row.tobytes()) for row in options.backend.to_host(rows)})
            if distinct < options.num_partitions:
                journal.warnings.append(
                    f"the sample of {len(rows):,} rows has only {distinct:,} distinct vectors, so "
                    f"some of the {options.num_partitions:,} partitions will be empty"
                )
    return clustering.centroids


def _train_codebook(rows: Array, centroids: Array, options: Options, journal: Journal) -> Quantizer:
    assert options.num_sub_vectors is not None
    assert options.num_bits is not None
    by_distance = options.metric != "dot"  # under dot, Lance encodes the vector, not a residual
    with journal.phase("codebook") as progress:
        rows = _at_most(rows, options.codebook_rows, options)
        adapts = by_distance and options.centroids is None
        return aliquot.cluster.train_pq(
            rows,
            options.num_sub_vectors,
            num_bits=options.num_bits,
            centroids=centroids if by_distance else None,
            adapt_centroids=adapts and are_near_means(rows, centroids, options.backend),
            keep_variance=by_distance,
            seed=options.seed,
            device=options.backend,
            progress=progress,
        )


def are_near_means(rows: Array, centroids: Array, backend: Backend) -> bool:
    """Say whether centroids are about their rows' means. Adapting others would undo training."""
    rows, points = rows[:: len(rows) // _CHECKED_ROWS + 1], backend.to_device(centroids, np.float32)
    sums = backend.cluster_sums(rows, backend.nearest(rows, points), points[None])
    offsets = backend.squared_lengths(sums.offset[0]) / backend.xp.maximum(sums.count[0], 1)
    by_chance = len(points) / len(rows)
    return float(offsets.sum()) <= (_MOST_OFFSET + by_chance) * float(sums.error.sum())


def _at_most(rows: Array, size: int, options: Options) -> Array:
    if len(rows) <= size:
        return rows
    return rows[aliquot.sample(len(rows), size, seed=options.seed, device=options.backend).indices]
