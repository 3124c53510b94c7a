"""Arrays of PyTorch and JAX come back as such."""

import copy

import numpy as np
import pytest

import aliquot
from aliquot import candidates


def test_tensors_come_back_as_tensors_and_keep_their_gradients():
    torch = pytest.importorskip("torch")
    true, sampler = torch.tensor([[3], [0]], dtype=torch.int32), candidates.LogUniform(9)
    drawn, expected = sampler.sample(4, true, step=0), sampler.sample(4, true.numpy(), step=0)
    assert {type(each) for each in drawn} == {torch.Tensor}
    assert drawn.ids.tolist() == expected.ids.tolist()
    assert drawn.accidental_hits().tolist() == expected.accidental_hits().tolist()
    logits = torch.zeros(2, 5, dtype=torch.bfloat16, requires_grad=True)
    corrected = torch.cat(drawn.correct(logits[:, :1], logits[:, 1:]), dim=1)
    corrected.sum().backward()
    assert (corrected.dtype, logits.grad.sum()) == (torch.bfloat16, 10)
    assert corrected[0, 1:].tolist() == pytest.approx(-np.log(expected.expected), abs=0.02)
    assert sampler.probability(torch.tensor(2)).item() == sampler.probability(2)


def test_weights_and_observations_may_be_tensors():
    torch = pytest.importorskip("torch")
    fixed = candidates.FixedUnigram(torch.nn.Parameter(torch.tensor([0.0, 1, 3])))
    assert copy.deepcopy(fixed).sample(2).ids.sort().values.tolist() == [1, 2]
    (learned := candidates.LearnedUnigram(2)).update(torch.tensor([[1, 0], [1, 1]]).T)
    assert learned.probability(torch.arange(2)).tolist() == pytest.approx([1 / 3, 2 / 3])


def test_jax_gets_its_own_arrays_or_an_error_where_they_are_too_narrow():
    jax = pytest.importorskip("jax")
    drawn = candidates.Uniform(99).sample(4, true := jax.numpy.array([3, 0]))
    assert isinstance(drawn.ids, jax.Array)
    corrected = jax.jit(lambda drawn: drawn.correct(true * 0.0, jax.numpy.zeros((2, 4)))[1])(drawn)
    np.testing.assert_allclose(corrected[1], -np.log(drawn.expected), rtol=1e-6)
    with pytest.raises(aliquot.InvalidTypeError, match="outside jit"):
        jax.jit(lambda true: candidates.Uniform(99).sample(4, true))(true)
    with pytest.raises(aliquot.InvalidTypeError, match="64 bits"):
        candidates.Uniform(2**40).sample(4, true)
