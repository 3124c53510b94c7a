"""The whole build, step by step."""

from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from aliquot._plumbing import temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.cluster import cluster
from aliquot_lance._build.codebook import train_codebook
from aliquot_lance._build.encode import Encoded, Progress, SegmentJob
from aliquot_lance._build.model import Model
from aliquot_lance._build.ray import RayWorkers, device_for_workers
from aliquot_lance._build.report import BuildLog, Report
from aliquot_lance._build.request import IndexRequest, check_request
from aliquot_lance._build.sample import read_sample
from aliquot_lance._build.spec import check_graphs_fit, index_spec
from aliquot_lance._build.sq_range import sq_bounds, wider_bounds
from aliquot_lance._build.stages import Stages
from aliquot_lance._build.stats import EncodeStats, check_balance
from aliquot_lance._build.support import why_lance_builds_graphs
from aliquot_lance._segments.drafts import drafting


def create_index(
    dataset: Any,
    column: str,
    index_type: str | None = None,
    name: str | None = None,
    metric: str | None = None,
    replace: bool = False,
    num_partitions: int | None = None,
    *,
    storage_options: dict[str, str] | None = None,
    engine: str | None = None,
    **options: Any,
) -> Report:
    """Build an ordinary Lance index of `column`, as `LanceDataset.create_index` does.

    Every live row with a usable vector is indexed, in the partition of its nearest centroid. If
    the call fails or is interrupted, the dataset and its indexes stay as they were.

    Args:
        dataset: A `LanceDataset`, a URI or a local LanceDB table. A handle is indexed at its own
            version, and afterwards moved to the latest.
        column: Fixed-size lists of floats, lists of those, or bits packed into uint8.
        index_type: `"IVF_"` or `"IVF_HNSW_"`, and then `"PQ"`, `"FLAT"`, `"SQ"` or `"RQ"`. By
            default it is the model's, or else `"IVF_PQ"`, or for bits `"IVF_FLAT"`.
        name: The index's name; by default the column's, followed by `_idx`.
        metric: `"l2"`, `"cosine"`, `"dot"` or `"hamming"`; by default the first that fits.
        replace: Whether to replace an index of the same name.
        num_partitions: By default Lance's count, which `target_partition_size` also sets.
        storage_options: For the object store, as in Lance.
        engine: `"ray"` has the workers of a cluster read the sample and write the index.

    Keyword Args:
        num_sub_vectors: By default the fewest that give a code at least one bit per dimension.
        num_bits: For PQ, 8 (the default) or 4. For RQ, from 1 to 9; by default Lance's.
        sample_rate: Rows sampled for each centroid; by default 256, or more to make 6,144 in all.
        max_iters: The most passes of k-means over its sample; 4 by default.
        model: A `Model` or its file, to use in place of training. It brings its type and shape.
        ivf_centroids, pq_codebook: Parts of a model to use as they are.
        start: A model, its file, or centroids, to continue training from.
        queries: 2,048 or more real queries to train for, if they are unlike the rows.
        filter: SQL or a pyarrow expression. It limits the sample, and never what is indexed.
        memory_limit: A limit that holds from the first read to the commit, such as `"1GB"`.
        sampler: A name, a `RowSampler` or a function; `"chunked"` by default.
        clusterer: A name, or a `Clusterer`, to train the centroids; `"kmeans"` by default.
        seed: 0 by default. The same seed and data give the same index.
        device, accelerator: Two names for where to compute; `"auto"` by default.
        m, ef_construction, max_level: An HNSW graph's settings; by default Lance's 20, 150 and 7.
        writer: `"lance"` has Lance write the index's files, which is slower. By default, `"auto"`,
            Lance writes them only where aliquot cannot, and the report says why.
        registry: The plugins to use.

    Lance's other options for writing the index are taken too. An unknown keyword is an error.
    """
    given = {**options, "metric": metric, "num_partitions": num_partitions}
    request = check_request(dataset, column, index_type, name, replace, storage_options, given)
    return build(request, workers_for(request, engine, options))


class ThisMachine:
    """The worker of a build without a cluster, which encodes all the rows for one segment."""

    n_shards = 1

    def __init__(self, request: IndexRequest) -> None:
        self.reader = request.options.reader(request.column)
        self.segment_ids = [request.for_lance["index_uuid"]]

    def encode(self, job: SegmentJob, scratch: Path, progress: Progress) -> Encoded:
        return job.encode(self.reader, self.segment_ids[0], scratch, progress)


