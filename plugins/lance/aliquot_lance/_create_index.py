"""The whole build."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aliquot
from aliquot_lance import _host
from aliquot_lance._column import VectorColumn, open_dataset
from aliquot_lance._commit import check_name, check_segment_id, commit
from aliquot_lance._encode import check_balance, encode
from aliquot_lance._options import Options, check_keywords, check_options
from aliquot_lance._report import Journal, Report
from aliquot_lance._train import fit


def create_index(
    dataset: Any,
    column: str,
    index_type: str = "IVF_PQ",
    name: str | None = None,
    metric: str | None = None,
    replace: bool = False,
    num_partitions: int | None = None,
    *,
    storage_options: dict[str, str] | None = None,
    **options: Any,
) -> Report:
    """Build an ordinary Lance index of `column`, as `LanceDataset.create_index` does.

    Every live row with a usable vector is indexed, in the partition of its nearest centroid. If
    the call fails or is interrupted, the dataset and its indexes stay as they were.

    Args:
        dataset: A `LanceDataset`, a URI or a local LanceDB table. A handle is indexed at its own
            version, and afterwards moved to the latest.
        column: Fixed-size lists of floats, lists of those, or bits packed into uint8.
        index_type: `"IVF_"` or `"IVF_HNSW_"`, and then `"PQ"`, `"FLAT"`, `"SQ"` or `"RQ"`.
        name: The index's name; by default the column's, followed by `_idx`.
        metric: `"l2"`, `"cosine"`, `"dot"` or `"hamming"`; by default the first that fits.
        replace: Whether to replace an index of the same name.
        num_partitions: By default Lance's count, which `target_partition_size` also sets.
        storage_options: For the object store, as in Lance.

    Keyword Args:
        num_sub_vectors: By default the fewest that spend a bit on each dimension.
        num_bits: For PQ 8, the default, or 4. For RQ, Lance's.
        sample_rate: Rows sampled for each centroid; by default 128, and 16,384 in all or more.
        max_iters: The most passes of k-means over its sample; 6 by default.
        model: A `Model` to use in place of training; it brings its metric and its shape.
        ivf_centroids, pq_codebook: Parts of a model to use as they are.
        start: A `Model`, or centroids, to train on from.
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
    return build.run()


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
        index_type: str,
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
        column, options, journal = self.column, self.options, Journal(self.options.registry, 4)
        with options.backend.active(), tempfile.TemporaryDirectory(prefix="aliquot-") as scratch:
            model = fit(column, options, journal)
            encoded = encode(options.reader(column), model, options, journal, Path(scratch))
            journal.warn()  # before the commit, since the user may have made warnings errors
            with journal.phase("write"):
                version = commit(column, self.name, model, options, encoded.inputs, self.passed)

        if hasattr(self.handle, "checkout_latest"):
            self.handle.checkout_latest()
        if (sizes := encoded.partition_sizes) is None:
            check_balance(sizes := _host.partition_sizes(column.dataset, self.name), journal)
            journal.warn()
        return Report(
            name=self.name,
            index_type=options.index_type,
            version=version,
            model=model,
            seconds=journal.seconds,
            rows_sampled=journal.rows_sampled,
            sample_reads=int(journal.reads[0]),
            sample_bytes=int(journal.reads[1]),
            rows_indexed=column.n_rows - sum(encoded.left_out.values()),
            rows_left_out=encoded.left_out,
            partition_sizes=sizes,
            device_peak_bytes=memory.peak if (memory := options.backend.memory()) else None,
        )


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
    if not callable(options.get("progress_callback") or print):
        raise aliquot.InvalidTypeError("progress_callback must be a function")
    return {name: options[name] for name in _host.PASSED_THROUGH if options.get(name) is not None}
