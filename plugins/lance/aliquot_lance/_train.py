"""Training a model: sample, cluster, train the codebook."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Array, Backend
from aliquot.cluster import Quantizer
from aliquot_lance._column import VectorColumn, open_dataset
from aliquot_lance._model import Model
from aliquot_lance._options import Options, Training, check_keywords, check_options
from aliquot_lance._report import Journal
from aliquot_lance._sample import read_sample


def train(
    dataset: Any,
    column: str,
    index_type: str = "IVF_PQ",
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
    journal = Journal(checked.registry)
    with checked.backend.active():
        model = fit(vectors, checked, journal)
    journal.warn()
    return model


def fit(column: VectorColumn, options: Options, journal: Journal) -> Model:
    """Train the parts of the model that the user has not supplied."""
    centroids, codebook = options.centroids, options.codebook
    if options.cluster_rows or options.codebook_rows:
        rows = _sample(column, options, journal)
    if centroids is None:
        centroids = _stored(_cluster(rows, options, journal), column, options.backend)
    if options.codebook_rows:
        quantizer = _train_codebook(rows, centroids, options, journal)
        codebook = _stored(quantizer.codebook, column, options.backend)
        if options.centroids is None and quantizer.centroids is not None:
            centroids = _stored(quantizer.centroids, column, options.backend)
    return Model(options.metric, centroids, codebook)


def _sample(column: VectorColumn, options: Options, journal: Journal) -> Array:
    with journal.phase("sample") as progress:
        rows, _ = read_sample(
            column,
            max(options.cluster_rows, options.codebook_rows),
            options.sampler,
            metric=options.metric,
            seed=options.seed,
            backend=options.backend,
            progress=progress,
        )
    options.check_rows(
        len(rows), "the usable vectors (not null, NaN or zero) that the sampler gave number"
    )
    journal.rows_sampled = len(rows)
    return rows


def _cluster(rows: Array, options: Options, journal: Journal) -> Array:
    with journal.phase("cluster") as progress:
        rows = _at_most(rows, options.cluster_rows, options)
        clustering = aliquot.cluster.kmeans(
            rows,
            options.num_partitions,
            # Under cosine the rows are of unit length by now, and Lance probes by L2.
            metric="dot" if options.metric == "dot" else "l2",
            iterations=options.max_iters,
            seed=options.seed,
            device=options.backend,
            progress=progress,
        )
        if not clustering.counts.all():
            distinct = len(np.unique(options.backend.to_host(rows), axis=0))
            if distinct < options.num_partitions:
                journal.warnings.append(
                    f"the sample of {len(rows):,} rows has only {distinct:,} distinct vectors, so "
                    f"some of the {options.num_partitions:,} partitions will be empty"
                )
    return clustering.centroids


def _train_codebook(rows: Array, centroids: Array, options: Options, journal: Journal) -> Quantizer:
    assert options.num_sub_vectors is not None
    by_distance = options.metric != "dot"  # under dot, Lance encodes the vector, not a residual
    with journal.phase("codebook") as progress:
        return aliquot.cluster.train_pq(
            _at_most(rows, options.codebook_rows, options),
            options.num_sub_vectors,
            bits=options.num_bits,
            centroids=centroids if by_distance else None,
            adapt_centroids=options.centroids is None,
            keep_variance=by_distance,
            seed=options.seed,
            device=options.backend,
            progress=progress,
        )


def _at_most(rows: Array, size: int, options: Options) -> Array:
    if len(rows) <= size:
        return rows
    return rows[aliquot.sample(len(rows), size, seed=options.seed, device=options.backend).indices]


def _stored(values: Array, column: VectorColumn, backend: Backend) -> NDArray[Any]:
    """Round to the column's dtype. Later steps use these values, as Lance's search will."""
    limit = min(float(np.finfo(column.dtype).max), float(np.finfo(np.float32).max))
    return np.asarray(np.clip(backend.to_host(values), -limit, limit), column.dtype)
