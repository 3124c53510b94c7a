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

_MOST_OFFSET = 0.03  # of the squared error; adapting paid on sets under this, and mostly not above


def train_codebook(
    sample: TrainingSample | None, centroids: NDArray[Any], options: Options, log: BuildLog
) -> Model:
    """Return the model, with a codebook if its type has one. aliquot's own centroids may adapt."""
    codebook = options.codebook
    shaping = options.shaping
    if sample and options.num_sub_vectors and options.num_bits and codebook is None:
        by_distance = options.metric != "dot"  # under dot, Lance encodes the vector, not a residual
        adapts = by_distance and options.centroids is None and options.clusterer.adaptable
        with log.phase("codebook") as progress:
            rows, reader = sample.at_most(options.codebook_rows), sample.source.reader
            quantizer = aliquot.cluster.train_pq(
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
        codebook = reader.as_stored(quantizer.codebook)
        centroids = reader.as_stored(quantizer.centroids) if adapts else centroids
        shaping = fit_shaping(options.backend, rows, codebook, centroids if by_distance else None)
    kind = {"index_type": options.index_type, "metric": options.metric}
    return Model(**kind, centroids=centroids, codebook=codebook, _shaping=shaping)


def are_near_means(rows: Array, centroids: Array, backend: Backend) -> bool:
    """Say whether centroids are about their rows' means. Adapting others would undo training."""
    rows, points = rows[:: len(rows) // CHECKED_ROWS + 1], backend.to_device(centroids, np.float32)
    sums = backend.cluster_sums(rows, backend.nearest(rows, points), points[None])
    offsets = backend.squared_lengths(sums.offset[0]) / backend.xp.maximum(sums.count[0], 1)
    by_chance = len(points) / len(rows)
    return float(offsets.sum()) <= (_MOST_OFFSET + by_chance) * float(sums.error.sum())
