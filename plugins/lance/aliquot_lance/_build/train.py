"""`train`: the steps of a build that make its model."""

from typing import Any, Unpack

from aliquot_lance._build.check import check_keywords, check_options
from aliquot_lance._build.cluster import cluster
from aliquot_lance._build.codebook import train_codebook
from aliquot_lance._build.model import Model
from aliquot_lance._build.options import Training
from aliquot_lance._build.report import BuildLog
from aliquot_lance._build.sample import read_sample
from aliquot_lance._tables.column import VectorColumn, open_dataset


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
    log = BuildLog(checked.registry, depth=3)
    with checked.backend.active():
        sample = read_sample(checked.reader(vectors), checked, log)
        centroids = cluster(sample, checked, log)
        model = train_codebook(sample, centroids, checked, log)
    log.warn()
    return model
