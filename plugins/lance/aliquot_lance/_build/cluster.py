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
    """Return the centroids in the column's dtype: the user's own, or else the clusterer's."""
    if options.centroids is not None:
        return options.centroids
    assert sample is not None
    reader = sample.source.reader
    queries = options.queries
    with log.phase("cluster") as progress:
        rows = sample.at_most(options.cluster_rows)
        if queries is not None:
            queries = _usable_queries(reader, queries)
        request = ClusterRequest(
            _stream(sample.source, options.cluster_rows, log) if sample.streamed else rows,
            options.num_partitions,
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
        log.clustered_whole_table = options.filter is None
        if not sample.streamed and not clustering.counts.all():
            _check_distinct(options.backend.to_host(rows), options, log)
    return reader.as_stored(clustering.centroids)


def _usable_queries(reader: VectorReader, queries: NDArray[Any]) -> Array:
    """Return the queries that the metric can measure, on the device, if there are enough."""
    is_null = np.zeros(len(queries), bool)
    usable, _ = reader.keep_usable(queries, is_null)
    if len(usable) < FEWEST_QUERIES:
        raise aliquot.InvalidValueError(
            f"queries must be {FEWEST_QUERIES:,} or more, and only {len(usable):,} are usable: "
            "the rest are zero, which has no direction, or too long"
        )
    return usable


def _check_distinct(rows: NDArray[Any], options: Options, log: BuildLog) -> None:
    """Warn if there are fewer distinct rows than partitions, or refuse that where Lance would."""
    n_partitions = options.num_partitions
    n_distinct = len({hash(row.tobytes()) for row in rows})
    if n_distinct >= n_partitions:
        return
    message = (
        f"the sample of {len(rows):,} rows has only {n_distinct:,} distinct vectors, so some of "
        f"the {n_partitions:,} partitions will be empty"
    )
    if options.is_routed and n_partitions > _host.MOST_FLAT_CENTROIDS:
        raise aliquot.InvalidValueError(message)
    log.warnings.append(message)


def _stream(source: SampleReader, size: int, log: BuildLog) -> Iterator[Array]:
    """Yield a sample that is too large to hold, in batches, and count it in the log."""
    log.rows_sampled = 0
    reads_before = source.reader.reads_so_far()
    for _, batch in source.batches(size):
        log.rows_sampled += len(batch.row_ids)
        yield batch.values
    log.reads += source.reader.reads_so_far() - reads_before
