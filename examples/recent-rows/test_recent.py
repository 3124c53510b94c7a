import aliquot
from aliquot.testing import check_row_sampler


def test_it_keeps_the_contract():
    check_row_sampler("recent")


def test_the_later_half_has_most_of_the_sample():
    rows = aliquot.sample(100_000, rate=0.1, sampler="recent").indices
    assert 0.68 < (rows >= 50_000).mean() < 0.72
