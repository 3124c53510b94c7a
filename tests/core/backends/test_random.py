from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from aliquot.backends import Stream


@dataclass
class Keyed:
    step: int
    key: int


def join(words):
    return int.from_bytes(np.array([int(w, 16) for w in words.split()], "<u4").tobytes(), "little")


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # the known answers of Random123
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_published_words(kernels, counter, key, expected):
    step, position = divmod(join(counter), 2**64)
    words = kernels.random_words(Keyed(step, join(key)), np.array([position], np.uint64))
    assert " ".join(f"{word:08x}" for word in words[0]) == expected


def test_seed_purpose_and_step_each_change_the_bits(kernels):
    streams = [Stream(0, "a"), Stream(1, "a"), Stream(0, "b"), Stream(0, "a", 2**32)]
    streams.append(streams[0].fork("x"))
    assert len({kernels.random_words(s, np.arange(1)).tobytes() for s in streams}) == 5


def test_integers_are_uniform_where_a_remainder_would_not_be(kernels):
    bound = 3 * 2**61  # 2**64 % bound would give the lower two thirds a share of 3/4
    values = kernels.random_integers(Stream(0, "test"), np.arange(30_000), bound)
    assert stats.chisquare(np.bincount(values >> 61)).pvalue > 0.001


@given(
    start=st.integers(0, 300) | st.integers(2**40, 2**62),
    length=st.integers(0, 400),
    threshold=st.sampled_from([0, 1, 2**31, 2**32 - 1, 2**32, "each"]),
)
def test_a_row_is_drawn_when_its_word_is_below_its_threshold(kernels, start, length, threshold):
    stream = Stream(7, "test", 3)
    rows = np.arange(start, start + length)
    if threshold == "each":
        threshold = np.random.default_rng(0).integers(0, 2**32, length, endpoint=True)
    words = kernels.random_words(stream, rows // 4)[np.arange(length), rows % 4].astype(np.int64)
    drawn = kernels.draw_rows(stream, start, start + length, threshold / 2**32)
    np.testing.assert_array_equal(drawn, rows[words < threshold], strict=True)
