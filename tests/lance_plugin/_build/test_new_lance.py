"""A Lance that is not the tested one. A change of its format is played by a change of ours."""

import lance
import lancedb
import numpy as np
import pytest

import aliquot_lance
from aliquot_lance._build import self_test
from aliquot_lance._segments import graph, messages
from aliquot_lance._segments import write as writer
from aliquot_lance._segments.storage import pq, rq, sq
from vector_data import INDEX_TYPES, batch_recall, clustered, table_of

VECTORS = clustered(600, dim=32)
LAYOUT = messages.layout
DESCRIBE = graph.describe
ENCODE = sq.Sq.encode


@pytest.fixture(autouse=True)
def newer_lance(tmp_path, monkeypatch):
    monkeypatch.setattr(lance, "__version__", "99.1.0")
    monkeypatch.setattr("aliquot._jit.cache.cache_folders", lambda: [tmp_path / "cache"])
    self_test._passes.cache_clear()
    yield
    self_test._passes.cache_clear()


def why_lance_wrote(dataset, index_type, **options):
    report = aliquot_lance.create_index(dataset, "v", index_type, replace=True, **options)
    assert batch_recall(dataset, VECTORS[:20], report.model.metric, refine_factor=10) > 0.95
    return report.why_lance_wrote


@pytest.mark.slow
@pytest.mark.parametrize("index_type", INDEX_TYPES)
def test_a_lance_with_the_same_format_gets_our_writer(write, index_type):
    assert why_lance_wrote(write(VECTORS), index_type, metric="cosine") is None


def with_centroids_reversed(lengths, **model):
    if model:
        model["centroids"] = messages.tensor(messages.values_of(model["centroids"])[::-1])
    return LAYOUT(lengths, **model)


CHANGES = {
    "the order of PQ's bytes": ("IVF_PQ", pq.Pq, "arrange", lambda self, codes: None),
    "the packing of RQ's bits": (
        "IVF_RQ",
        rq,
        "_pack_extra_bits",
        lambda c, bits: np.zeros((len(c), -(-c.shape[1] // 64) * 8 * bits), "u1"),
    ),
    "SQ's zero": ("IVF_SQ", sq.Sq, "encode", lambda *given: [ENCODE(*given)[0] ^ 128]),
    "the order of the centroids": ("IVF_FLAT", messages, "layout", with_centroids_reversed),
    "the version of the index": ("IVF_FLAT", writer, "version_of", lambda spec: 77),
    "text that only upkeep reads": (
        "IVF_HNSW_SQ",
        graph,
        "describe",
        lambda *given: DESCRIBE(*given).replace(":", ": "),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_format_is_caught_and_left_to_lance(write, monkeypatch, change):
    index_type, *patch = CHANGES[change]
    monkeypatch.setattr(*patch)
    dataset = write(VECTORS)
    assert "failed its self-test with lance 99.1.0" in why_lance_wrote(dataset, index_type)
    dataset.insert(table_of(VECTORS[:50]))
    assert "self-test" in aliquot_lance.update_index(dataset, "v").why_lance_wrote


def test_the_answer_is_kept_for_these_versions_alone(write, monkeypatch):
    dataset = write(VECTORS)
    assert why_lance_wrote(dataset, "IVF_FLAT") is None
    self_test._passes.cache_clear()
    monkeypatch.setattr(writer, "version_of", lambda spec: 77 if spec.name == "trial" else 1)
    assert why_lance_wrote(dataset, "IVF_FLAT") is None
    monkeypatch.setattr(lancedb, "__version__", "9.0.0")
    assert "and lancedb 9.0.0" in why_lance_wrote(dataset, "IVF_FLAT")


def test_under_enable_it_is_still_lances_own_upkeep_that_is_tried(write, caplog):
    with aliquot_lance.enable():
        assert why_lance_wrote(write(VECTORS), "IVF_FLAT") is None
    assert "optimize_indices" not in caplog.text
