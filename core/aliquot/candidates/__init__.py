"""Candidate samplers: negatives for sampled softmax, with the counts that correct its loss."""

from aliquot.candidates._fixed import FixedUnigram
from aliquot.candidates._learned import LearnedUnigram
from aliquot.candidates._protocol import Candidates, CandidateSampler
from aliquot.candidates._ranges import All, LogUniform, Uniform

__all__ = [
    "All",
    "CandidateSampler",
    "Candidates",
    "FixedUnigram",
    "LearnedUnigram",
    "LogUniform",
    "Uniform",
]