def workers_for(
    request: IndexRequest, engine: str | None, options: dict[str, Any]
) -> ThisMachine | RayWorkers:
    """Return the workers that `engine=` asks for."""
    if engine is None:
        return ThisMachine(request)
    return RayWorkers(request, engine, device_for_workers(request.column, options))


def build(
    request: IndexRequest,
    workers: ThisMachine | RayWorkers,
    cancelled: Event | None = None,
    depth: int = 4,
) -> Report:
    """Train here, have the `workers` encode the rows and write the segments, and commit those.

    Setting `cancelled` stops the build. `depth` is the `stacklevel` of its warnings.
    """
    column = request.column
    options = request.options
    log = BuildLog(options.registry, depth, cancelled or Event(), stages=_stages(request))
    with options.backend.active(), temporary_folder() as scratch:
        check_graphs_fit(request, workers.n_shards)
        sample = read_sample(workers.reader, options, log)
        centroids = cluster(sample, options, log)
        model = train_codebook(sample, centroids, options, log)
        spec = index_spec(request, model)
        why_lance_writes = request.why_lance_writes or why_lance_builds_graphs(workers.reader, spec)
        if spec.codes == "SQ" and not why_lance_writes:
            spec = replace(spec, bounds=sq_bounds(options, sample, workers.reader))
        job = SegmentJob(spec, request.for_lance if why_lance_writes else None)
        del sample  # Encoding may use the whole of `memory_limit`.

        with drafting(column.dataset, workers.segment_ids) as drafts:
            with log.phase("encode") as progress:
                stats, write_segments = _encode(job, workers, scratch, progress)
            stats.check(column, model.metric, log)
            _note_wrong_appends(request, log)
            log.warn()  # This precedes the commit, since the user may have made warnings errors.
            with log.phase("write") as progress:
                segments = write_segments(progress)
            log.raise_if_cancelled()
            drafts.commit(request.name, column.name, segments)

    if hasattr(request.handle, "checkout_latest"):
        request.handle.checkout_latest()
    if stats.sizes is None:  # Lance assigned the rows, so the sizes are known only now.
        stats.sizes = _host.partition_sizes(column.dataset, request.name)
        check_balance(stats.sizes, log)
        log.warn()
    return _report(request, model, stats, log, why_lance_writes)


def _encode(
    job: SegmentJob, workers: ThisMachine | RayWorkers, scratch: Path, progress: Progress
) -> Encoded:
    """Encode the rows, and do so again if they show that SQ's range was too narrow."""
    stats, write_segments = workers.encode(job, scratch, progress)
    bounds = wider_bounds(stats.extremes, job.spec, workers.reader)
    if bounds is None:
        return stats, write_segments
    del write_segments  # This frees the codes of the first pass.
    (scratch / "again").mkdir()
    job = replace(job, spec=replace(job.spec, bounds=bounds))
    return workers.encode(job, scratch / "again", lambda done: progress(1))


def _note_wrong_appends(request: IndexRequest, log: BuildLog) -> None:
    """Log a warning if Lance's upkeep would spoil this index, unless `enable` takes that over."""
    options = request.options
    if _host.appends_wrong_codes(options.index_type, options.metric) and not options.is_routed:
        log.warnings.append(
            "Lance's optimize_indices gives wrong codes to rows that it adds to a PQ index "
            "under dot, which ruins its recall; call it under aliquot_lance.enable(), or "
            "add rows with aliquot_lance.update_index"
        )


def _stages(request: IndexRequest) -> Stages | None:
    """Return the adapter for the user's `progress_callback`, unless Lance will call that itself."""
    callback = request.for_lance.get("progress_callback")
    if callback is None or request.why_lance_writes:
        return None
    options = request.options
    return Stages(callback, options.max_iters, request.column.n_rows, options.num_partitions)


def _report(
    request: IndexRequest,
    model: Model,
    stats: EncodeStats,
    log: BuildLog,
    why_lance_wrote: str | None,
) -> Report:
    assert stats.sizes is not None
    n_reads, bytes_read = log.reads.tolist()
    return Report(
        name=request.name,
        index_type=request.options.index_type,
        version=request.column.dataset.version,
        model=model,
        seconds=log.seconds,
        rows_sampled=log.rows_sampled,
        sample_reads=n_reads,
        sample_bytes=bytes_read,
        rows_indexed=request.column.n_rows - stats.left_out.total(),
        rows_left_out=dict(stats.left_out),
        partition_sizes=stats.sizes,
        device_peak_bytes=stats.device_peak or None,
        why_lance_wrote=why_lance_wrote,
    )
