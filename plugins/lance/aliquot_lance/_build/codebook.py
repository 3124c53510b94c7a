"""Training the codebook of product quantization, which completes a model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import fit_shaping
from aliquot.backends import Array, Backend
from aliquot_lance._build.model import Model
from aliquot_lance._build.options import Options
from aliquot_lance._build.report import BuildLog
from aliquot_lance._build.sample import CHECKED_ROWS, TrainingSample

# The share of the squared error that may come from centroids lying off their rows' means. Adapting
# the centroids paid on data sets under this share, and mostly did not on those above it.
_MAX_OFFSET_SHARE = 0.03


def train_codebook(
    sample: TrainingSample | None, centroids: NDArray[Any], options: Options, log: BuildLog
) -> Model:
    """Return the model, with a codebook if its type has one.

    Training the codebook may also adapt the centroids to it, unless the user supplied them.
    """
    codebook = options.codebook
    shaping = options.shaping
    if sample and options.num_sub_vectors and options.num_bits and codebook is None:
        reader = sample.source.reader
        of_residuals = options.metric != "dot"  # Under dot, Lance encodes the vector itself.
        may_adapt = of_residuals and options.centroids is None and options.clusterer.adaptable
        with log.phase("codebook") as progress:
            rows = sample.at_most(options.codebook_rows)
            quantizer = aliquot.cluster.train_pq(
                rows,
                options.num_sub_vectors,
                num_bits=options.num_bits,
                centroids=centroids if of_residuals else None,
                adapt_centroids=may_adapt and are_near_means(rows, centroids, options.backend),
                keep_variance=of_residuals,
                seed=options.seed,
                device=options.backend,
                progress=progress,
            )
        codebook = reader.as_stored(quantizer.codebook)
        if may_adapt:
            centroids = reader.as_stored(quantizer.centroids)
        shaping = fit_shaping(options.backend, rows, codebook, centroids if of_residuals else None)
    return Model(
        index_type=options.index_type,
        metric=options.metric,
        centroids=centroids,
        codebook=codebook,
        _shaping=shaping,
    )


def are_near_means(rows: Array, centroids: Array, backend: Backend) -> bool:
    """Return whether the centroids lie about at the means of their rows.

    Centroids that lie elsewhere were trained to, and adapting them would undo that training.
    """
    rows = rows[:: len(rows) // CHECKED_ROWS + 1]
    centroids = backend.to_device(centroids, np.float32)
    labels = backend.nearest(rows, centroids)
    sums = backend.cluster_sums(rows, labels, centroids[None])
    counts = backend.xp.maximum(sums.count[0], 1)
    offset_errors = backend.squared_lengths(sums.offset[0]) / counts
    share_by_chance = len(centroids) / len(rows)
    allowed = (_MAX_OFFSET_SHARE + share_by_chance) * float(sums.error.sum())
    return float(offset_errors.sum()) <= allowed
