"""Training the centroids of the partitions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import FEWEST_QUERIES
from aliquot.backends import Array
from aliquot.cluster import ClusterRequest
from aliquot_lance import _host
from aliquot_lance._build.options import Options
from aliquot_lance._build.report import BuildLog
from aliquot_lance._build.sample import TrainingSample
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._tables.sample_reader import SampleReader


def cluster(sample: TrainingSample | None, options: Options, log: BuildLog) -> NDArray[Any]:
    """Return the centroids in the column's type: the user's own, or else the clusterer's."""
    if options.centroids is not None:
        return options.centroids
    assert sample is not None
    reader, queries, k = sample.source.reader, options.queries, options.num_partitions
    with log.phase("cluster") as progress:
        rows = sample.at_most(options.cluster_rows)
        if queries is not None:
            queries = _usable_queries(reader, queries)
        request = ClusterRequest(
            _streamed(sample.source, options.cluster_rows, log) if sample.streamed else rows,
            k,
            options.backend,
            # Under cosine the rows are of unit length by now, and Lance probes by L2.
            metric="l2" if options.metric == "cosine" else options.metric,
            max_iters=options.max_iters,
            start=None if options.start is None else reader.on_device(options.start),
            queries=queries,
            seed=options.seed,
            memory_limit=options.memory_limit,
            progress=progress,
            _probing=_host.PROBING.get(options.metric),
        )
        clustering = options.clusterer.fit(request)
        log.has_seen_all = options.filter is None
        if not sample.streamed and not clustering.counts.all():
            _check_distinct(options.backend.to_host(rows), options, log)
    return reader.as_stored(clustering.centroids)


def _usable_queries(reader: VectorReader, queries: NDArray[Any]) -> Array:
    usable = reader.keep_usable(queries, np.zeros(len(queries), bool))[0]
    if len(usable) < FEWEST_QUERIES:
        raise aliquot.InvalidValueError(
            f"queries must be {FEWEST_QUERIES:,} or more, and only {len(usable):,} are usable: "
            "the rest are zero, which has no direction, or too long"
        )
    return usable


def _check_distinct(rows: NDArray[Any], options: Options, log: BuildLog) -> None:
    k = options.num_partitions
    if (distinct := len({hash(row.tobytes()) for row in rows})) < k:
        message = (
            f"the sample of {len(rows):,} rows has only {distinct:,} distinct vectors, so some of "
            f"the {k:,} partitions will be empty"
        )
        if options.is_routed and k > _host.MOST_FLAT_CENTROIDS:
            raise aliquot.InvalidValueError(message)
        log.warnings.append(message)


def _streamed(source: SampleReader, size: int, log: BuildLog) -> Iterator[Array]:
    log.rows_sampled, before = 0, source.reader.reads_so_far()
    for _, batch in source.batches(size):
        log.rows_sampled += len(batch.row_ids)
        yield batch.values
    log.reads += source.reader.reads_so_far() - before
