"""Training an index's centroids with another library."""

from pathlib import Path

import numpy as np
import pytest

import aliquot
import aliquot.testing
import aliquot_lance
from aliquot._cli import main

VECTORS = np.random.default_rng(0).normal(size=(3000, 16)).astype("f4")


class FirstRows(aliquot.cluster.Clusterer):
    def __init__(self, change=lambda centroids: centroids):
        self.change = change

    def centroids(self, request):
        self.request = request
        return self.change(request.rows[: request.k])


def test_the_example_plugs_faiss_into_an_index(write):
    faiss = pytest.importorskip("faiss")
    import faiss_clusterer

    registry = aliquot.Registry(faiss_clusterer)
    dataset = write(VECTORS)
    aliquot.testing.check_clusterer("faiss", registry=registry)
    options = "--clusterer", "faiss", "--num-partitions", "12", "--seed", "5"
    assert main(["index", dataset.uri, "v", *options], registry) == 0

    expected = faiss.Kmeans(16, 12, niter=25, seed=5)
    expected.train(VECTORS)
    dataset.checkout_latest()
    assert dataset.centroids(index_name="v_idx").to_pylist() == expected.centroids.tolist()
    assert dataset.to_table(nearest={"column": "v", "q": VECTORS[7], "k": 1})["id"][0].as_py() == 7
    manual = Path(__file__).parents[3] / "docs" / "reference" / "plugins.md"
    assert Path(faiss_clusterer.__file__).read_text() in manual.read_text()


def test_a_sample_past_the_memory_limit_is_thinned_for_a_clusterer_that_takes_no_batches(write):
    dataset = write(np.random.default_rng(0).random((150_000, 16), "f4"))
    clusterer = FirstRows()
    options = {"num_partitions": 8, "sample_rate": 20_000, "memory_limit": "40MB"}
    aliquot_lance.train(dataset, "v", "IVF_FLAT", clusterer=clusterer, **options)
    assert clusterer.request.rows.nbytes == 40_000_000 // 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusterer": "none"}, "unknown clusterer 'none'; choose from kmeans"),
        ({"clusterer": FirstRows}, "an instance of cluster.Clusterer"),
        ({"clusterer": FirstRows(), "start": VECTORS[:2]}, "FirstRows cannot do start"),
        ({"clusterer": FirstRows(), "queries": VECTORS}, "FirstRows cannot do queries"),
        ({"clusterer": FirstRows(lambda c: c[1:])}, r"finite centroids of shape \(4, 16\)"),
        ({"clusterer": FirstRows(lambda c: c * np.nan)}, "FirstRows must give finite"),
    ],
)
def test_what_a_clusterer_cannot_do_or_gets_wrong_is_an_error(write, options, message):
    dataset = write(VECTORS)
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot_lance.create_index(dataset, "v", num_partitions=4, **options)
    assert not dataset.describe_indices()


def test_it_is_given_the_seed_and_under_dot_its_centroids_get_unit_length(write):
    options = {"metric": "dot", "num_partitions": 4, "seed": 9, "clusterer": FirstRows()}
    model = aliquot_lance.train(write(VECTORS), "v", "IVF_FLAT", **options)
    assert options["clusterer"].request.seed == 9
    np.testing.assert_allclose(np.linalg.norm(model.centroids, axis=1), 1, rtol=1e-6)
