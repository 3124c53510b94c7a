"""The whole build."""

import operator
import tempfile
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import aliquot
from aliquot.hosts import Engine
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn, open_dataset
from aliquot_lance._commit import (
    check_name,
    check_segment_id,
    commit,
    index_arguments,
    tidied,
    write,
)
from aliquot_lance._distribute import RemoteReader, SegmentJob, share_out
from aliquot_lance._encode import Tally, check_balance, encode
from aliquot_lance._model import Model
from aliquot_lance._options import Options, check_keywords, check_options
from aliquot_lance._report import Journal, Report
from aliquot_lance._train import fit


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
        num_sub_vectors: By default the fewest that spend a bit on each dimension.
        num_bits: For PQ 8, the default, or 4. For RQ, Lance's.
        sample_rate: Rows sampled for each centroid; by default 256, and 65,536 in all or more.
        max_iters: The most passes of k-means over its sample; 4 by default.
        model: A `Model` or its file, to use in place of training. It brings its type and shape.
        ivf_centroids, pq_codebook: Parts of a model to use as they are.
        start: The same, or centroids, to train on from.
        queries: 2,048 or more real queries to train for, if they are unlike the rows.
        filter: SQL or a pyarrow expression. It limits the sample, and never what is indexed.
        memory_limit: For sampling, training and encoding, such as `"1GB"`.
        sampler: A name, a `RowSampler` or a function; `"chunked"` by default.
        seed: 0 by default. The same seed and data give the same model.
        device, accelerator: Two names for where to compute; `"auto"` by default.
        registry: The plugins to use.

    Lance's options for writing the index are passed on to it. An unknown keyword is an error.
    """
    given = {**options, "metric": metric, "num_partitions": num_partitions}
    build = Build.prepare(dataset, column, index_type, name, replace, storage_options, given)
    if engine is None:
        return build.run()
    return build.run_on(engine, _device_for_workers(build.column, options))


@dataclass(frozen=True, repr=False)  # `passed` may hold credentials
class Build:
    """A request that has passed every check that needs no row."""

    handle: Any
    column: VectorColumn
    name: str
    options: Options
    passed: dict[str, Any]

    @classmethod
    def prepare(
        cls,
        dataset: Any,
        column: str,
        index_type: str | None,
        name: str | None,
        replace: bool,
        storage_options: dict[str, str] | None,
        keywords: dict[str, Any],
    ) -> "Build":
        passed = _for_lance(keywords) | {"storage_options": storage_options}
        vectors = VectorColumn.find(open_dataset(dataset, storage_options), column)
        options = check_options(vectors, index_type, keywords)
        name = check_name(vectors, name, replace)
        passed["index_uuid"] = check_segment_id(vectors, passed.get("index_uuid"))
        return cls(dataset, vectors, name, options, passed)

    def run(self) -> Report:
        """Build on this machine."""
        column, options, journal = self.column, self.options, Journal(self.options.registry, 4)
        with options.backend.active(), tempfile.TemporaryDirectory(prefix="aliquot-") as scratch:
            model = fit(reader := options.reader(column), options, journal)
            with journal.phase("encode") as progress:
                inputs, tally = encode(reader, model, Path(scratch), progress)
            tally.check(column, model.metric, journal)
            journal.warn()  # before the commit, since the user may have made warnings errors
            with journal.phase("write"), tidied(column.dataset, [self.passed["index_uuid"]]):
                commit(column, self.name, [write(column, self._arguments(model) | inputs)])
        return self._finish(model, tally, journal)

    def run_on(self, engine_name: str, device: str) -> Report:
        """Train here, on a sample that workers read, and have each of them write a segment."""
        column, options, journal = self.column, self.options, Journal(self.options.registry, 4)
        engine = Engine(engine_name, gpus=device != "cpu")
        shares = share_out(column, engine)
        reader = RemoteReader(**vars(options.reader(column)), engine=engine, shares=shares)
        with options.backend.active():
            model = fit(reader, options, journal)
        job = SegmentJob(column, model, self._arguments(model), device, options.memory_limit)
        with tidied(column.dataset, [id for share in shares for id in share.segment_ids]):
            segments, tallies = [], []
            with journal.phase("encode") as progress, closing(engine.map(job, shares)) as done:
                for segment, tally in done:
                    segments.append(segment)
                    tallies.append(tally)
                    progress(len(segments) / len(shares))
            (tally := reduce(operator.add, tallies)).check(column, model.metric, journal)
            journal.warn()
            with journal.phase("write"):
                commit(column, self.name, segments)
        return self._finish(model, tally, journal)

    def _arguments(self, model: Model) -> dict[str, Any]:
        return index_arguments(self.name, model, self.options, self.column.dim) | self.passed

    def _finish(self, model: Model, tally: Tally, journal: Journal) -> Report:
        column, options = self.column, self.options
        if hasattr(self.handle, "checkout_latest"):
            self.handle.checkout_latest()
        if (sizes := tally.sizes) is None:
            check_balance(sizes := _host.partition_sizes(column.dataset, self.name), journal)
            journal.warn(deeper=1)
        return Report(
            name=self.name,
            index_type=options.index_type,
            version=column.dataset.version,
            model=model,
            seconds=journal.seconds,
            rows_sampled=journal.rows_sampled,
            sample_reads=int(journal.reads[0]),
            sample_bytes=int(journal.reads[1]),
            rows_indexed=column.n_rows - tally.left_out.total(),
            rows_left_out=dict(tally.left_out),
            partition_sizes=sizes,
            device_peak_bytes=tally.device_peak or None,
        )


def _device_for_workers(column: VectorColumn, options: dict[str, Any]) -> str:
    """Refuse what cannot be sent to another machine, and return the name of the device."""
    device = options.get("accelerator") or options.get("device") or "auto"
    local = [name for name in ("index_uuid", "progress_callback") if options.get(name) is not None]
    if local or isinstance(device, aliquot.backends.Backend):
        raise aliquot.InvalidValueError(f"{[*local, 'a Backend'][0]} cannot go with engine=")
    if _host.is_in_memory(column.dataset):
        raise aliquot.InvalidValueError("workers cannot open a dataset that is in memory")
    return str(device).partition(":")[0]  # Ray chooses each worker's card


def _for_lance(options: dict[str, Any]) -> dict[str, Any]:
    """Check the keywords, and return those that go to Lance as they are."""
    check_keywords(options, [*_host.PASSED_THROUGH, *_host.NOT_A_WHOLE_BUILD, "train"])
    refused = [name for name in _host.NOT_A_WHOLE_BUILD if options.get(name) is not None]
    if refused or not options.get("train", True):
        raise aliquot.InvalidValueError(
            f"aliquot trains and writes a whole index; for {(refused or ['train=False'])[0]}, "
            "call the dataset's own create_index"
        )
    if str(options.get("index_file_version") or "V3").upper() != "V3":
        raise aliquot.InvalidValueError(
            "index_file_version must be V3; Lance needs it for our rows"
        )
    for name in "m", "ef_construction", "max_level":
        if options.get(name) is not None:
            aliquot.hosts.check_integer(name, options[name], 1, 2**16 - 1)
    if not callable(options.get("progress_callback") or print):
        raise aliquot.InvalidTypeError("progress_callback must be a function")
    return {name: options[name] for name in _host.PASSED_THROUGH if options.get(name) is not None}
