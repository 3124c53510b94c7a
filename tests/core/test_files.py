"""Stored files that are damaged, and places that cannot be written."""

import contextlib
import errno
import json
import tempfile
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot
from aliquot._plumbing import check_writable
from aliquot.candidates import LearnedUnigram
from damage import full_disk, opens_whole_or_not_at_all


def small_sketch():
    return aliquot.sketch({"a": [1.0, 2, 2], "b": [None, 5.0, 7]}, missing=7).to_bytes()


def test_a_damaged_sketch_is_the_same_or_an_error():
    opens_whole_or_not_at_all(
        small_sketch(), lambda d: aliquot.QuantileSketch.from_bytes(d).to_bytes()
    )


@pytest.mark.slow
def test_a_damaged_unigram_is_the_same_or_an_error(tmp_path):
    path = tmp_path / "u.npz"
    sampler = LearnedUnigram(9, seed=4)
    sampler.update([3, 3, 8])
    sampler.save(path)

    def load(data):
        path.write_bytes(data)
        loaded = LearnedUnigram.load(path)
        return repr(loaded), loaded.probability(range(9)).tolist()

    opens_whole_or_not_at_all(path.read_bytes(), load)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists
)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data())
def test_a_sketch_whose_checksum_fits_its_damage_is_refused_or_can_be_used(data):
    stored = small_sketch()
    header_end = 16 + stored[12]  # the header's length is at byte 12, and the header at byte 16
    header = json.loads(stored[16:header_end])
    header |= data.draw(st.dictionaries(st.sampled_from(sorted(header)), JSON, max_size=1))
    text = json.dumps(header).encode()
    body = bytearray(stored[header_end:-4])
    for at in data.draw(st.lists(st.integers(0, len(body) - 1), max_size=2)):
        body[at] = data.draw(st.integers(0, 255))
    forged = stored[:12] + len(text).to_bytes(4, "little") + text + body
    checksum = zlib.crc32(forged).to_bytes(4, "little")
    tracemalloc.start()
    with contextlib.suppress(aliquot.AliquotError):
        sketch = aliquot.QuantileSketch.from_bytes(forged + checksum)
        sketch.merge(sketch)
        assert sketch.quantiles([0.5]).shape == (1, 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200e6  # which allows for loading the kernels


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path):
    path = tmp_path / "u.npz"
    path.write_text("old")
    with (
        full_disk(100),
        pytest.raises(aliquot.StorageError, match=r"cannot write .*u\.npz") as caught,
    ):
        LearnedUnigram(9).save(path)
    assert caught.value.errno == errno.EFBIG
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="needs a folder that nobody can write")
def test_a_read_only_folder_is_named_before_the_work():
    with pytest.raises(aliquot.StorageError, match="cannot write /proc/self/x"):
        check_writable("/proc/self/x")


def test_a_temporary_directory_that_is_missing_or_full_is_named(tmp_path, monkeypatch):
    def spill():
        aliquot.cluster.kmeans(iter([np.ones((9000, 8))] * 9), 2, memory_limit="1MB")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    with pytest.raises(aliquot.StorageError, match=r"temporary directory .*scratch"):
        spill()
    (tmp_path / "scratch").mkdir()
    with full_disk(10_000), pytest.raises(aliquot.StorageError, match=r"scratch.* TMPDIR"):
        spill()
    assert not [*(tmp_path / "scratch").iterdir()]
