import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import aliquot
from aliquot.backends._reference.codes import Shaping
from aliquot.codes import RaBitQ, scalar_codes


def encoded(backend, rows, bits):
    rng = np.random.default_rng(1)
    centroids = rng.normal(size=(3, rows.shape[1])).astype("f4")
    labels = np.arange(len(rows)) % 3
    quantizer = RaBitQ(backend, centroids, rng.integers(256, size=rows.shape[1] // 2), bits)
    codes, *products = quantizer.encode(rows + centroids[labels], labels)
    flat = [*products[:2], *products[2], *products[3]]
    return backend.to_host(codes), np.array([backend.to_host(each) for each in flat])


@given(arrays("f4", st.integers(0, 70), elements=st.floats(-9, 9, width=32)), st.floats(-3, 3))
def test_scalar_codes_are_rounded_down_and_clipped(cpu, values, low):
    expected = np.floor((values.astype(float) - low) * (255 / (low + 5 - low))).clip(0, 255)
    np.testing.assert_array_equal(scalar_codes(cpu, values, low, low + 5), expected)


def test_scalar_codes_on_any_device(backend):
    rows = [[-1, 0, 0.5], [1, 2, 0.999]]
    assert backend.to_host(scalar_codes(backend, rows, 0, 1)).tolist() == [
        [0, 0, 127],
        [255, 255, 254],
    ]
    assert not backend.to_host(scalar_codes(backend, rows, 1, 1)).any()
    with pytest.raises(aliquot.InvalidValueError, match="finite and ascend"):
        scalar_codes(backend, rows, 1, 0)


@pytest.mark.parametrize(("dim", "bits"), [(8, 1), (24, 2), (64, 5), (200, 9)])
def test_rabitq_agrees_with_its_plain_version(backend, plain, dim, bits):
    rows = np.random.default_rng(0).normal(size=(37, dim)).astype("f4")
    rows[5] = 0
    (codes, products), (plain_codes, plain_products) = (
        encoded(each, rows, bits) for each in (backend, plain)
    )
    same = (codes == plain_codes).all(axis=1)  # two scales can be as good, to float32's digits
    assert same.mean() > 0.9
    np.testing.assert_allclose(products[:, same], plain_products[:, same], 1e-4, 2e-4 * 2**bits)


@pytest.mark.parametrize("bits", range(1, 10))
def test_each_bit_of_rabitq_halves_the_angle(cpu, bits):
    rows = np.random.default_rng(0).exponential(size=(200, 136)).astype("f4") ** 3
    codes, (squares, *_, along, _) = encoded(cpu, rows, bits)
    np.testing.assert_allclose(squares, (rows**2).sum(axis=1), 1e-4)  # a rotation keeps lengths
    units = codes - (2**bits - 1) / 2
    tangents = np.sqrt((units**2).sum(axis=1) * squares / along.astype(float) ** 2 - 1)
    assert codes.max() == 2**bits - 1
    assert tangents.mean() < 1.7 * 2.0**-bits


def test_rabitq_refuses_what_does_not_fit(cpu):
    with pytest.raises(aliquot.InvalidValueError, match="8 divides"):
        RaBitQ(cpu, np.ones((1, 12)), np.ones(6))
    with pytest.raises(aliquot.InvalidValueError, match="a label under 1"):
        RaBitQ(cpu, np.ones((1, 8)), np.ones(4)).encode(np.ones((1, 8)), [1])


@pytest.mark.parametrize("dot", [False, True])
@pytest.mark.parametrize(("n_words", "width"), [(256, 8), (16, 3)])
def test_shaped_codes_agree_with_their_plain_version(cpu, plain, dot, n_words, width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(301, 12 * width)).astype("f4")
    rows[5] = 0
    codebook = rng.normal(size=(12, n_words, width)).astype("f4")
    shaping = Shaping(dot, bias=-0.1, gain=2.0)
    found = cpu._shaped_codes(rows, codebook, None, shaping)
    assert (found == plain._shaped_codes(rows, codebook, None, shaping)).mean() > 0.995
    assert (found == cpu.codes(rows, codebook)).mean() < 0.95


@given(
    arrays("f4", st.tuples(st.integers(1, 9), st.integers(1, 40)), elements=st.integers(-99, 99))
)
def test_ranges_and_squared_errors_of_rows_are_exact(cpu, rows):
    labels = (np.arange(len(rows)) % 2).astype(np.int32)
    centroids = np.array([rows[0], rows[-1] + 1])
    least, greatest = cpu._row_ranges(rows)
    np.testing.assert_array_equal([least, greatest], [rows.min(axis=1), rows.max(axis=1)])
    errors = cpu._squared_errors(rows, labels, centroids)
    np.testing.assert_array_equal(errors, ((rows - centroids[labels]) ** 2).sum(axis=1))
